"""What is left to do, against the time that is left. It knows a run's own speed, or else what its row says it takes."""

import math
import time
from collections.abc import Mapping

from pretrain.campaign.table import Run, Table
from pretrain.errors import counted
from pretrain.report.status import RunStatus


def seconds_left(run: Run, status: RunStatus) -> float | None:
    if status.state == "finished":
        return 0
    if status.seconds_left is not None:
        return status.seconds_left
    return run.takes and run.takes * (1 - (status.step or 0) / (status.total_steps or math.inf))


def late_runs(table: Table, left: Mapping[str, float | None], window: float) -> dict[str, float]:
    """Of the runs in `left`: those that cannot finish even with GPUs to spare, and the seconds that they lack."""
    ends: dict[str | None, float] = {}
    for name, seconds in left.items():
        ends[name] = ends.get(table.runs[name].parent, 0) + (seconds or 0)
    return {name: ends[name] - window for name, seconds in left.items() if seconds != 0 and ends[name] > window}


def window_left(table: Table, began: float, now: float) -> float:
    return max(0, table.stops_at(began) - max(now, table.start or 0))


def work_line(table: Table, left: Mapping[str, float | None], window: float) -> str:
    unknown, unit = sum(seconds is None for seconds in left.values()), table.unit
    hours = sum(table.runs[name].size * (seconds or 0) for name, seconds in left.items()) / 3600
    line = f"{_hours(hours)} {unit}-hours to go" + f", and {counted(unknown, 'run')} of unknown length" * bool(unknown)
    if unknown and not hours:
        line = f"{counted(unknown, 'run')} of unknown length to go"
    if window == math.inf:
        return line
    offered = table.gpu_budget * window / 3600
    return f"{line}; the window holds {_hours(offered)} {unit}-hours" + ", so not all will finish" * (hours > offered)


def moment_text(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(moment))


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"
