"""The settings of what keeps a run alive: checkpoints, the guard and restarts."""

from dataclasses import dataclass, field
from typing import Annotated

from pretrain.settings.ranges import Count, Positive, Range, Whole


@dataclass(frozen=True)
class CheckpointSettings:
    every_steps: Count | None = None
    """Save at each multiple of this step."""
    every_minutes: Positive | None = 15.0
    """Save when the last checkpoint is this old."""
    keep: Count = 2
    """How many of the newest checkpoints stay. So do the best, and up to three for the guard to roll back to."""
    monitor: str | None = None
    """The score that picks the best checkpoint, such as val_loss; by default the objective's first, such as top1."""
    milestone_steps: list[Count] = field(default_factory=list)
    """Save at these steps, and keep those checkpoints for good."""
    milestone_epochs: list[Count] = field(default_factory=list)
    """The same at the ends of these epochs."""


@dataclass(frozen=True)
class GuardSettings:
    enabled: bool = True
    """Skip steps that are not finite, find the cause, and cure it."""
    patience_steps: Count = 50
    """How long an exploded loss may stay up before the run rolls back."""
    max_rollbacks: Whole = 3
    """For trouble that keeps coming back. After that the run exits 3."""
    lr_factor: Annotated[float, Range(above=0, below=1)] | None = None
    """Lets the guard multiply the rate by this when a rollback alone has not helped."""


@dataclass(frozen=True)
class RestartSettings:
    max_times: Whole = 20
    """Restarts after crashes and hangs, over the whole run."""
    max_without_progress: Whole = 3
    """Restarts in a row that reach no new checkpoint."""
    hang_after: str | Positive | None = "10m"
    """A rank that gets no further for this long hangs: 90s, 10m, or seconds. null never judges so."""
