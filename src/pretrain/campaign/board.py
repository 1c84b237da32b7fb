"""The table that people would otherwise keep by hand. It asks no scheduler: job states are those of the last poll."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from pretrain.campaign.forecast import late_runs, moment_text, seconds_left, window_left, work_line
from pretrain.campaign.mismatches import Comparison, Mismatches
from pretrain.campaign.places import Places
from pretrain.campaign.state import Entry, State
from pretrain.campaign.table import Run
from pretrain.errors import printable, some_of
from pretrain.report.status import RunStatus, status_of
from pretrain.report.status_table import FIGURE_HEADINGS, aligned, figures
from pretrain.runs.folder import RunFolder
from pretrain.settings.durations import clock_text

_HEADINGS = ("run", "owner", "job", "state", *FIGURE_HEADINGS, "last incident")
_INCIDENT_WIDTH = 60
_MOST_NOTES = 20
_NO_FUTURE = ("failed", "cancelled", "blocked", "mismatch")


@dataclass(frozen=True)
class Line:
    run: Run
    state: str
    job: str | None
    status: RunStatus
    incident: str | None
    comparison: Comparison


def lines_of(places: Places, state: State) -> list[Line]:
    mismatches = Mismatches(places, state.table, state.entries)
    lines: dict[str | None, Line] = {}
    for name, run in state.table.runs.items():
        entry, status = state.entry(name), status_of(RunFolder(state.table.run_dir(name)))
        unheard = status.interventions[entry.interventions_told :]
        incident = f"{unheard[-1]['action']}: {unheard[-1]['message']}" if unheard else entry.incident
        if entry.submission and entry.submission.waits_for not in (incident or ""):
            incident = f"the queue says: {entry.submission.waits_for}" + f"; {incident}" * bool(incident)
        word = _state_of(entry, status, lines[run.parent].state if run.parent else "finished")
        if (comparison := mismatches.of(name)).mismatch:  # the figures are another run's
            status = replace(status, top1=None, loss=None)
            word, incident = ("mismatch", comparison.refusal) if comparison.refusal else (word, incident)
        job = entry.submission.job_id if entry.submission else entry.last_job
        lines[name] = Line(run, word, job, status, incident, comparison)
    return list(lines.values())


def _state_of(entry: Entry, status: RunStatus, of_parent: str) -> str:
    if status.state in ("finished", "unreadable"):
        return status.state
    if submission := entry.submission:
        if submission.leaving_since is not None:
            return "stopping"
        if status.state == "running":
            return "running"
        words = {None: "submitted", "running": "starting", "held": "queued", "doubtful": "queued", "barred": "error"}
        return words.get(submission.job_state, str(submission.job_state))
    if status.state == "running":
        return "running"
    if entry.verdict:
        return "missing" if entry.verdict == "finished" else entry.verdict
    if of_parent != "finished":
        return "blocked" if of_parent in _NO_FUTURE else "waiting"
    return "stopped" if status.step else "ready"


def time_left(lines: list[Line]) -> dict[str, float | None]:
    return {line.run.name: seconds_left(line.run, line.status) for line in lines if line.state not in _NO_FUTURE}


def outlook(state: State, lines: list[Line], now: float) -> list[str]:
    """The work that is left, and the runs that will not finish in the window."""
    table, left = state.table, time_left(lines)
    if not any(seconds != 0 for seconds in left.values()):
        return []
    if not (window := window_left(table, state.began, now)):
        return [f"its time was up at {moment_text(table.stops_at(state.began))}. With a later end it goes on"]
    late = late_runs(table, left, window)
    warnings = [
        f"warning: {name} will not finish in the window: it lacks {clock_text(by)}" for name, by in late.items()
    ]
    ends = f"; it ends at {moment_text(table.ends_at(state.began))}" if window < math.inf else ""
    return [work_line(table, left, window) + ends, *_at_most(warnings)]


def board(state: State, lines: list[Line], now: float, driver: str | None) -> str:
    table = state.table
    counts = ", ".join(f"{count:,} {word}" for word, count in Counter(line.state for line in lines).items())
    busy = sum(line.run.size for line in lines if line.state in ("starting", "running"))
    notes = [f"{counts}; {busy:,} of {table.gpu_budget:,} {table.unit}s busy", *outlook(state, lines, now)]
    if driver:
        notes.append(driver)
    if state.bad_nodes:
        notes.append(f"avoiding {some_of(state.bad_nodes, 10)}")
    if state.silence:
        notes.append(f"warning: the scheduler does not answer: {state.silence}")
    if state.broken_edit:
        notes += ["warning: the file is broken, so its last good table stays:", *state.broken_edit.splitlines()]
    notes += _at_most(
        [f"{line.run.name}: {line.incident}" for line in lines if line.state in ("failed", "error", "mismatch")]
    )
    notes += _at_most([f"warning: {line.run.name}: {each}" for line in lines for each in line.comparison.warnings])
    notes += _at_most([f"{line.run.name}: {line.status.reason}" for line in lines if line.state == "unreadable"])
    return "\n".join(map(printable, [*aligned([_HEADINGS, *map(_row, lines)]), "", *notes]))


def _row(line: Line) -> tuple[str, ...]:
    incident = line.incident or "-"
    incident = incident if len(incident) <= _INCIDENT_WIDTH else incident[: _INCIDENT_WIDTH - 3] + "..."
    return (line.run.name, line.run.owner or "-", line.job or "-", line.state, *figures(line.status), incident)


def _at_most(notes: list[str]) -> list[str]:
    return notes[:_MOST_NOTES] + [f"and {len(notes) - _MOST_NOTES:,} more"] * (len(notes) > _MOST_NOTES)
