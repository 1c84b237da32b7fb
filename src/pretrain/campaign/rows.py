"""From the rows of a campaign file to its runs: one for each point of a row's grid, and for each of its parents."""

import itertools
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from pretrain.campaign.fields import ROW_KEYS, RUN_KEYS, Complain, line_of, overrides_in, read_keys
from pretrain.campaign.table import MOST_RUNS, Run
from pretrain.errors import InputError, suggest
from pretrain.settings.resolve import OUTDATES

Values = dict[str, Any]
"""Some of RUN_KEYS, as read."""
Axis = list[tuple[str, Values]]
"""For each choice: its part of a run's name, and what it sets."""
_LONGEST_NAME_BYTES = 240


class TooManyRunsError(InputError):
    pass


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

    def is_known(word: str) -> bool:
        return not unmade[word] if word in unmade else word in runs

    while True:
        waiting = []
        for row in left:
            if not all(map(is_known, row.parents)):
                waiting.append(row)
                continue
            named = [each for word in row.parents for each in (by_row[word] if word in unmade else [runs[word]])]
            parents: list[Run | None] = [*{each.name: each for each in named}.values()] if row.parents else [None]
            if (count := len(runs) + len(parents) * math.prod(map(len, row.axes))) > MOST_RUNS:
                limit = f"a campaign holds at most {MOST_RUNS:,}. Thin out the grid, or split the file."
                raise TooManyRunsError(f"{row.line}: this row makes it {count:,} runs, and {limit}")
            for parent, point in itertools.product(parents, itertools.product(*row.axes)):
                if _is_new(run := _run(row, parent, point, beneath), runs, complain):
                    runs[run.name] = run
                    by_row[row.name].append(run)
            unmade[row.name] -= 1
        if len(waiting) == len(left):
            break
        left = waiting
    for row in left:
        _explain_wait(row, left, [*unmade, *runs], complain)
    return runs


def _read_row(mapping: dict, complain: Complain) -> _Row:
    values, line = _with_overrides(read_keys(mapping, ROW_KEYS, complain)), line_of(mapping)
    grid = values.pop("grid", {})
    if not (mapping.get("name") is not None or grid):
        complain(line, "this run has no name. Add one, such as `name: first`.")
    if "from" in mapping and mapping["from"] is None:
        complain(line_of(mapping, "from"), "from is empty. Name the runs to start from, or remove it.")
    axes = [axis for key in grid if (axis := _axis(grid, key, complain))]
    return _Row(values.pop("name", "" if axes else f"line-{line}"), line, values.pop("from", []), values, axes)


def _with_overrides(values: Values, line: int | None = None) -> Values:
    return values | {"overrides": list(overrides_in(values.get("overrides", {}), line))}


def _axis(grid: dict, key: Any, complain: Complain) -> Axis:
    given, line = grid[key], line_of(grid, key)
    if not given or not isinstance(given, list | dict):
        complain(line, f"the grid needs a list of values for {key}, such as [1, 2].")
        return []
    if isinstance(given, dict):
        choices = [(str(label), value) for label, value in given.items()]
    elif any(isinstance(value, dict) for value in given):
        complain(line, f"these values of {key} need names. Write {{first: {{...}}, second: {{...}}}}.")
        return []
    else:
        prefix = "" if key == "config" else f"{str(key).rpartition('.')[2]}="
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
    if len(run.name.encode()) > _LONGEST_NAME_BYTES:
        complain(run.line, "its runs' names are too long for a folder. Name the grid's values: {short: value, ...}.")
    elif not (twin := runs.get(run.name)):
        return True
    elif twin.line == run.line:
        complain(run.line, f"its grid makes {run.name} twice. Drop a value, or name them: {{a: value, b: value}}.")
    else:
        complain(run.line, f"line {twin.line} already has a run named {run.name}. Rename one.")
    return False


def _explain_wait(row: _Row, stranded: list[_Row], names: list[str], complain: Complain) -> None:
    """A row that only waits for a faulty one has no fault of its own."""
    for word in row.parents:
        if word not in names:
            complain(row.line, f"from: there is no run named {word}.{suggest(word, filter(None, names))}")
    paths, seen = [[row.name, word] for word in row.parents], set()
    while paths:
        *_, last = path = paths.pop()
        if last == row.name:
            complain(row.line, f"these start from each other in a circle: {' -> '.join(path)}. Remove one link.")
            return
        if last not in seen:
            seen.add(last)
            paths += [[*path, word] for each in stranded if each.name == last for word in each.parents]
