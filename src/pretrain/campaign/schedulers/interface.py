"""All that a tick sees and does. `site.py` is the real cluster; the benchmark and some tests simulate one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from pretrain.campaign.table import Run
from pretrain.errors import RunError
from pretrain.jobs.records import JobRecord
from pretrain.report.status import RunStatus
from pretrain.settings.recovery import RestartSettings

JobState = Literal["running", "queued", "held", "error", "doubtful", "barred", "ending"]
"""`queued` waits for nodes alone. `held` has another good reason: a limit, a hold, or its turn. `error` needs a new
job. `barred` can never start as it was asked for. Of a `doubtful` one, only a new submission tells."""


class Job(NamedTuple):
    id: str
    name: str
    state: JobState
    reason: str = ""
    advice: str = ""
    """If a person should hear of the reason."""


class Node(NamedTuple):
    name: str
    state: Literal["idle", "busy", "down"]
    gpus: int | None = None
    """None if the scheduler does not say how many."""

    @property
    def short_name(self) -> str:
        return short_name(self.name)

    def suits(self, run: Run) -> bool:
        return self.gpus is None or self.gpus >= run.gpus


def short_name(host: str) -> str:
    return host.partition(".")[0]


@dataclass(frozen=True)
class Progress:
    """What a run's folder says."""

    status: RunStatus
    is_live: bool = False
    jobs: list[JobRecord] = field(default_factory=list)
    saved_step: int = 0
    last_error: str | None = None
    """From the log, if the last job failed or refused its input."""
    mismatch: str | None = None
    """Why a finished run is not the one that its row describes."""
    extension: str = ""
    """How a finished run is to go on, since its row's length was raised."""
    outdated: str = ""
    """Why a fine-tune is to be made again, since its parent was extended."""

    @property
    def restarts(self) -> int:
        return sum(each["action"] == "restart" for each in self.status.interventions)


class Order(NamedTuple):
    run: Run
    job_name: str
    walltime: float | None
    stop_at: float
    avoid: list[str]
    finish_by: float | None = None


class NoAnswerError(RunError):
    """The scheduler failed or was silent. What it was asked to do may have happened all the same."""


class BusyError(NoAnswerError):
    """For a cause that passes, and that is no fault of the run."""


class RefusedError(RunError):
    """Nothing was submitted."""


class NoRoomError(RefusedError):
    """The user has as many jobs as the site allows, or the queue is closed for now."""


class BarredError(RefusedError):
    """The site would never take this request. The message says what to change."""


class Cluster(Protocol):
    user: str
    host: str

    def now(self) -> float: ...

    def jobs(self, users: Sequence[str]) -> list[Job]: ...

    def nodes(self) -> list[Node]:
        """Those that the campaign may use. Empty if that is not known."""

    def progress(self, name: str) -> Progress: ...

    def restart_settings(self, name: str) -> RestartSettings: ...

    def is_timed(self, run: Run) -> bool:
        """Whether its finish_by is left to the campaign."""

    def submit(self, order: Order) -> str:
        """Returns the job's id."""

    def cancel(self, job_ids: Sequence[str]) -> None: ...

    def ask_to_stop(self, name: str) -> None: ...

    def set_aside(self, name: str) -> None:
        """Moves the run's folder out of the way, or raises OSError."""
