"""What one rank is asked to do."""

from dataclasses import dataclass

from pretrain.cluster.layout import Layout
from pretrain.cluster.ranks import Rank
from pretrain.settings.layers import Layer


@dataclass(frozen=True)
class Job:
    command: str
    layers: list[Layer]
    """The settings, unmerged, so that those of a checkpoint can still go beneath them."""
    layout: Layout
    rank: Rank
    deadline: float | None
    """By when the run must have saved and stopped, on the wall clock."""
    started: float | None = None
    """Since when the command has held its devices."""
