"""The report as one HTML page that needs no other file."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from pretrain.errors import printable
from pretrain.report.attempts import MOST_POINTS, Curve, Incident, Point
from pretrain.report.classes import cards_of
from pretrain.report.goodput import Usage, device_seconds, devices_over_time
from pretrain.report.recipes import short_names
from pretrain.report.recorded import RecordedRun
from pretrain.report.results import Results, cost_text
from pretrain.runs.scores import is_percent
from pretrain.settings.durations import moment_text

_MOST_TICKS = 6
_SLICES = 400
_TIME_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}
_ABOVE_FIRST_LOSS = 1.2  # a loss that explodes must not flatten the others
_LOSS_CHART, _SCORE_CHART, _TIMELINE = (340, 170), (340, 100), (1120, 110)
_POINTS_ON_A_PAGE, _FEWEST_POINTS = 60_000, 30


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


def as_page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pretrain.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cost": cost_text, "clock": moment_text, "count": "{:,}".format, "share": _share}
    usage = results.usage
    incidents = [(run, incident) for run in results.runs for incident in run.incidents]
    cards, card_notes = cards_of(results.runs)
    return environment.get_template("page.html").render(
        cards=cards,
        card_notes=card_notes,
        results=results,
        setting_names=short_names(results.settings),
        states=Counter(run.outcome for run in results.runs),
        row_numbers=_row_numbers(results),
        panels=_panels(results),
        timeline=use_chart(usage, _TIMELINE) if usage.allocated else None,
        strip=Axis(*usage.window, 1000) if usage.allocated else None,
        lost=device_seconds(usage.lost) / device_seconds(usage.allocated) if usage.allocated else None,
        incidents=sorted(incidents, key=lambda pair: pair[1].time),
    )


def _row_numbers(results: Results) -> dict[RecordedRun, int]:
    """A pre-training and its fine-tunes share a colour."""
    members = ([*row.own, *(each.run for each in row.fine_tunes)] for row in results.rows)
    return {run: number for number, runs in enumerate(members) for run in runs}


def _panels(results: Results) -> list[tuple[str, dict[str, CurveChart | None]]]:
    """For each group, its training loss and a chart for each of its columns."""
    given, panels = {run for run in results.runs if run.curves}, []
    points = min(MOST_POINTS, max(_FEWEST_POINTS, _POINTS_ON_A_PAGE // len(results.runs)))
    for group, columns in groupby((each for each in results.columns if not each.test), lambda each: each.group):
        if runs := [run for each in group.runs.values() for run in each if run in given]:
            charts = {"training loss": curve_chart(runs, "loss", _LOSS_CHART, points)}
            for column in columns:
                label = f"validation {column.title}" + ", %" * is_percent(column.score)
                scored = [run for run in column.runs if run in given]
                charts[label] = curve_chart(scored, f"validation {column.score}", _SCORE_CHART, points)
            panels.append(("Pre-training" if group.is_own else group.heading, charts))
    return panels


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
