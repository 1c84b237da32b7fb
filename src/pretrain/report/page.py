"""The report as one HTML page that needs no other file."""

import time
from collections import Counter
from typing import Any

import jinja2
from markupsafe import Markup

from pretrain.errors import printable
from pretrain.report.charts import Axis, curve_chart, use_chart
from pretrain.report.curves import MOST_POINTS
from pretrain.report.recipes import short_names
from pretrain.report.recorded import RecordedRun
from pretrain.report.results import Results, cost_text
from pretrain.report.tables import LEGEND
from pretrain.report.usage import device_seconds

_CURVES = {"loss": ("training loss", (340, 170)), "top1": ("validation top-1, %", (340, 100))}
_TIMELINE = (1120, 110)
_POINTS_ON_A_PAGE, _FEWEST_POINTS = 60_000, 30


def as_page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pretrain.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cost": cost_text, "clock": _clock, "count": "{:,}".format, "share": _share}
    usage = results.usage
    incidents = [(run, incident) for run in results.runs for incident in run.incidents]
    return environment.get_template("page.html").render(
        results=results,
        legend=LEGEND,
        setting_names=short_names(results.settings),
        states=Counter(run.state for run in results.runs),
        row_numbers=_row_numbers(results),
        leaders=_leaders(results),
        panels=_panels(results),
        timeline=use_chart(usage, _TIMELINE) if usage.allocated else None,
        strip=Axis(*usage.window, 1000) if usage.allocated else None,
        lost=device_seconds(usage.lost) / device_seconds(usage.allocated) if usage.allocated else None,
        incidents=sorted(incidents, key=lambda pair: pair[1].time),
    )


def _row_numbers(results: Results) -> dict[RecordedRun, int]:
    """A pre-training and its fine-tunes share a colour."""
    members = ([*row.own.runs, *(each.run for each in row.fine_tunes)] for row in results.rows)
    return {run: number for number, runs in enumerate(members) for run in runs}


def _leaders(results: Results) -> list[float | None]:
    """The highest mean of each column that has a contest."""
    means = [[last.mean for row in each.members if (last := each.cell(row).last)] for each in results.columns]
    return [max(each) if len(each) > 1 else None for each in means]


def _panels(results: Results) -> list[tuple[str, dict[str, Any]]]:
    given = set(results.runs)
    groups = [("Pre-training", [run for row in results.rows for run in row.own.runs if run in given and run.curves])]
    groups += [(each.heading, [run for row in each.members for run in each.cell(row).runs]) for each in results.columns]
    points = min(MOST_POINTS, max(_FEWEST_POINTS, _POINTS_ON_A_PAGE // len(given)))
    return [
        (heading, {label: curve_chart(runs, figure, size, points) for figure, (label, size) in _CURVES.items()})
        for heading, runs in groups
        if runs
    ]


def _clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
