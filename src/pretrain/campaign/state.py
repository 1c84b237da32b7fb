"""What a campaign remembers between ticks: what it has asked of the scheduler, and what it has decided.

How far a run is, is never kept here. That is read from the run's folder.
"""

import json
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pretrain.campaign.table import CampaignPaths, Table
from pretrain.errors import InputError, counted, refuse_newer

CAMPAIGN_FORMAT = 1

MEND = "Set the row back, give it a new name, or move the folder away and use `campaign retry`"
"""Stored states know a mismatch by these last words of its incident."""
BROKEN_EDIT = "the campaign file has an error, so its last valid version stays in effect"

Verdict = Literal["finished", "failed", "cancelled"]


@dataclass
class Submission:
    """Stored before the scheduler is asked. Its jobs, successors included, are known by the serial in their name."""

    serial: int
    time: float
    user: str
    host: str
    size: int
    walltime: float | None
    work: str
    request: str
    records_before: int
    """How many job records the run had."""
    step_before: int
    fills_gap: bool = False
    """It went ahead of a run that did not fit, and makes way once that one does."""
    job_id: str | None = None
    job_state: str | None = None
    """None until it has been seen in the queue."""
    waits_for: str = ""
    """In the scheduler's words."""
    refusal: str | None = None
    """Why it was not submitted, if that may be the run's own fault."""
    odd_since: float | None = None
    """Since when it has looked stuck."""
    ending_since: float | None = None
    """Since when its job has been ending, or missing from the queue."""
    leaving_since: float | None = None
    """Since when the campaign has wanted it gone."""
    finish_by: float | None = None
    """For a run that the campaign times."""


@dataclass
class Entry:
    """Of one run."""

    submission: Submission | None = None
    last_job: str | None = None
    verdict: Verdict | None = None
    failed_as: str | None = None
    """The request that failed. An edit to the row is taken for a cure."""
    not_before: float = 0
    retries: int = 0
    retries_without_progress: int = 0
    restarts_forgiven: int = 0
    resubmits: int = 0
    suspects: list[str] = field(default_factory=list)
    """Nodes on which it failed without naming one."""
    interventions_told: int = 0
    jobs_told: int = 0
    incident: str | None = None
    goes_on_after: float = 0
    """The finish_by of a run that was cut, and that a user has asked to go on."""

    @property
    def is_settled_without_a_fault(self) -> bool:
        """It finished, though perhaps as a mismatch. A failed or cancelled extension waits for `retry` instead."""
        return self.verdict == "finished" or (self.verdict == "failed" and (self.incident or "").endswith(MEND))

    def start_afresh(self, restarts: int) -> None:
        self.verdict = self.failed_as = None
        self.not_before = self.retries = self.retries_without_progress = self.resubmits = 0
        self.restarts_forgiven = restarts


@dataclass
class News:
    time: float
    event: str
    run: str
    message: str


@dataclass
class State:
    table: Table
    """The last good one."""
    began: float
    file: str = ""
    file_digest: str = ""
    token: str = field(default_factory=lambda: secrets.token_hex(5))
    """In the name of each job. No other job is ever touched."""
    serial: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)
    bad_nodes: dict[str, float] = field(default_factory=dict)
    """Each with when it was found."""
    polled: float | None = None
    silence: str | None = None
    """Why the scheduler did not answer the last poll."""
    cancel_problem: str | None = None
    broken_edit: str | None = None
    untold: list[News] = field(default_factory=list)

    def entry(self, name: str) -> Entry:
        return self.entries.get(name) or self.entries.setdefault(name, Entry())

    @property
    def submissions(self) -> dict[str, Submission]:
        return {name: entry.submission for name, entry in self.entries.items() if entry.submission}

    def tell(self, now: float, event: str, run: str, message: str) -> None:
        self.untold.append(News(now, event, run, message))
        if run and event not in ("submitted", "finished"):
            self.entry(run).incident = message

    def warn(self, now: float, message: str) -> None:
        """About the whole campaign."""
        self.tell(now, "warning", "", message)

    def warn_once(self, now: float, run: str, message: str) -> None:
        if self.entry(run).incident != message:
            self.tell(now, "warning", run, message)

    def take_up(self, table: Table, digest: str, now: float) -> None:
        self.table, self.file_digest = table, digest
        self.tell(now, "edit", "", f"the campaign now has {counted(len(table.runs), 'run')}")

    def as_bytes(self) -> bytes:
        return json.dumps({"format": CAMPAIGN_FORMAT, **vars(self)}, default=vars).encode()


def read_state(path: Path) -> State | None:
    try:
        record = json.loads(path.read_bytes())
        refuse_newer(path, record.pop("format"), CAMPAIGN_FORMAT)
        return _stored_in(record)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Ask its owner for access.") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        fix = "Remove it once the queue has no job of this campaign; the runs keep their progress."
        raise InputError(f"{path} is damaged. {fix}") from None


def state_of(paths: CampaignPaths) -> State | None:
    """None until the campaign has begun."""
    if state := read_state(paths.state):
        paths.refuse_namesake(state.file)
    return state


def _stored_in(record: dict[str, Any]) -> State:
    entries = {
        name: Entry(**entry | {"submission": entry["submission"] and Submission(**entry["submission"])})
        for name, entry in record["entries"].items()
    }
    untold = [News(**each) for each in record["untold"]]
    return replace(State(**record), table=Table.stored_in(record["table"]), entries=entries, untold=untold)
