"""What a trial is asked, and what it finds."""

from dataclasses import dataclass, field
from typing import Any

from pretrain.errors import counted

Values = dict[str, Any]
"""A value for each knob."""


@dataclass(frozen=True)
class Facts:
    """The run and its hardware, as a trial sees them before its first step."""

    identity: str
    """Trials with the same can be compared."""
    device: str
    on_gpu: bool
    can_compile: bool
    cores: int
    """Of the rank that has the fewest."""
    ranks: int
    local_ranks: int
    global_batch_size: int
    has_batch_norm: bool
    given: Values
    automatic: Values
    """What `fit` would choose if no knob were set."""

    @property
    def hardware(self) -> str:
        return f"{counted(self.ranks, 'rank')} with {counted(self.cores, 'core')} each; {self.device}"


@dataclass(frozen=True)
class Order:
    values: Values
    seconds: float
    """How long to time the steps."""
    limit_seconds: float
    """For the whole trial."""
    hang_seconds: float
    hopeless_pace: float | None = None
    diagnoses: bool = False


@dataclass(frozen=True)
class Trial:
    values: Values
    seconds: float
    figures: dict[str, float] = field(default_factory=dict)
    """The stopwatch's."""
    problem: str = ""
    """Why it was pruned."""

    @property
    def steps_per_second(self) -> float:
        return 0.0 if self.problem else 1 / self.figures["pace"]
