"""Every setting, with its type, its default and, below it, its help."""

from dataclasses import dataclass, field
from typing import Annotated

from pretrain.settings.data import DataSettings
from pretrain.settings.job import JobSettings
from pretrain.settings.model import ModelSettings
from pretrain.settings.predict import PredictSettings
from pretrain.settings.ranges import Positive, Range
from pretrain.settings.recovery import CheckpointSettings, GuardSettings, RestartSettings
from pretrain.settings.speed import SpeedSettings
from pretrain.settings.trainer import TrainerSettings

ARCHITECTURE = ("model.arch", "model.arch_kwargs", "model.qk_norm")
FOR_TRAINING = (*ARCHITECTURE, "data.image_size", "data.mean", "data.std")
"""What a run takes from its first weights. Never a class_path or a source: a checkpoint must not name code to run."""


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
    gpus: str | None = None
    """free:N takes N idle GPUs of a shared server, within CUDA_VISIBLE_DEVICES. It replaces trainer.devices."""
    wait_for_gpus: bool = False
    """Wait until that many are idle."""
    detach: bool = False
    """Go on in the background, with the output in run_dir/job.log."""
    ckpt_path: str | None = None
    """The checkpoint that `fit` forks into a new run_dir, or that `validate`, `test` and `predict` use."""
    model: ModelSettings = field(default_factory=ModelSettings)
    data: DataSettings = field(default_factory=DataSettings)
    speed: SpeedSettings = field(default_factory=SpeedSettings)
    predict: PredictSettings = field(default_factory=PredictSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    guard: GuardSettings = field(default_factory=GuardSettings)
    restart: RestartSettings = field(default_factory=RestartSettings)
    job: JobSettings = field(default_factory=JobSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
