"""Runs' states as plain text."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pretrain.errors import printable
from pretrain.report.status import RunStatus
from pretrain.settings.durations import clock_text

FIGURE_HEADINGS = ("step", "loss", "top-1", "images/s", "left")
_HEADINGS = ("run", "state", *FIGURE_HEADINGS, "interventions")


def status_table(statuses: Sequence[RunStatus]) -> str:
    """A single run also gets each of its interventions in full."""
    lines = aligned([_HEADINGS, *map(_row, statuses)])
    notes = [f"{each.run}: {each.reason}" for each in statuses if each.reason and each.state != "stopped"]
    if len(statuses) == 1:
        done = [each for each in statuses[0].interventions if each["message"] != statuses[0].reason]
        notes[:0] = [f"step {each['step']:,}: {each['action'].replace('_', ' ')}: {each['message']}" for each in done]
    return "\n".join(map(printable, lines + [""] * bool(notes) + notes))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def figures(status: RunStatus) -> tuple[str, ...]:
    return (
        f"{status.step or 0:,}/{status.total_steps:,}" if status.total_steps else "-",
        _shown(status.loss, "{:.4g}".format),
        _shown(status.top1, "{:.2f}%".format),
        _shown(status.images_per_second, "{:,.0f}".format),
        _shown(status.seconds_left, clock_text),
    )


def _row(status: RunStatus) -> tuple[str, ...]:
    counts = Counter(skipped=status.skipped_steps, unreadable=status.unreadable_images)
    counts += Counter(each["action"] for each in status.interventions)
    return (
        status.run,
        status.state + (f" ({status.stopped_by.replace('_', ' ')})" if status.stopped_by else ""),
        *figures(status),
        ", ".join(f"{count:,} {action.replace('_', ' ')}" for action, count in counts.items()) or "-",
    )


def _shown(value: float | None, as_text: Callable[[Any], str]) -> str:
    return "-" if value is None else as_text(value)
