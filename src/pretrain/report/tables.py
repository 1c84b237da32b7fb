"""The results table as Markdown, and as CSV."""

import io
import re

from pretrain.errors import counted, printable
from pretrain.report.columns import Cell, Column, Estimate
from pretrain.report.recipes import Shown, short_names
from pretrain.report.results import Results, cost_of, cost_text
from pretrain.runs.scores import is_percent
from pretrain.runs.spreadsheets import write_rows

# An underscore within a word is no emphasis, and settings have many.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_STARTS_A_BLOCK = re.compile(r"^(\d*)([-+#]|(?<=\d)[.)])")


def as_markdown(results: Results) -> str:
    headings = ["pre-training", *short_names(results.settings), f"{results.device}s, time"]
    table = [[*headings, *(column.heading for column in results.columns)]]
    for at, row in enumerate(results.rows):
        settings = [str(values[at]) for values in results.settings.values()]
        table.append([row.name, *settings, cost_text(row.own), *(str(each.cell(row)) for each in results.columns)])
    table = [list(map(_escaped, line)) for line in table]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in table]
    lines += ["", _escaped(results.legend)]
    if (goodput := results.usage.goodput) is not None:
        lines.append(f"{counted(len(results.runs), 'run')} held {results.device_time}, at a goodput of {goodput:.1%}.")
    notes = ["- " + _STARTS_A_BLOCK.sub(r"\1\\\2", _escaped(note).lstrip()) for note in results.notes]
    return "\n".join(lines + [""] * bool(notes) + notes) + "\n"


def as_csv(results: Results) -> str:
    text = io.StringIO()
    lines = figure_table(results)
    write_rows(text, ([printable(each) if isinstance(each, str) else each for each in line] for line in lines))
    return text.getvalue()


def figure_table(results: Results) -> list[list[Shown]]:
    """The headings, then the rows. Each figure has a column of its own, so that it is a number."""
    figures = [name for column in results.columns for name in _figures(column, Cell())]
    table: list[list[Shown]] = [["pre-training", *results.settings, f"{results.device}s", "hours", *figures]]
    for at, row in enumerate(results.rows):
        line: list[Shown] = [row.name, *(values[at] for values in results.settings.values())]
        line += [cost[0], round(cost[1] / 3600, 4)] if (cost := cost_of(row.own)) else ["", ""]
        table.append(line + [value for each in results.columns for value in _figures(each, each.cell(row)).values()])
    return table


def _figures(column: Column, cell: Cell) -> dict[str, Shown]:
    """By their headings, which scripts rely on."""
    (last, last_sd), (best, best_sd) = (_numbers(column.score, each) for each in (cell.last, cell.best))
    figures = {"last": last, "last sd": last_sd, "best": best, "best sd": best_sd, "n": cell.count}
    figures["missing"] = cell.missing
    if column.test:
        figures = {"top-1" if column.score == "top1" else "mean": last, "sd": last_sd, "n": cell.count}
    name = ": ".join([column.group.heading, *column.details])
    return {f"{name}: {figure}": value for figure, value in figures.items()}


def _numbers(score: str, estimate: Estimate | None) -> list[Shown]:
    style = ".4f" if is_percent(score) else ".7g"
    return ["" if each is None else float(format(each, style)) for each in (estimate or (None, None))[:2]]


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
