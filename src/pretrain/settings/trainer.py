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
    """Whether to train on GPUs or on the CPU. auto takes GPUs if there are any."""
    devices: Literal["auto"] | Annotated[int, Range(least=-1, most=MOST_PROCESSES)] | list[Whole] = "auto"
    """The number of GPUs on each node, or a list of them such as [0, 1]; on the CPU, the number of processes. auto
    takes all GPUs, or follows srun, mpirun or torchrun."""
    num_nodes: Annotated[int, Range(least=1, most=MOST_NODES)] | None = None
    """The number of nodes. By default as many as srun, mpirun, torchrun or the job script started."""
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"] = "auto"
    """Several GPUs always train with DDP. ddp_find_unused_parameters_true is for a model with parameters that get no
    gradient."""
    precision: Precision = "auto"
    """fp32, or mixed precision (AMP) in bf16 or fp16. On a GPU, auto is bf16 from Ampere on, fp16 on Volta and Turing,
    and else fp32. On a CPU it is fp32, or bf16 for a large model if the CPU supports that."""
    max_epochs: Count | None = None
    """The length of the run in epochs. An epoch is as many whole batches as the training set holds."""
    max_steps: CountOrAll | None = None
    """The length of the run in optimizer steps. If set, it replaces trainer.max_epochs."""
    min_epochs: Whole | None = None
    """A callback such as EarlyStopping cannot end the run before this many epochs."""
    min_steps: Whole | None = None
    """A callback cannot end the run before this many steps. If set, it replaces trainer.min_epochs."""
    check_val_every_n_epoch: Count | None = 1
    """Validate every so many epochs. The last step is always validated, and with null only that one."""
    val_check_interval: Count | Annotated[float, Range(above=0, most=1)] | None = None
    """Validate every so many steps, or after each such share of an epoch. If set, it replaces
    trainer.check_val_every_n_epoch."""
    limit_train_batches: Count | Annotated[float, Range(above=0, most=1)] | None = None
    """Shorten each epoch to this many steps, or to this share of them."""
    limit_val_batches: Whole | Probability | None = None
    """Score only this many batches of the validation set, over all GPUs, or this share of them."""
    limit_test_batches: Whole | Probability | None = None
    """Score only this many batches of the test set, over all GPUs, or this share of them."""
    num_sanity_val_steps: CountOrAll = 0
    """How many validation batches to try before training. -1 takes all."""
    fast_dev_run: bool | Whole = False
    """For debugging: run this many steps and validation batches (true is one), and write nothing."""
    gradient_clip_val: NonNegative | None = None
    """Gradient clipping: the largest norm, or value, of the whole batch's gradient. null does not clip."""
    gradient_clip_algorithm: Literal["norm", "value"] | None = None
    """Whether trainer.gradient_clip_val limits the gradient's norm or each of its values. By default the norm."""
    log_every_n_steps: Count = 50
    """Log the loss, the learning rate and the speed every so many steps."""
    logger: bool | dict | list[dict] | None = None
    """Lightning loggers to run beside TensorBoard, such as WandbLogger, each with class_path and init_args. false turns
    TensorBoard off."""
    callbacks: list[dict] | dict = field(default_factory=list)
    """Lightning callbacks, such as EarlyStopping, each with class_path and init_args. `--trainer.callbacks+` adds one
    to those of the configs."""
    enable_checkpointing: bool = True
    """false saves no checkpoints, so the run can be neither resumed nor used afterwards."""
    enable_progress_bar: bool = True
    """Show progress: a bar on a terminal, and plain lines in a log."""
    enable_model_summary: bool = False
    """Print Lightning's table of the model's layers."""
    deterministic: bool | Literal["warn"] | None = None
    """Use deterministic kernels. A GPU needs them to reproduce or resume a run bit for bit."""
    benchmark: bool | None = None
    """Let cuDNN time its kernels and take the fastest. By default on, unless trainer.deterministic is."""
    sync_batchnorm: bool = False
    """Compute BatchNorm's statistics over all GPUs together (SyncBatchNorm)."""
    inference_mode: bool = True
    """Whether `validate` and `test` use torch.inference_mode, or else torch.no_grad."""
    detect_anomaly: bool = False
    """Turn on autograd's anomaly detection, which finds the operation that made a NaN. It is slow."""
    profiler: str | dict | None = None
    """A Lightning profiler: simple, advanced, pytorch, or a class_path."""


def listed_classes(given: Any) -> list[dict[str, Any]]:
    """trainer.callbacks and trainer.logger take one class, or a list of them."""
    return given if isinstance(given, list) else [given] if isinstance(given, dict) and given else []


# For each: the value that changes nothing and so is accepted, and what to use instead of any other.
REFUSED: dict[str, tuple[Any, str]] = {
    "accumulate_grad_batches": (
        1,
        "Set data.global_batch_size and data.micro_batch_size; gradient accumulation follows from them.",
    ),
    "max_time": (None, "Use time_limit, which counts from each start."),
    "overfit_batches": (0, "Train on a small data set with data.augment.enabled false."),
    "limit_predict_batches": (None, "Give fewer images as predict.images."),
    "plugins": (None, "Use trainer.precision; the cluster environment and checkpoint writer are built in."),
    "barebones": (False, "Turn off trainer.logger, enable_progress_bar and enable_checkpointing."),
    "use_distributed_sampler": (False, "Leave it out: each GPU always gets its own part of a batch."),
    "reload_dataloaders_every_n_epochs": (0, "Leave it out: every epoch has a new order."),
    "default_root_dir": (None, "Use run_dir."),
    "enable_autolog_hparams": (False, "Leave it out: the settings are in the run's config.yaml."),
    "model_registry": (None, "Copy checkpoints from run_dir."),
}
