"""The settings of what keeps a run alive: checkpoints, the guard and restarts."""

from dataclasses import dataclass, field
from typing import Annotated

from pretrain.settings.ranges import Count, Positive, Range, Whole


@dataclass(frozen=True)
class CheckpointSettings:
    every_steps: Count | None = None
    """Save a checkpoint every so many steps."""
    every_minutes: Positive | None = 15.0
    """Save a checkpoint when the last one is this many minutes old."""
    keep: Count = 2
    """How many of the newest checkpoints to keep. The best one is kept too, and up to three to roll back to."""
    monitor: str | None = None
    """The validation score that picks the best checkpoint, such as val_loss. By default the objective's main score,
    such as top1."""
    milestone_steps: list[Count] = field(default_factory=list)
    """Save a checkpoint at each of these steps, and never delete it."""
    milestone_epochs: list[Count] = field(default_factory=list)
    """Save a checkpoint at the end of each of these epochs, and never delete it."""


@dataclass(frozen=True)
class GuardSettings:
    enabled: bool = True
    """Recover from NaN and divergence: skip steps whose loss or gradients are not finite, move modules that overflow to
    fp32, and roll back to a checkpoint if the loss explodes."""
    patience_steps: Count = 50
    """For how many steps a loss that has spiked may stay high before the run rolls back to a checkpoint."""
    max_rollbacks: Whole = 3
    """How often the run rolls back for the same trouble. After that it gives up, with exit status 3."""
    lr_factor: Annotated[float, Range(above=0, below=1)] | None = None
    """If a rollback alone has not helped, multiply the learning rate by this at the next one. null never changes it."""


@dataclass(frozen=True)
class RestartSettings:
    max_times: Whole = 20
    """The most automatic restarts after crashes and hangs, over the whole run."""
    max_without_progress: Whole = 3
    """The most restarts in a row that save no new checkpoint."""
    hang_after: str | Positive | None = "10m"
    """A training process that makes no progress for this long counts as hung, and the run restarts: 90s, 10m, or
    seconds. null turns that off."""
