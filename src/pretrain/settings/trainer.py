"""The arguments of Lightning's Trainer: those that are honoured, and those that are refused."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pretrain.settings.limits import MOST_NODES, MOST_PROCESSES
from pretrain.settings.ranges import Count, NonNegative, Probability, Range, Whole

PRECISION_NAMES = {
    "fp32": ("32", "32-true", "fp32"),
    "bf16": ("bf16", "bf16-mixed"),
    "fp16": ("16", "16-mixed", "fp16"),
}
Precision = Literal["auto", "fp32", "bf16", "fp16", "32-true", "bf16-mixed", "16-mixed", "32", "16", 32, 16]
CountOrAll = Annotated[int, Range(least=-1)]


@dataclass(frozen=True)
class TrainerSettings:
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    """auto takes GPUs if there are any."""
    devices: Literal["auto"] | Annotated[int, Range(least=-1, most=MOST_PROCESSES)] | list[Whole] = "auto"
    """Ranks on each node, or a list of GPUs. auto follows the launcher, or takes all GPUs."""
    num_nodes: Annotated[int, Range(least=1, most=MOST_NODES)] | None = None
    """By default what the launcher started."""
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"] = "auto"
    """The last is for a model with parameters that get no gradient."""
    precision: Precision = "auto"
    """auto is bf16 on a GPU that has it, fp16 on one with older tensor cores, and else fp32."""
    max_epochs: Count | None = None
    """Length of the run. An epoch is as many whole global batches as the training set holds."""
    max_steps: CountOrAll | None = None
    """Replaces max_epochs when set."""
    min_epochs: Whole | None = None
    """A callback cannot end the run earlier."""
    min_steps: Whole | None = None
    """Replaces min_epochs when set."""
    check_val_every_n_epoch: Count | None = 1
    """The last step is always validated too."""
    val_check_interval: Count | Annotated[float, Range(above=0, most=1)] | None = None
    """Replaces check_val_every_n_epoch: steps, or a share of an epoch."""
    limit_train_batches: Count | Annotated[float, Range(above=0, most=1)] | None = None
    """Shortens each epoch to this many steps, or to this share."""
    limit_val_batches: Whole | Probability | None = None
    """Batches of the validation set to score, over all ranks, or a share of them."""
    limit_test_batches: Whole | Probability | None = None
    """The same for `test`."""
    num_sanity_val_steps: CountOrAll = 0
    """Validation batches to try before training."""
    fast_dev_run: bool | Whole = False
    """Run this many steps and validation batches, and write nothing."""
    gradient_clip_val: NonNegative | None = None
    """Applied to the unscaled gradient of the global batch."""
    gradient_clip_algorithm: Literal["norm", "value"] | None = None
    """By default norm."""
    log_every_n_steps: Count = 50
    """Only these steps wait for the device."""
    logger: bool | dict | list[dict] | None = None
    """Loggers to run beside TensorBoard, each a class_path. False turns TensorBoard off."""
    callbacks: list[dict] | dict = field(default_factory=list)
    """Lightning callbacks, each a class_path. `--trainer.callbacks+` adds one."""
    enable_checkpointing: bool = True
    """False saves no weights, so that the run can be neither continued nor used."""
    enable_progress_bar: bool = True
    """A bar on a terminal, plain lines elsewhere."""
    enable_model_summary: bool = False
    """Lightning's table of layers."""
    deterministic: bool | Literal["warn"] | None = None
    """Use deterministic kernels, which a GPU needs to resume bit for bit."""
    benchmark: bool | None = None
    """Let cuDNN time its kernels; by default on, unless deterministic."""
    sync_batchnorm: bool = False
    """Share BatchNorm's statistics among GPUs."""
    inference_mode: bool = True
    """For `validate` and `test`."""
    detect_anomaly: bool = False
    """Autograd's anomaly detection. Slow."""
    profiler: str | dict | None = None
    """simple, advanced, pytorch or a class_path."""


# For each: the value that changes nothing and so is accepted, and what to use instead of any other.
REFUSED: dict[str, tuple[Any, str]] = {
    "accumulate_grad_batches": (
        1,
        "Set data.global_batch_size and data.micro_batch_size; accumulation follows.",
    ),
    "max_time": (None, "Use time_limit, which counts from each start."),
    "overfit_batches": (0, "Train on a small source with data.augment.enabled false."),
    "limit_predict_batches": (None, "Use trainer.limit_val_batches."),
    "plugins": (None, "Use trainer.precision; the cluster environment and checkpoint writer are built in."),
    "barebones": (False, "Turn off trainer.logger, enable_progress_bar and enable_checkpointing."),
    "use_distributed_sampler": (False, "Leave it out: samples are always dealt to the ranks."),
    "reload_dataloaders_every_n_epochs": (0, "Leave it out: every epoch has a new order."),
    "default_root_dir": (None, "Use run_dir."),
    "enable_autolog_hparams": (False, "Leave it out: the settings are in the run's config.yaml."),
    "model_registry": (None, "Copy checkpoints from run_dir."),
}
