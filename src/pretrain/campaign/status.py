"""Each run's state, and the work that is left. It asks no scheduler: job states are those of the last poll."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pretrain.campaign.mismatches import Comparison, Mismatches
from pretrain.campaign.state import BROKEN_EDIT, Entry, State
from pretrain.campaign.table import CampaignPaths, Run, Table
from pretrain.errors import counted, printable, some_of
from pretrain.report.status import RunStatus, aligned, figure_rows, status_of
from pretrain.runs.folder import RunFolder
from pretrain.settings.durations import clock_text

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

    @property
    def shown_state(self) -> str:
        return self.state + " (cut)" * bool(self.status.cut) + " (collapsed)" * bool(self.status.collapse)


def lines_of(paths: CampaignPaths, state: State) -> list[Line]:
    mismatches = Mismatches(paths, state.table, state.entries)
    lines: dict[str | None, Line] = {}
    for name, run in state.table.runs.items():
        entry, status = state.entry(name), status_of(RunFolder(state.table.run_dir(name)))
        unheard = status.interventions[entry.interventions_told :]
        incident = f"{unheard[-1]['action']}: {unheard[-1]['message']}" if unheard else entry.incident
        if entry.submission and entry.submission.waits_for not in (incident or ""):
            incident = f"the queue says: {entry.submission.waits_for}" + f"; {incident}" * bool(incident)
        comparison = mismatches.of(name, status)
        if comparison.outlook and status.state != "running":
            entry, status = _with_work_ahead(entry, status, comparison)
            incident = incident if entry.verdict else comparison.outlook
        word = _state_of(entry, status, lines[run.parent].state if run.parent else "finished")
        word = "extending" if comparison.extension and word in ("stopped", "ready") else word
        if comparison.mismatch:  # the figures are another run's
            status = status.without_figures()
            word, incident = ("mismatch", comparison.refusal) if comparison.refusal else (word, incident)
        job = entry.submission.job_id if entry.submission else entry.last_job
        lines[name] = Line(run, word, job, status, incident, comparison)
    return list(lines.values())


def _with_work_ahead(entry: Entry, status: RunStatus, comparison: Comparison) -> tuple[Entry, RunStatus]:
    """As the next poll will see it. The folder's scores are no longer the row's."""
    entry = replace(entry, verdict=None) if entry.is_settled_without_a_fault else entry
    if comparison.outdated:
        return entry, RunStatus(status.run, "starting")
    return entry, replace(status.without_figures(), state="stopped", total_steps=comparison.total_steps)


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


def status_text(state: State, lines: list[Line], now: float, driver: str | None) -> str:
    table = state.table
    counts = ", ".join(f"{count:,} {word}" for word, count in Counter(line.shown_state for line in lines).items())
    busy = sum(line.run.size for line in lines if line.state in ("starting", "running"))
    notes = [f"{counts}; {busy:,} of {table.gpu_budget:,} {table.unit}s busy", *outlook(state, lines, now)]
    if driver:
        notes.append(driver)
    if state.bad_nodes:
        notes.append(f"avoiding nodes that have failed: {some_of(state.bad_nodes, 10)}")
    if state.silence:
        notes.append(f"warning: the scheduler does not answer: {state.silence}")
    if state.broken_edit:
        notes += [f"warning: {BROKEN_EDIT}:", *state.broken_edit.splitlines()]
    troubled = [line for line in lines if line.state in ("failed", "error", "mismatch")]
    notes += _at_most([f"{line.run.name}: {line.incident}" for line in troubled])
    notes += _at_most([f"{line.run.name}: {line.status.collapse}" for line in lines if line.status.collapse])
    notes += _at_most([f"{line.run.name}: {line.status.cut}" for line in lines if line.status.cut])
    notes += _at_most([f"{line.run.name}: {line.comparison.outlook}" for line in lines if line.comparison.outlook])
    notes += _at_most([f"warning: {line.run.name}: {each}" for line in lines for each in line.comparison.warnings])
    notes += _at_most([f"{line.run.name}: {line.status.reason}" for line in lines if line.state == "unreadable"])
    headings, *figures = figure_rows([line.status for line in lines])
    rows = [("run", "owner", "job", "state", *headings, "last incident"), *map(_row, lines, figures)]
    return "\n".join(map(printable, [*aligned(rows), "", *notes]))


def _row(line: Line, figures: tuple[str, ...]) -> tuple[str, ...]:
    incident = line.incident or "-"
    incident = incident if len(incident) <= _INCIDENT_WIDTH else incident[: _INCIDENT_WIDTH - 3] + "..."
    return (line.run.name, line.run.owner or "-", line.job or "-", line.shown_state, *figures, incident)


def outlook(state: State, lines: list[Line], now: float) -> list[str]:
    """The work that is left, and the runs that will not finish in the window even with GPUs to spare."""
    table, stops_at = state.table, state.table.stops_at(state.began)
    left = {line.run.name: _seconds_left(line, now) for line in lines if line.state not in _NO_FUTURE}
    if all(seconds == 0 for seconds in left.values()):
        return []
    if (window := stops_at - max(now, table.start or 0)) <= 0:
        return [f"the campaign's time was up at {_moment(stops_at)}. To go on, set a later end in its file"]
    takes: dict[str | None, float] = {}
    warnings = []
    for name, seconds in left.items():
        takes[name] = takes.get(table.runs[name].parent, 0) + (seconds or 0)
        if seconds != 0 and (lacks := takes[name] - window) > 0:
            more = clock_text(lacks)
            warnings.append(f"warning: {name} will not finish before the campaign's end: it needs {more} more")
    ends = f"; it ends at {_moment(table.ends_at(state.began))}" if window < math.inf else ""
    return [_work_line(table, left, window) + ends, *_at_most(warnings)]


def _seconds_left(line: Line, now: float) -> float | None:
    """By the run's own speed, or else by what its row says it takes."""
    status, takes = line.status, line.run.takes
    if status.state == "finished":
        return 0
    if status.seconds_left is not None:
        return min(status.seconds_left, max(0, (status.finish_by or math.inf) - now))
    return takes and takes * (1 - (status.step or 0) / (status.total_steps or math.inf))


def _work_line(table: Table, left: Mapping[str, float | None], window: float) -> str:
    unknown, unit = sum(seconds is None for seconds in left.values()), table.unit
    hours = sum(table.runs[name].size * (seconds or 0) for name, seconds in left.items()) / 3600
    line = f"{_hours(hours)} {unit}-hours to go" + f", and {counted(unknown, 'run')} of unknown length" * bool(unknown)
    if unknown and not hours:
        line = f"{counted(unknown, 'run')} of unknown length to go"
    if window == math.inf:
        return line
    offered = table.gpu_budget * window / 3600
    return f"{line}; there is time for {_hours(offered)} {unit}-hours" + ", so not all will finish" * (hours > offered)


def _moment(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(moment))


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"


def _at_most(notes: list[str]) -> list[str]:
    return notes[:_MOST_NOTES] + [f"and {len(notes) - _MOST_NOTES:,} more"] * (len(notes) > _MOST_NOTES)
