"""The results table as Markdown, and as CSV."""

import io
import re

from pretrain.errors import counted, printable
from pretrain.report.cells import Cell, Estimate
from pretrain.report.recipes import Shown, short_names
from pretrain.report.results import Results, cost_of, cost_text
from pretrain.spreadsheets import write_rows

LEGEND = "Top-1 in percent, as last (best). Over seeds: mean ± standard deviation."
# An underscore within a word is no emphasis, and settings have many.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_STARTS_A_BLOCK = re.compile(r"^(\d*)([-+#]|(?<=\d)[.)])")
_FIGURES = ("last", "last sd", "best", "best sd", "n", "missing")


def as_markdown(results: Results) -> str:
    headings = ["pre-training", *short_names(results.settings), f"{results.device}s, time", "own top-1"]
    headings += [column.heading for column in results.columns]
    table = [[*headings, *(column.heading for column in results.tested)]]
    for at, row in enumerate(results.rows):
        settings = [values[at] for values in results.settings.values()]
        cells = [row.own, *(column.cell(row) for column in results.columns)]
        tested = [column.text(row) for column in results.tested]
        table.append([row.name, *map(str, settings), cost_text(row.own.runs), *map(str, cells), *tested])
    table = [list(map(_escaped, line)) for line in table]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in table]
    lines += ["", LEGEND]
    if (goodput := results.usage.goodput) is not None:
        lines.append(f"{counted(len(results.runs), 'run')} held {results.device_time}, at a goodput of {goodput:.1%}.")
    notes = ["- " + _STARTS_A_BLOCK.sub(r"\1\\\2", _escaped(note).lstrip()) for note in results.notes]
    return "\n".join(lines + [""] * bool(notes) + notes) + "\n"


def as_csv(results: Results) -> str:
    """Each figure has a column of its own, so that it is a number."""
    sets = ["own", *(column.heading for column in results.columns)]
    figures = [f"{name}: {figure}" for name in sets for figure in _FIGURES]
    figures += [f"{column.heading}: {figure}" for column in results.tested for figure in ("top-1", "sd", "n")]
    table: list[list[Shown]] = [["pre-training", *results.settings, f"{results.device}s", "hours", *figures]]
    for at, row in enumerate(results.rows):
        line: list[Shown] = [row.name, *(values[at] for values in results.settings.values())]
        line += [cost[0], round(cost[1] / 3600, 4)] if (cost := cost_of(row.own.runs)) else ["", ""]
        for cell in (row.own, *(column.cell(row) for column in results.columns)):
            line += _figures(cell)
        for scores in (column.scores(row) for column in results.tested):
            line += [*_numbers(Estimate.of(scores) if scores else None), len(scores)]
        table.append(line)
    text = io.StringIO()
    write_rows(text, ([printable(each) if isinstance(each, str) else each for each in line] for line in table))
    return text.getvalue()


def _figures(cell: Cell) -> list[Shown]:
    return [*_numbers(cell.last), *_numbers(cell.best), len(cell.scores), cell.missing]


def _numbers(estimate: Estimate | None) -> list[Shown]:
    return ["" if number is None else round(number, 4) for number in estimate or (None, None)]


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
