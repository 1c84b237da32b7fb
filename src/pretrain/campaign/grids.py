"""From the rows of a campaign file to its runs: one for each point of a row's grid, and for each of its parents."""

import itertools
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePath
from typing import Any

from pretrain.campaign.fields import ROW_KEYS, RUN_KEYS, Complain, line_of, overrides_in, read_keys
from pretrain.campaign.table import Run
from pretrain.errors import InputError, suggest
from pretrain.settings.limits import MOST_PROBLEMS
from pretrain.settings.resolve import OUTDATES

MOST_RUNS = 10_000
MOST_AXES = 50
"""Keys of one grid."""
MOST_ARGUMENT_CHARACTERS = 20_000_000
"""Of all runs' configs and overrides together, since the campaign's state holds them."""
LONGEST_RUN_NAME_BYTES = 240
MOST_GENERATIONS = LONGEST_RUN_NAME_BYTES // 2
"""Rows in a chain of `from`. Each adds a + and a letter to the name."""
Values = dict[str, Any]
"""Some of RUN_KEYS, as read."""
Axis = list[tuple[str, Values]]
"""For each choice: its part of a run's name, and what it sets."""
_MOST_SUGGESTED = 200  # a grid's names are so alike that comparing with them all would take minutes


class TooLargeError(InputError):
    """The message begins with the line."""


@dataclass
class _Row:
    name: str
    line: int
    parents: list[str]
    values: Values
    axes: list[Axis]


def runs_of(rows: list[dict], defaults: dict, site_gpus: int, complain: Complain) -> dict[str, Run]:
    beneath = [{"gpus": site_gpus}, _with_overrides(read_keys(defaults, RUN_KEYS, complain))]
    left = [_read_row(row, complain) for row in rows]
    unmade = Counter(row.name for row in left)
    runs: dict[str, Run] = {}
    by_row: dict[str, list[Run]] = defaultdict(list)
    count = characters = 0  # of faulty runs too, since they take as long to make

    def is_known(word: str) -> bool:
        return not unmade[word] if word in unmade else word in runs

    for generation in itertools.count():
        waiting = []
        for row in left:
            if not all(map(is_known, row.parents)):
                waiting.append(row)
                continue
            named = [each for word in row.parents for each in (by_row[word] if word in unmade else [runs[word]])]
            parents: list[Run | None] = [*{each.name: each for each in named}.values()] if row.parents else [None]
            count += len(parents) * math.prod(map(len, row.axes))
            _refuse_past(MOST_RUNS, count, "runs", row)
            _refuse_past(MOST_GENERATIONS, generation, "rows in a chain of `from`", row)
            for parent, point in itertools.product(parents, itertools.product(*row.axes)):
                run = _run(row, parent, point, beneath)
                characters += sum(map(len, run.configs)) + sum(len(each.flag) for each in run.overrides)
                _refuse_past(MOST_ARGUMENT_CHARACTERS, characters, "characters of configs and overrides", row)
                if _is_new(run, runs, complain):
                    runs[run.name] = run
                    by_row[row.name].append(run)
            unmade[row.name] -= 1
        if len(waiting) == len(left):
            break
        left = waiting
    _explain_waits(left, {*unmade, *runs} - {""}, complain)
    return runs


def _refuse_past(limit: int, count: int, what: str, row: _Row) -> None:
    if count > limit:
        fix = "Thin it out, or split the file."
        raise TooLargeError(f"{row.line}: this row makes it {count:,} {what}, and the limit is {limit:,}. {fix}")


def _read_row(mapping: dict, complain: Complain) -> _Row:
    values, line = _with_overrides(read_keys(mapping, ROW_KEYS, complain)), line_of(mapping)
    grid = values.pop("grid", {})
    if not (mapping.get("name") is not None or grid):
        complain(line, "this run has no name. Add one, such as `name: first`.")
    if "from" in mapping and mapping["from"] is None:
        complain(line_of(mapping, "from"), "from is empty. Name the runs to start from, or remove it.")
    if len(grid) > MOST_AXES:
        raise TooLargeError(f"{line}: this grid has {len(grid):,} keys, and the limit is {MOST_AXES}. Use overrides.")
    axes = [axis for key in grid if (axis := _axis(grid, key, complain))]
    parents = list(dict.fromkeys(values.pop("from", [])))
    return _Row(values.pop("name", "" if axes else f"line-{line}"), line, parents, values, axes)


