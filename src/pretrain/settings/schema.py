"""Every setting, with its type, its default and, below it, its help. The long groups have files of their own."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pretrain.settings.data import DataSettings, SourceSetting
from pretrain.settings.limits import MOST_PROCESSES
from pretrain.settings.model import ModelSettings
from pretrain.settings.objective import ObjectiveSettings, ProbeSettings
from pretrain.settings.ranges import Count, NonNegative, Positive, Range, Whole
from pretrain.settings.recovery import CheckpointSettings, GuardSettings, RestartSettings
from pretrain.settings.trainer import TrainerSettings

ARCHITECTURE = ("model.arch", "model.arch_kwargs", "model.qk_norm")
FOR_TRAINING = (*ARCHITECTURE, "data.image_size", "data.value_range", "data.mean", "data.std")
"""What a run takes from its first weights. Never a class_path or a source: a checkpoint must not name code to run."""


@dataclass(frozen=True)
class SpeedSettings:
    """These settings decide how fast a run is computed, and not what it learns."""

    threads: Annotated[int, Range(least=1, most=MOST_PROCESSES)] | None = None
    """CPU threads of each training process. By default chosen from its cores, and at most OMP_NUM_THREADS."""
    prefetch: Annotated[int, Range(least=1, most=1024)] = 2
    """Micro-batches that each data loader worker keeps ready."""
    cache_gb: Literal["auto"] | NonNegative = "auto"
    """Memory for keeping decoded images, in GB on each node. auto keeps each data set that fits whole; a number also
    keeps a part of one, and 0 keeps none."""
    binding: Literal["none", "rank", "split"] = "none"
    """Pins processes to CPU cores. rank gives each training process its own cores, near its GPU. split also keeps its
    data loader workers on other cores than its threads."""
    memory_format: Literal["auto", "contiguous", "channels_last"] = "auto"
    """The memory layout of the images, which convolutions follow. auto is channels_last on a GPU in half precision."""
    tf32: bool = True
    """Let a GPU multiply fp32 matrices in TF32, which rounds the inputs to 10 bits and is several times as fast."""
    bucket_mb: Annotated[int, Range(least=1, most=100_000)] = 25
    """DDP's bucket size in MB. GPUs exchange their gradients in pieces of this size, during the backward pass."""
    gradient_compression: Literal["bf16"] | None = None
    """Exchange gradients between GPUs in bf16. That halves the network traffic, and rounds the sums to 8 bits."""


@dataclass(frozen=True)
class PredictSettings:
    images: SourceSetting | None = None
    """The images that `predict` reads: one image, a folder, or anything that data.train takes. By default data.test, or
    else the validation set."""
    output: str = "predictions.csv"
    """The file that `predict` writes: a .csv table, or a .npy array with the names of its rows beside it."""
    overwrite: bool = False
    """Replace predict.output if it exists."""
    top_k: Count = 5
    """How many of the likeliest classes a .csv lists for each image. A .npy has them all."""
    features: bool = False
    """Write each image's features (the embedding that the model's head takes in), instead of its classes."""


@dataclass(frozen=True)
class JobSettings:
    """These settings apply to a job that the scripts in `launch/` run on a cluster."""

    max_jobs: Count = 50
    """When its walltime is up, a job continues in a new one. This is the most jobs in such a chain; 1 never
    continues."""
    max_without_progress: Count = 2
    """The chain of jobs ends after this many in a row that save no new checkpoint."""
    spare_nodes: Whole = 0
    """How many of the job's nodes stay idle, to replace nodes that fail."""
    min_nodes: Count = 1
    """The fewest healthy nodes to train on. With fewer, the job ends and asks the scheduler for a new one."""
    check_nodes: bool = True
    """Test each node's GPUs, network and disks before training and after a crash, and leave out the nodes that fail."""
    join_within: str | Positive = "2m"
    """A node that has not started within this time, or is silent for that long, is left out: 90s, 2m, or seconds."""
    stage_data: bool = False
    """Copy data.train and data.val to each node's local scratch disk before training."""


@dataclass(frozen=True)
class Settings:
    run_dir: str | None = None
    """The output folder, for checkpoints, logs and results. The same command starts the run, resumes it, or says that
    it is finished."""
    seed_everything: Annotated[int, Range(least=0, below=2**32)] = 42
    """The random seed. It decides the initial weights, the order of the images and all augmentation."""
    dry_run: bool = False
    """Check the settings, the data and the model, print what the run would do, and stop. It needs no GPU."""
    time_limit: str | Positive | None = None
    """Save a checkpoint and exit with status 75 within this time of each start: 90s, 30m, 4h, 24:00:00, or seconds. The
    same command resumes the run."""
    finish_by: str | None = None
    """A deadline. If not all steps fit, the learning rate decays early and the run finishes by then. Give a date and
    time (2031-03-09 08:00), a time from the first start (24h), or campaign to have a campaign choose."""
    gpus: str | None = None
    """On a shared server without a scheduler, free:N takes N idle GPUs among CUDA_VISIBLE_DEVICES. It replaces
    trainer.devices."""
    wait_for_gpus: bool = False
    """With gpus: wait until enough GPUs are idle, instead of failing."""
    detach: bool = False
    """Run in the background, so that you can close the terminal. The output goes to job.log in run_dir."""
    ckpt_path: str | None = None
    """A checkpoint file. `fit` continues from it in a new run_dir; `validate`, `test` and `predict` use its weights. To
    resume a run you do not need it, and to fine-tune use model.init_from."""
    metrics: dict = field(default_factory=dict)
    """More metrics for each validation, each under a name of your choice: {f1: {class_path:
    torchmetrics.classification.MulticlassF1Score}}."""
    objective: ObjectiveSettings = field(default_factory=ObjectiveSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    data: DataSettings = field(default_factory=DataSettings)
    probe: ProbeSettings = field(default_factory=ProbeSettings)
    speed: SpeedSettings = field(default_factory=SpeedSettings)
    predict: PredictSettings = field(default_factory=PredictSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    guard: GuardSettings = field(default_factory=GuardSettings)
    restart: RestartSettings = field(default_factory=RestartSettings)
    job: JobSettings = field(default_factory=JobSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
