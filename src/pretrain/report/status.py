"""What state runs are in, from their folders alone."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pretrain.errors import InputError, RunError
from pretrain.paths import missing_path, natural_order
from pretrain.runs.folder import RunFolder
from pretrain.runs.lease import look_at_lease

_DEEPEST = 4  # so that a data set beside the runs is not walked to its end
MALFORMED = (ValueError, TypeError, KeyError, AttributeError)
"""What comes of reading a record that is JSON, but not ours."""
_OF_THE_RESULT: dict[str, Any] = {
    **dict.fromkeys(("step", "total_steps", "skipped_steps", "unreadable_images"), int),
    **dict.fromkeys(("stopped_by", "reason"), str),
    "top1": int | float,
    "interventions": list,
}
_OF_PROGRESS = ("metrics", "attempt_start")
_OF_THE_METRICS: dict[str, Any] = {
    "step": int,
    **dict.fromkeys(("loss", "images_per_second", "seconds_left"), int | float),
}


@dataclass(frozen=True)
class RunStatus:
    run: str
    state: str
    """starting, running, stopped, finished, failed, died or unreadable."""
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None
    top1: float | None = None
    images_per_second: float | None = None
    seconds_left: float | None = None
    stopped_by: str | None = None
    reason: str | None = None
    skipped_steps: int = 0
    unreadable_images: int = 0
    interventions: list[dict[str, Any]] = field(default_factory=list)


def find_runs(path: Path) -> list[RunFolder]:
    if not os.path.exists(path):
        raise missing_path("the folder", path)
    if not (runs := list(_runs_in(path, _DEEPEST))):
        raise InputError(f"there is no run in {path}. Give a run_dir, or a folder at most {_DEEPEST} levels above one.")
    return runs


def status_of(folder: RunFolder) -> RunStatus:
    try:
        # The lease first: a run that ends in between must not pass for dead.
        lease = look_at_lease(folder.lease)
        is_live = bool(lease and lease.is_live())
        result, metrics = folder.read_result(), folder.last_event(*_OF_PROGRESS) or {}
        if result.get("status") == "running" and (latest := folder.last_event("validation", *_OF_PROGRESS)):
            metrics["step"] = latest["step"]  # short epochs are scored more often than they are logged
        _check_types(result, metrics)
    except (OSError, RunError) as error:
        return RunStatus(str(folder.path), "unreadable", reason=str(error))
    except MALFORMED:
        return RunStatus(
            str(folder.path), "unreadable", reason="its result or last event is not as pretrain writes it."
        )
    known = {name: value for name, value in result.items() if name in _OF_THE_RESULT and value is not None}
    state = result.get("status", "starting")
    if not (lease or result):  # only a job's log is there
        known["reason"] = f"training has not begun; see {folder.log}"
    elif is_live and state in ("stopped", "failed"):  # of the attempt before
        state, known["stopped_by"], known["reason"] = "starting", None, None
    elif state in ("starting", "running"):
        known["step"] = metrics.get("step", known.get("step"))
        if is_live:
            known |= {name: metrics.get(name) for name in ("images_per_second", "seconds_left")}
        else:
            host = f" on {lease.holder.host}" if lease else ""
            state, known["reason"] = "died", f"its process{host} is gone or silent. The same command continues."
    return RunStatus(str(folder.path), state, loss=metrics.get("loss"), **known)


def _check_types(result: dict[str, Any], metrics: dict[str, Any]) -> None:
    """One folder that was edited by hand must not end the status of a thousand, nor their campaign."""
    expected = [(result.get(name), kind | None) for name, kind in _OF_THE_RESULT.items()]
    expected += [(metrics.get(name), kind | None) for name, kind in _OF_THE_METRICS.items()]
    expected += [(result.get("format", 1), int), (result.get("status", ""), str)]
    for each in result.get("interventions") or ():
        expected += [(each["step"], int), (each["action"], str), (each["message"], str)]
    if not all(isinstance(value, kind) for value, kind in expected):
        raise TypeError


def _runs_in(path: Path, depth: int) -> Iterator[RunFolder]:
    folder = RunFolder(path)
    try:
        with os.scandir(path) as entries:
            names = {entry.name: entry.is_dir() for entry in entries if not entry.name.startswith(".")}
    except PermissionError:
        yield folder  # to be listed as unreadable
        return
    except OSError:
        return
    has_job = folder.log.name in names and path.suffix != ".study"  # that of a job that tunes
    if has_job or (folder.events.name in names and names.keys() & {"lease", folder.result.name}):
        yield folder
    elif depth:
        for name in sorted((name for name, is_folder in names.items() if is_folder), key=natural_order):
            yield from _runs_in(path / name, depth - 1)