def _with_overrides(values: Values, line: int = 0) -> Values:
    return values | {"overrides": overrides_in(values.get("overrides", {}), line)}


def _axis(grid: dict, key: str, complain: Complain) -> Axis:
    given, line = grid[key], line_of(grid, key)
    if not given or not isinstance(given, list | dict):
        complain(line, f"the grid needs a list of values for {key}, such as [1, 2].")
        return []
    if isinstance(given, dict):
        choices = list(given.items())
    elif any(isinstance(value, dict) for value in given):
        complain(line, f"these values of {key} need names. Write {{first: {{...}}, second: {{...}}}}.")
        return []
    else:
        prefix = "" if key == "config" else f"{key.rpartition('.')[2]}="
        choices = [(prefix + _label(value), value) for value in given]

    def values_of(value: Any) -> Values:
        setting = {key: value} if key in RUN_KEYS else {"overrides": {key: value}}
        return _with_overrides(read_keys(setting, RUN_KEYS, lambda _, problem: complain(line, problem)), line)

    return [(re.sub(r"[^\w.=-]+", "_", label).strip("._-") or "_", values_of(value)) for label, value in choices]


def _label(value: Any) -> str:
    if isinstance(value, list):
        return "_".join(map(_label, value))
    if isinstance(value, str):
        return PurePath(value).name.removesuffix(".yaml")
    return "null" if value is None else str(value).lower()


def _run(row: _Row, parent: Run | None, point: tuple[tuple[str, Values], ...], beneath: list[Values]) -> Run:
    name = "-".join(filter(None, [row.name, *(label for label, _ in point)]))
    run = Run(f"{parent.name}+{name}" if parent else name, row.line, parent=parent.name if parent else None)
    inherited = {"priority": parent.priority, "owner": parent.owner} if parent else {}
    merged: Values = {"configs": [], "overrides": []}
    for values in (*beneath, inherited, row.values, *(values for _, values in point)):
        later = values.get("overrides", [])
        outdated = {OUTDATES.get(each.key) for each in later}  # as between configs
        merged |= {key: value for key, value in values.items() if key not in ("config", "overrides")}
        merged["configs"] = merged["configs"] + values.get("config", [])
        merged["overrides"] = [each for each in merged["overrides"] if each.key not in outdated] + later
    return replace(run, **merged)


def _is_new(run: Run, runs: dict[str, Run], complain: Complain) -> bool:
    if len(run.name.encode()) > LONGEST_RUN_NAME_BYTES:
        complain(run.line, "its runs' names are too long for a folder. Name the grid's values: {short: value, ...}.")
    elif not (twin := runs.get(run.name)):
        return True
    elif twin.line == run.line:
        complain(run.line, f"its grid makes {run.name} twice. Drop a value, or name them: {{a: value, b: value}}.")
    else:
        complain(run.line, f"line {twin.line} already has a run named {run.name}. Rename one.")
    return False


def _explain_waits(stranded: list[_Row], names: set[str], complain: Complain) -> None:
    """A row that only waits for a faulty one has no fault of its own."""
    shortest = sorted(names, key=lambda name: (len(name), name))[:_MOST_SUGGESTED]
    missing = ((row, word) for row in stranded for word in row.parents if word not in names)
    for row, word in itertools.islice(missing, MOST_PROBLEMS):
        complain(row.line, f"from: there is no run named {word}.{suggest(word, shortest)}")
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for row in stranded:
        sorter.add(row.name, *row.parents)
    try:
        sorter.prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        line = next(row.line for row in stranded if row.name == circle[0])
        complain(line, f"these start from each other in a circle: {' -> '.join(circle):.300}. Remove one link.")
