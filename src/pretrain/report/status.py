"""What state runs are in, from their folders alone, and the table of `pretrain status`."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pretrain.errors import InputError, RunError, printable
from pretrain.host.paths import missing_path, natural_order
from pretrain.recovery.window import describe_cut
from pretrain.runs.folder import RunFolder
from pretrain.runs.lease import newest_lease
from pretrain.runs.scores import COLLAPSE, RANK, Monitored, describe_score, format_score, title_of
from pretrain.settings.durations import clock_text

_DEEPEST = 4  # so that a data set beside the runs is not walked to its end
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)
"""What comes of reading a record that is JSON, but not ours."""
_OF_THE_RESULT: dict[str, Any] = {
    **dict.fromkeys(("step", "total_steps", "skipped_steps", "unreadable_images", "cooldown_from", "cut_to"), int),
    **dict.fromkeys(("stopped_by", "reason", COLLAPSE), str),
    **dict.fromkeys(("top1", "finish_by"), int | float),
    "interventions": list,
}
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
    monitor: str | None = None
    """The name of `score`, which is that of the last validation."""
    higher_is_better: bool | None = None
    score: float | None = None
    best_score: float | None = None
    collapse: str | None = None
    """What the last validation said about one."""
    finish_by: float | None = None
    cooldown_from: int | None = None
    cut_to: int | None = None
    """The step at which it ends, to finish by then."""

    @property
    def cut(self) -> str:
        return describe_cut(self.cooldown_from or 0, self.cut_to, self.total_steps or 0) if self.cut_to else ""

    def without_figures(self) -> "RunStatus":
        return replace(self, loss=None, top1=None, score=None, best_score=None, collapse=None, cut_to=None)

    def describe_score(self) -> str:
        return describe_score(self.monitor, self.score) if self.monitor and self.score is not None else ""


def find_runs(path: Path) -> list[RunFolder]:
    if not os.path.exists(path):
        raise missing_path("the folder", path)
    if not (runs := list(_runs_in(path, _DEEPEST))):
        raise InputError(f"there is no run in {path}. Give a run_dir, or a folder at most {_DEEPEST} levels above one.")
    return runs


def status_of(folder: RunFolder) -> RunStatus:
    try:
        # The lease first: a run that ends in between must not pass for dead.
        lease = newest_lease(folder.lease)
        is_live = bool(lease and lease.is_live())
        result, events = folder.read_result(), folder.last_events("validation", "metrics", "attempt_start")
        latest = next(events, {})
        metrics = next((each for each in chain([latest], events) if each.get("event") != "validation"), {})
        if latest and result.get("status") == "running":
            metrics["step"] = latest["step"]  # short epochs are scored more often than they are logged
        scores = _scores_in(result) if result else {}
        _check_types(result, metrics, scores)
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
            fix = "To resume from the last checkpoint, run the same command again."
            state, known["reason"] = "died", f"its process{host} is gone or does not respond. {fix}"
    return RunStatus(str(folder.path), state, loss=metrics.get("loss"), **known, **scores)


def main_score(monitored: Monitored, scores: Collection[str]) -> Monitored:
    """Without a probe or a validation set, a run that has no labels measures only its features' rank."""
    return Monitored(RANK) if RANK in scores and monitored.name not in scores else monitored


def _scores_in(result: dict[str, Any]) -> dict[str, Any]:
    monitored = main_score(Monitored.stored_in(result), result)
    return monitored.as_record() | {"score": result.get(monitored.name), "best_score": result.get(monitored.best_key)}


def _check_types(result: dict[str, Any], metrics: dict[str, Any], scores: dict[str, Any]) -> None:
    """One folder that was edited by hand must not end the status of a thousand, nor their campaign."""
    expected = [(result.get(name), kind | None) for name, kind in _OF_THE_RESULT.items()]
    expected += [(metrics.get(name), kind | None) for name, kind in _OF_THE_METRICS.items()]
    expected += [(scores.get(name), int | float | None) for name in ("score", "best_score")]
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


def status_table(statuses: Sequence[RunStatus]) -> str:
    """A single run also gets each of its interventions in full."""
    headings, *figures = figure_rows(statuses)
    rows = [(each.run, _state(each), *own, _counts(each)) for each, own in zip(statuses, figures, strict=True)]
    lines = aligned([("run", "state", *headings, "interventions"), *rows])
    notes = [f"{each.run}: {each.reason}" for each in statuses if each.reason and each.state != "stopped"]
    notes += [f"{each.run}: {each.collapse}" for each in statuses if each.collapse]
    notes += [f"{each.run}: {each.cut}" for each in statuses if each.cut]
    if len(statuses) == 1:
        done = [each for each in statuses[0].interventions if each["message"] != statuses[0].reason]
        notes[:0] = [f"step {each['step']:,}: {each['action'].replace('_', ' ')}: {each['message']}" for each in done]
    return "\n".join(map(printable, lines + [""] * bool(notes) + notes))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def figure_rows(statuses: Sequence[RunStatus]) -> list[tuple[str, ...]]:
    """The headings, then a row for each run. Where the runs monitor different scores, each cell names its own."""
    first, *others = dict.fromkeys(each.monitor for each in statuses if each.monitor) or ["top1"]
    heading = "score" if others else title_of(first)
    rows = [
        (
            f"{each.step or 0:,}/{each.total_steps:,}" if each.total_steps else "-",
            _shown(each.loss, "{:.4g}".format),
            _shown(each.score, partial(describe_score if others else format_score, each.monitor or first)),
            _shown(each.images_per_second, "{:,.0f}".format),
            _shown(each.seconds_left, clock_text),
        )
        for each in statuses
    ]
    return [("step", "loss", heading, "images/s", "left"), *rows]


def _state(status: RunStatus) -> str:
    why = f" ({status.stopped_by.replace('_', ' ')})" if status.stopped_by else ""
    return status.state + why + ", cut" * bool(status.cut) + ", collapsed" * bool(status.collapse)


def _counts(status: RunStatus) -> str:
    counts = Counter(skipped=status.skipped_steps, unreadable=status.unreadable_images)
    counts += Counter(each["action"] for each in status.interventions)
    return ", ".join(f"{count:,} {action.replace('_', ' ')}" for action, count in counts.items()) or "-"


def _shown(value: float | None, as_text: Callable[[Any], str]) -> str:
    return "-" if value is None else as_text(value)
