"""Turns curves and the use of devices into the coordinates of SVG charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from pretrain.report.course import Incident
from pretrain.report.curves import Curve, Point
from pretrain.report.recorded import RecordedRun
from pretrain.report.usage import Usage, devices_over_time

_MOST_TICKS = 6
_SLICES = 400
_TIME_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}
_ABOVE_FIRST_LOSS = 1.2  # a loss that explodes must not flatten the others


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    pixels: float
    unit: str = ""
    finest: float = 0

    def place(self, value: float) -> float:
        """What lies outside is put on the edge."""
        return round(self.pixels * min(1, max(0, (value - self.low) / (self.high - self.low))), 1)

    def ticks(self) -> list[tuple[float, str]]:
        least = max(self.finest, (self.high - self.low) / _MOST_TICKS)
        power = 10 ** math.floor(math.log10(least))
        gap = next(each * power for each in (1, 2, 5, 10) if each * power >= least)
        values = [count * gap for count in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]
        return [
            (self.place(value), (f"{value / 1000:g}k" if gap >= 1000 and value else f"{value:g}") + self.unit)
            for value in values
        ]


class Mark(NamedTuple):
    x: float
    y: float
    incident: Incident


class Line(NamedTuple):
    run: RecordedRun
    kept: str
    lost: str
    marks: list[Mark]


class CurveChart(NamedTuple):
    x: Axis
    y: Axis
    lines: list[Line]


class UseChart(NamedTuple):
    x: Axis
    y: Axis
    areas: dict[str, str]
    """From the back to the front."""


def curve_chart(runs: Sequence[RecordedRun], figure: str, size: tuple[int, int], points: int) -> CurveChart | None:
    curves = {run: run.curves[figure].thinned(points) for run in runs}
    known = [values for curve in curves.values() if (values := [value for _, value in _finite(curve)])]
    if not known and not (figure == "loss" and any(run.incidents for run in runs)):
        return None
    low, high = min(map(min, known), default=0), max(map(max, known), default=1)
    if figure == "loss" and (first := max((values[0] for values in known), default=0)) > 0:
        high = min(high, _ABOVE_FIRST_LOSS * first)
    margin = 0.06 * (high - low) or 0.06 * abs(high) or 1
    x = Axis(0, max(_MOST_TICKS, *(run.total_steps for run in runs)), size[0])
    y = Axis(low - margin, high + margin, size[1])
    lines = []
    for run, curve in curves.items():
        marks = [_mark(each, run.curves[figure], x, y) for each in run.incidents if figure == "loss"]
        lines.append(Line(run, _path(curve.kept, x, y), "".join(_path(each, x, y) for each in curve.lost), marks))
    return CurveChart(x, y, lines)


def use_chart(usage: Usage, size: tuple[int, int]) -> UseChart:
    window = usage.window
    held, kept, lost = (
        devices_over_time(spans, window, _SLICES) for spans in (usage.allocated, usage.kept, usage.lost)
    )
    seconds = window[1] - window[0]
    unit = next((name for name, length in _TIME_UNITS.items() if seconds >= 3 * length), "s")
    x, y = Axis(0, seconds / _TIME_UNITS[unit], size[0], f" {unit}"), Axis(0, 1.1 * max(held), size[1], finest=1)
    heights = {"allocated": held, "lost": [sum(pair) for pair in zip(kept, lost, strict=True)], "kept": kept}
    return UseChart(x, y, {name: _area(values, size[0], y) for name, values in heights.items()})


def _finite(curve: Curve) -> list[Point]:
    return [point for points in (curve.kept, *curve.lost) for point in points if not math.isnan(point[1])]


def _mark(incident: Incident, curve: Curve, x: Axis, y: Axis) -> Mark:
    """On the nearest point. Where a step was trained twice, trouble belongs to the branch that was lost."""
    nearest = min(reversed(_finite(curve)), key=lambda point: abs(point[0] - incident.step), default=(0, y.high))
    return Mark(x.place(incident.step), y.place(nearest[1]), incident)


def _path(points: Sequence[Point], x: Axis, y: Axis) -> str:
    """Breaks at each NaN. `h0` lets a lone point show as a dot."""
    pieces = (piece for is_gap, piece in groupby(points, lambda point: math.isnan(point[1])) if not is_gap)
    return "".join(f"M{' '.join(f'{x.place(step):g},{y.place(value):g}' for step, value in each)}h0" for each in pieces)


def _area(heights: Sequence[float], width: float, y: Axis) -> str:
    steps = (f"V{y.place(height):g}H{width * (at + 1) / len(heights):g}" for at, height in enumerate(heights))
    return f"M0,0{''.join(steps)}V0Z"
