"""The arguments of timm's train.py: to convert them, and to know them when they are given as settings."""

from collections.abc import Collection
from typing import Any

from pretrain.errors import InputError, some_of


def _each(names: str, default: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), default)


# Each with its default in timm 1.0. A type stands for a default of None, and a list of one type likewise.
CURRENT: dict[str, Any] = {
    **_each(
        "dataset_download dataset_trust_remote_code pretrained no_resume_opt channels_last grad_checkpointing "
        "fast_norm torchscript amp no_ddp_bb synchronize_step sched_on_updates warmup_prefix no_aug jsd_loss bce_loss "
        "bce_sum resplit sync_bn split_bn model_ema model_ema_force_cpu model_ema_warmup save_images pin_mem "
        "no_prefetcher use_multi_epochs_loader log_wandb naflex_loader naflex_patchify_channels_first",
        False,
    ),
    **_each(
        "config data data_dir dataset class_map input_img_mode input_key target_key pretrained_path "
        "initial_checkpoint resume gp interpolation crop_mode fuser torchcompile torchcompile_mode model_dtype "
        "lr_base_scale lr_decay_fn train_crop_mode aa output experiment wandb_project wandb_resume_id kd_model_name",
        str,
    ),
    **_each(
        "train_num_samples val_num_samples num_classes img_size in_chans validation_batch_size start_epoch "
        "train_batches_per_epoch kd_student_feature_dim kd_teacher_feature_dim",
        int,
    ),
    **_each(
        "crop_pct head_init_scale head_init_bias opt_eps clip_grad layer_decay layer_decay_no_opt_scale lr "
        "lr_stable_timescale color_jitter_prob grayscale_prob gaussian_blur_prob bce_target_thresh "
        "bce_pos_weight drop_connect drop_path drop_block bn_momentum bn_eps distill_loss_weight task_loss_weight",
        float,
    ),
    **_each("input_size train_img_sizes train_batch_sizes naflex_patch_sizes", [int]),
    **_each("mean std opt_betas lr_noise cutmix_minmax train_size_probs naflex_patch_size_probs", [float]),
    **_each("device_modules wandb_tags", [str]),
    **_each("model_kwargs opt_kwargs", {}),
    **_each("local_rank cooldown_epochs aug_splits mixup_off_epoch recovery_interval tta", 0),
    **_each("layer_decay_min_scale min_lr epoch_repeats vflip aug_repeats reprob mixup cutmix drop", 0.0),
    **_each("grad_accum_steps lr_cycle_limit recount val_interval", 1),
    **_each("lr_noise_std lr_cycle_mul lr_k_decay mixup_prob", 1.0),
    **{"train_split": "train", "val_split": "validation", "model": "resnet50", "batch_size": 128, "workers": 4},
    **{"device": "cuda", "amp_dtype": "float16", "seed": 42, "worker_seeding": "all", "dist_bn": "reduce"},
    **{"opt": "sgd", "momentum": 0.9, "weight_decay": 2e-5, "clip_mode": "norm", "model_ema_decay": 0.9998},
    **{"sched": "cosine", "epochs": 300, "lr_base": 0.1, "lr_base_size": 256, "warmup_lr": 1e-5, "warmup_epochs": 5},
    **{"lr_noise_pct": 0.67, "lr_cycle_decay": 0.5, "decay_milestones": [90, 180, 270], "decay_rate": 0.1},
    **{"scale": [0.08, 1.0], "ratio": [3 / 4, 4 / 3], "hflip": 0.5, "color_jitter": 0.4, "remode": "pixel"},
    **{"mixup_switch_prob": 0.5, "mixup_mode": "batch", "smoothing": 0.1, "train_interpolation": "random"},
    **{"decay_epochs": 90.0, "patience_epochs": 10, "log_interval": 50, "checkpoint_hist": 10, "eval_metric": "top1"},
    **{"train_size_schedule": "constant", "train_size_schedule_spread": 0.65, "train_size_random_mix": 0.1},
    **{"variable_batch_loss_scale": "none", "naflex_loss_scale": "linear", "naflex_max_seq_len": 576},
    **{"naflex_train_seq_lens": [128, 256, 576, 784, 1024], "kd_distill_type": "logit", "kd_loss_type": "kl"},
    **{"kd_temperature": 4.0, "kd_token_distill_type": "soft"},
}
FORMER: dict[str, Any] = {
    **_each("apex_amp native_amp aot_autograd dynamo bn_tf mixup_elem jsd use_kd_only_loss", False),
    **_each("num_gpu validation_batch_size_multiplier", 1),
    **{"amp_impl": "native", "dynamo_backend": str, "alpha_kd": 5.0},
}
KNOWN = CURRENT | FORMER
SHORT = {"-b": "batch_size", "-vb": "validation_batch_size", "-j": "workers", "-c": "config", "-d": "dataset"}
SHORT |= {"--dr": "decay_rate", "--train-steps-per-epoch": "train_batches_per_epoch"}
DEFAULTS_BEFORE: dict[tuple[int, int], dict[str, Any]] = {
    (0, 8): {"lr": 0.05, "warmup_lr": 1e-4, "min_lr": 1e-6, "warmup_epochs": 3, "cooldown_epochs": 10}
    | {"decay_epochs": 100.0, "decay_milestones": [30, 60]},
    (0, 5): {"lr": 0.01, "min_lr": 1e-5, "sched": "step", "epochs": 200, "decay_epochs": 30.0, "remode": "const"}
    | {"model": "resnet101", "batch_size": 32, "weight_decay": 1e-4, "dist_bn": ""},
}
"""What releases before that one had instead. The newest comes first."""

_TIMMS_ALONE = {"aa", "opt", "sched", "reprob", "lr_base", "data_dir", "model_ema", "aug_repeats", "grad_accum_steps"}
_OURS_TOO = {"config", "data", "model"}
_ENOUGH = 4
"""Fewer common words, such as lr and epochs, are better answered one by one."""


def refuse_timms(names: Collection[str], problem: str, source: str) -> None:
    """`names` are the keys of a config, or flags. `problem` has a {} for some of them."""
    spelt = {name: SHORT.get(name) or name.removeprefix("--").replace("-", "_") for name in names}
    theirs = [name for name in names if spelt[name] in CURRENT and spelt[name] not in _OURS_TOO]
    if len(theirs) >= _ENOUGH or any(spelt[name] in _TIMMS_ALONE or name in SHORT for name in theirs):
        raise InputError(
            f"{problem.replace('{}', some_of(theirs))}. Make a config of them: "
            f"`pretrain convert {source} --gpus N > run.yaml`, where N is the number of GPUs that timm had."
        )
