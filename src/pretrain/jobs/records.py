"""What a run folder remembers of the jobs that ran it: `jobs/N/job.json`."""

import json
import math
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pretrain.errors import InputError, refuse_newer
from pretrain.runs.files import make_folder, safe_write, share_folder
from pretrain.runs.folder import RunFolder

JOB_FORMAT = 2
USER_STOPPED = "a user stopped the run"
"""The outcome after which nothing submits the run again."""
_FILE = "job.json"


class DamagedRecordError(InputError, ValueError):
    """A job stops at it, and a report goes on without the records."""


@dataclass
class JobRecord:
    scheduler: str
    id: str
    submission: str
    """The id of the job that a person submitted, and that this one continues."""
    hosts: list[str]
    first_step: int
    """Of the newest checkpoint when it began."""
    started: float
    ended: float | None = None
    outcome: str | None = None
    scratch: dict[str, str] = field(default_factory=dict)
    bad_nodes: dict[str, str] = field(default_factory=dict)
    """Each with its cause."""
    status: int | None = None
    """The run's exit status in this job. Format 1 lacks it."""

    @classmethod
    def read(cls, job_folder: Path) -> "JobRecord":
        try:
            stored = dict(json.loads((job_folder / _FILE).read_bytes()))
            refuse_newer(job_folder, stored.pop("format"), JOB_FORMAT)
            if not math.isfinite(stored["started"] + (stored.get("ended") or 0)):
                raise ValueError
            return cls(**stored)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise DamagedRecordError(f"{job_folder / _FILE} is no job record. Remove it.") from None

    def write(self, job_folder: Path) -> None:
        with safe_write(job_folder / _FILE) as file:
            file.write(json.dumps({"format": JOB_FORMAT, **asdict(self)}, indent=2).encode())


def past_jobs(run: RunFolder) -> list[JobRecord]:
    records = []
    for number in _numbers(run):
        with suppress(FileNotFoundError):  # killed as it began
            records.append(JobRecord.read(run.jobs / str(number)))
    return records


def begin_job(run: RunFolder, scheduler: str, job_id: str, submission: str, hosts: list[str]) -> tuple[Path, JobRecord]:
    folder = _new_folder(run)
    record = JobRecord(scheduler, job_id, submission, hosts, newest_step(run), time.time())
    record.write(folder)
    return folder, record


def _new_folder(run: RunFolder) -> Path:
    make_folder(run.jobs)
    while True:
        folder = run.jobs / str(max(_numbers(run), default=0) + 1)
        with suppress(FileExistsError):
            folder.mkdir()
            share_folder(folder)
            return folder


def newest_step(run: RunFolder) -> int:
    return max(run.checkpoint_steps(), default=0)


def result_version(run: RunFolder) -> int | None:
    # Listing and opening make NFS ask the server.
    if run.result.name not in os.listdir(run.path):
        return None
    with run.result.open() as file:
        return os.fstat(file.fileno()).st_mtime_ns


def stopped_since(run: RunFolder, version: int | None) -> str | None:
    """What stopped the run, unless its result is still that of an earlier start."""
    return None if result_version(run) == version else run.read_result().get("stopped_by")


def _numbers(run: RunFolder) -> list[int]:
    return sorted(int(path.name) for path in run.jobs.glob("*") if path.name.isdecimal())
