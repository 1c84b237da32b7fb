"""From train.py's arguments to the text of a config. No argument that differs from its default goes unmentioned."""

import os
import re
import textwrap
from typing import NamedTuple

from pretrain.errors import InputError, counted, printable
from pretrain.from_timm.arguments import Arguments, read_arguments
from pretrain.from_timm.data import convert_augmentation, convert_sources, count_images
from pretrain.from_timm.draft import Draft
from pretrain.from_timm.model import convert_model
from pretrain.from_timm.optimization import convert_batch_and_rate, convert_optimizer, convert_schedule
from pretrain.settings.keys import KEYS, nested
from pretrain.settings.layers import layer_of
from pretrain.settings.resolve import resolve
from pretrain.settings.timm_flags import CURRENT, FORMER
from pretrain.settings.yaml_text import dump_config

_NOT_NEEDED = (
    "pin_mem no_prefetcher use_multi_epochs_loader worker_seeding local_rank validation_batch_size dataset_download "
    "validation_batch_size_multiplier val_num_samples synchronize_step torchscript fuser aot_autograd dynamo_backend "
    "amp_impl model_ema_force_cpu save_images no_ddp_bb"
)
_INSTEAD = {
    "resume start_epoch no_resume_opt": "this run starts at step 0. For those weights, set model.init_from",
    "class_map": "the classes are the data's own. For others, list the images in a table",
    "log_wandb wandb_project wandb_tags wandb_resume_id": "add Lightning's WandbLogger to trainer.logger",
    " ".join(name for name in CURRENT if name.startswith("kd_")): "no teacher is used. See objective.name distill",
    "model_ema_warmup": "the moving average has its full decay from the first step",
}
_COMPILE_MODES = {None: True, "default": True, "reduce-overhead": "cuda_graphs", "max-autotune": "autotune"}
_SCORES = {"top1": "top1", "prec1": "top1", "top5": "top5", "prec5": "top5", "loss": "val_loss"}
_WIDTH = 118


class Conversion(NamedTuple):
    text: str
    remarks: list[str]
    """They are its comments too."""


def converted(source: str | bytes, gpus: int | None, images: int | None, release: str | None) -> Conversion:
    for name, count in (("--gpus", gpus), ("--images", images)):
        if count is not None and not (isinstance(count, int) and count > 0):
            raise InputError(f"{name} must be 1 or more, not {count}." + " A CPU counts as 1." * (name == "--gpus"))
    args = read_arguments(source, _numbers_of(release))
    if not (gpus := gpus or args.gpus):
        raise InputError(
            "this does not show how many GPUs timm had, and the batch size and learning rate depend on that. "
            "Give their number over all nodes, as in --gpus 8."
        )
    draft = Draft(args, gpus)
    draft.notes += _about_the_source(args, gpus, release)
    convert_batch_and_rate(draft)
    convert_model(draft)
    folder = convert_sources(draft)
    convert_augmentation(draft)
    convert_optimizer(draft)
    convert_schedule(draft, lambda: images or (count_images(folder) if folder else args["train_num_samples"]))
    _loss_and_scores(draft)
    _hardware_and_output(draft)
    _all_the_rest(draft)
    values = nested({key: draft.values[key] for key in KEYS if key in draft.values})
    remarks = [f"not carried over: {each}" for each in draft.losses] + [f"note: {each}" for each in draft.notes]
    try:
        resolve([layer_of(values, "the config")])
    except InputError as error:
        remarks[:0] = [f"warning: `pretrain fit` will refuse this: {line}" for line in str(error).splitlines()]
    remarks = list(map(printable, remarks))
    heading = f"Converted from the arguments of timm's train.py on {counted(gpus, 'GPU')}. It runs on any number."
    comments = [
        textwrap.fill(each, _WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)
        for each in (heading, *remarks)
    ]
    return Conversion("\n".join([*comments, dump_config(values)]), remarks)


def _numbers_of(release: str | None) -> tuple[int, int] | None:
    if release is None:
        return None
    if not (numbers := re.match(r"v?(\d{1,3})\.(\d{1,3})", str(release))):
        raise InputError(f"--timm takes a release such as 0.6.13, not {release}.")
    return int(numbers[1]), int(numbers[2])


