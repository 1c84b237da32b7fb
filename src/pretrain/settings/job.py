"""The settings of a job that `launch/` runs on a cluster."""

from dataclasses import dataclass

from pretrain.settings.ranges import Count, Positive, Whole


@dataclass(frozen=True)
class JobSettings:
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
