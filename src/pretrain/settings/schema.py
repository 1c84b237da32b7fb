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
    """They decide how fast a run is computed, and not what it learns."""

    threads: Annotated[int, Range(least=1, most=MOST_PROCESSES)] | None = None
    """Of each rank's training process; by default chosen from its cores, and at most OMP_NUM_THREADS."""
    prefetch: Annotated[int, Range(least=1, most=1024)] = 2
    """Micro-batches that each loader worker keeps ready."""
    cache_gb: Literal["auto"] | NonNegative = "auto"
    """Memory on each node for decoded images. auto holds each set that fits; a number also holds a part of one."""
    binding: Literal["none", "rank", "split"] = "none"
    """rank gives each rank its own cores, near its GPU. split also keeps its workers off its threads' cores."""
    memory_format: Literal["auto", "contiguous", "channels_last"] = "auto"
    """Of the images, which convolutions follow. auto is channels_last on a GPU in half precision."""
    tf32: bool = True
    """Let a GPU round the inputs of fp32 products to 10 bits, which is several times as fast."""
    bucket_mb: Annotated[int, Range(least=1, most=100_000)] = 25
    """Ranks exchange their gradients in pieces of this size, while the backward pass goes on."""
    gradient_compression: Literal["bf16"] | None = None
    """Exchange gradients in bf16: half the traffic, and sums that are rounded to 8 bits."""


@dataclass(frozen=True)
class PredictSettings:
    images: SourceSetting | None = None
    """What `predict` reads: a source, a folder or one image; by default data.test, data.val or the held-out part."""
    output: str = "predictions.csv"
    """The file that `predict` writes: a .csv table, or a .npy array with the names of its rows beside it."""
    overwrite: bool = False
    """Replace that file if it exists."""
    top_k: Count = 5
    """How many classes a .csv lists for each image. A .npy has them all."""
    features: bool = False
    """Write what the model's head takes in, instead of classes."""


@dataclass(frozen=True)
class JobSettings:
    """Of a job that `launch/` runs on a cluster."""

    max_jobs: Count = 50
    """The most jobs that one submission may run as, when it outlives its walltime. 1 never continues."""
    max_without_progress: Count = 2
    """It ends after this many jobs in a row that reach no new checkpoint."""
    spare_nodes: Whole = 0
    """How many of the job's nodes wait, to stand in for those that fail."""
    min_nodes: Count = 1
    """With fewer healthy nodes the job asks for others instead of training."""
    check_nodes: bool = True
    """Have each node prove itself before training, and after a crash."""
    join_within: str | Positive = "2m"
    """A node that has not reported by then, or is silent for that long, is left out."""
    stage_data: bool = False
    """Copy data.train and data.val to each node's scratch disk first."""


@dataclass(frozen=True)
class Settings:
    run_dir: str | None = None
    """Where the run lives. The same command starts it, continues it, or says that it is finished."""
    seed_everything: Annotated[int, Range(least=0, below=2**32)] = 42
    """Decides the first weights, the order of the samples and all augmentation."""
    dry_run: bool = False
    """Check everything, print the plan and stop. Needs no GPU."""
    time_limit: str | Positive | None = None
    """Save and exit 75 by this time after the start: 90s, 30m, 4h, 24:00:00, or seconds."""
    finish_by: str | None = None
    """Cool down early if need be, to finish by then: 2031-03-09 08:00, 24h after the first start, or campaign."""
    gpus: str | None = None
    """free:N takes N idle GPUs of a shared server, within CUDA_VISIBLE_DEVICES. It replaces trainer.devices."""
    wait_for_gpus: bool = False
    """Wait until that many are idle."""
    detach: bool = False
    """Go on in the background, with the output in run_dir/job.log."""
    ckpt_path: str | None = None
    """The checkpoint that `fit` forks into a new run_dir, or that `validate`, `test` and `predict` use."""
    metrics: dict = field(default_factory=dict)
    """More scores for each validation, by name: {f1: {class_path: torchmetrics.classification.MulticlassF1Score}}."""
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