def _about_the_source(args: Arguments, gpus: int, release: str | None) -> list[str]:
    notes = [f"--gpus {gpus} overrides the command's own {args.gpus}"] * (args.gpus not in (None, gpus))
    if release is None and not args.given.keys() >= {"lr", "warmup_lr", "cooldown_epochs", "weight_decay", "sched"}:
        former = args.shown(*(name for name in FORMER if name in args.given))
        notes.append(
            f"{former} is of an older timm, but " * bool(former)
            + "what is not given has the defaults of timm 0.8 to 1.0. For an older one's, add --timm 0.6"
        )
    return notes


def _loss_and_scores(draft: Draft) -> None:
    args = draft.args
    is_soft = args["smoothing"] or args["mixup"] or args["cutmix"] or args["cutmix_minmax"]
    draft.put("model.loss", "bce" if args["bce_loss"] and is_soft else "cross_entropy")
    draft.carry("smoothing", "model.label_smoothing")
    if not is_soft:
        draft.pass_over("bce_loss", "without smoothing or mixing, train.py takes cross-entropy all the same")
    if args["model_ema"]:
        draft.carry("model_ema_decay", "model.ema_decay")
    else:
        draft.pass_over("model_ema_decay model_ema_warmup", "there is no --model-ema")
    if not (score := _SCORES.get(args["eval_metric"])):
        draft.lose("eval_metric", "name one of pretrain's scores in checkpoint.monitor")
    elif args["val_split"]:
        draft.put("checkpoint.monitor", "ema_" * (args["model_ema"] and not args["model_ema_force_cpu"]) + score)


def _hardware_and_output(draft: Draft) -> None:
    args = draft.args
    if any([args["amp"], args["apex_amp"], args["native_amp"]]):
        half = {"float16": "fp16", "bfloat16": "bf16"}.get(args["amp_dtype"], args["amp_dtype"])
        draft.put("trainer.precision", half, "amp_dtype")
    else:
        draft.put("trainer.precision", "fp32")
        draft.pass_over("amp_dtype", "there is no --amp")
    if args["model_dtype"] != "float32":
        draft.lose("model_dtype", "weights stay in fp32. For half precision, set trainer.precision")
    if not args["device"].startswith("cuda"):
        draft.carry("device", "trainer.accelerator")
    else:
        draft.pass_over("device", "choose GPUs with trainer.devices")
    if any([args["torchcompile"], args["dynamo"]]):
        draft.put("model.compile", _COMPILE_MODES.get(args["torchcompile_mode"], "autotune"))
    if args["channels_last"]:
        draft.put("speed.memory_format", "channels_last")
    draft.carry_changed("grad_checkpointing", "model.activation_checkpointing")
    draft.carry_changed("sync_bn", "trainer.sync_batchnorm")
    if draft.gpus > 1 and not args["sync_bn"] and args["dist_bn"] == "reduce":
        draft.notes.append(
            "timm averages BatchNorm's statistics over its GPUs after each epoch; here the first GPU's are kept"
        )
    draft.pass_over("dist_bn", "BatchNorm's statistics are the first GPU's")
    draft.pass_over("num_gpu", "timm split one batch among these, so they count as one in --gpus")
    draft.carry_changed("workers", "data.num_workers")
    draft.carry_changed("log_interval", "trainer.log_every_n_steps")
    draft.carry_changed("recovery_interval", "checkpoint.every_steps")
    draft.pass_over("checkpoint_hist", "the best checkpoint stays, and the newest checkpoint.keep")
    draft.carry("seed", "seed_everything")
    # Beside timm's own folder, and never in it.
    name = args["experiment"] or re.sub(r"[^\w.-]", "_", os.path.basename(args["model"]))
    draft.put("run_dir", os.path.join(args["output"], f"{name}-pretrain") if args["output"] else f"runs/{name}")


def _all_the_rest(draft: Draft) -> None:
    args = draft.args
    draft.pass_over(_NOT_NEEDED, "not needed here")
    draft.pass_over("train_num_samples", "all images of data.train are used")
    for names, instead in _INSTEAD.items():
        draft.lose(" ".join(args.unseen(names.split())), instead)
    for name in args.unseen(args.given):
        draft.lose(name, "there is no such setting here")
    empty = [name for name, value in args.unknown.items() if value in (None, False, "", [], {})]
    for name in (name for name in args.unknown if name not in empty):
        draft.losses.append(f"{args.shown(name)}: not known as an argument of train.py{args.hint_for(name)}")
    draft.notes += [f"not known as arguments of train.py, and off or empty: {', '.join(empty)}"] * bool(empty)
    if variables := [key for key, value in draft.values.items() if "$" in str(value)]:
        draft.losses.append(f"shell variables: put in their values, in {', '.join(variables)}")
