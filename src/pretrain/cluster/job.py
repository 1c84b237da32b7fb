"""What one rank is asked to do."""

from dataclasses import dataclass

from pretrain.cluster.layout import Layout
from pretrain.cluster.ranks import Rank
from pretrain.host.memory import SharedFile
from pretrain.settings.resolve import Resolved


@dataclass(frozen=True)
class Job:
    command: str
    given: Resolved
    """The checked settings. Those that weights bring are yet to go beneath them."""
    layout: Layout
    rank: Rank
    deadline: float | None
    """By when the run must have saved and stopped, on the wall clock."""
    started: float | None = None
    """Since when the command has held its devices."""
    shared_file: SharedFile | None = None
    """For decoded images. It is the supervisor's, so it outlasts a restart of the ranks."""
