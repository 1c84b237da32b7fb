"""The columns of the results table: one for each score of each group of runs that can be compared."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, NamedTuple

from pretrain.host.paths import natural_order
from pretrain.report.attempts import EARLIER
from pretrain.report.groups import OWN, Group, Row
from pretrain.report.recipes import Recipe, definition_of, differences, frozen, labels_of, short_names
from pretrain.report.recorded import RecordedRun
from pretrain.runs.evaluations import Evaluation
from pretrain.runs.scores import BALANCED, is_knn, is_over_classes, is_percent, is_routine, score_names, title_of

_NOTABLE_POINTS = 2
Titles = dict[tuple[str, Hashable], str]


class Estimate(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation; None for a single run."""
    style: str

    @classmethod
    def of(cls, score: str, values: list[float]) -> "Estimate | None":
        if not values:
            return None
        style = ".2f" if is_percent(score) or (is_over_classes(score) and max(values) > 1) else ".5g"
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, style)

    def __str__(self) -> str:
        return " ± ".join(format(each, self.style) for each in (self.mean, self.deviation) if each is not None)


@dataclass
class Cell:
    """Runs that differ only by chance."""

    runs: Sequence[RecordedRun] = ()
    count: int = 0
    """Of those that have a part in the mean."""
    last: Estimate | None = None
    best: Estimate | None = None
    """Only if they all monitor this score."""
    missing: str = ""
    """Why the others have no part."""

    @property
    def remarks(self) -> str:
        return ", ".join(filter(None, (f"n={self.count}" if self.count and len(self.runs) > 1 else "", self.missing)))

    def __str__(self) -> str:
        scores = f"{self.last or ''}" + f" ({self.best})" * bool(self.best)
        return ", ".join(filter(None, (scores, self.remarks)))


@dataclass
class Column:
    group: Group
    score: str
    title: str
    """The score's, with what sets it apart from others of its name."""
    test: str = ""
    """Empty for the runs' own validation."""
    cells: dict[Row, Cell] = field(default_factory=dict)

    @property
    def details(self) -> list[str]:
        return list(filter(None, (self.test, "" if self.title == title_of("top1") else self.title)))

    @property
    def heading(self) -> str:
        return f"{OWN} {self.title}" if self.is_own else ": ".join([self.group.heading, *self.details])

    @property
    def is_own(self) -> bool:
        return self.group.is_own and not self.test

    @property
    def runs(self) -> list[RecordedRun]:
        return [run for cell in self.cells.values() for run in cell.runs]

    @property
    def higher_is_better(self) -> bool | None:
        """Known only from runs that monitor it."""
        directions = {run.monitored.higher_is_better for run in self.runs if run.monitored.name == self.score}
        return directions.pop() if len(directions) == 1 else None

    @property
    def leading_mean(self) -> float | None:
        """Where there is a contest. Pre-trainings score on data of their own, so they have one only in k-NN."""
        means = [cell.last.mean for cell in self.cells.values() if cell.last]
        if len(means) < 2 or (self.is_own and not is_knn(self.score)) or self.test or self.higher_is_better is None:
            return None
        return max(means) if self.higher_is_better else min(means)

    def cell(self, row: Row) -> Cell:
        return self.cells.get(row) or Cell()


def columns_of(groups: Sequence[Group], asked: Sequence[str] = ()) -> list[Column]:
    """Those of validation, then those of the scores that `pretrain test` kept."""
    makers = (_validation_columns, _test_columns)
    return [column for make in makers for group in groups for column in make(group, _titles(group, asked))]


def baselines_of(group: Group) -> Iterator[str]:
    for run in (run for runs in group.runs.values() for run in runs):
        if run.majority is not None and _flatters(run.scores):
            name = run.name if group.is_own else group.name
            yield f"{name}: the classes are imbalanced. Always answering the largest scores top-1 {run.majority:.2f}."


def _flatters(scores: Mapping[str, Any]) -> bool:
    """Whether top-1 alone would mislead. With classes of equal size the two are the same."""
    top1, balanced = scores.get("top1"), scores.get(BALANCED)
    return top1 is not None and balanced is not None and abs(top1 - balanced) >= _NOTABLE_POINTS


def _kind(run: RecordedRun, score: str) -> tuple[str, Hashable]:
    """Only scores of one kind share a column."""
    return score, frozen(definition_of(score, run.settings))


def _titles(group: Group, asked: Sequence[str]) -> Titles:
    """For each kind of score that one of its runs monitors, or was asked for."""
    definitions: dict[str, dict[Hashable, Recipe]] = defaultdict(dict)
    for run in (run for runs in group.runs.values() for run in runs):
        shown = [run.monitored.name, *asked, *[BALANCED] * any(map(_flatters, run.all_scores))]
        for score in (*run.scores, *(name for each in run.all_scores for name in score_names(each))):
            if score in shown or not is_routine(score):
                definitions[score][_kind(run, score)[1]] = definition_of(score, run.settings)
    return {
        (score, key): title_of(score) + f" ({label})" * bool(label)
        for score, each in definitions.items()
        for key, label in zip(each, labels_of(list(each.values())), strict=True)
    }


def _validation_columns(group: Group, titles: Titles) -> list[Column]:
    columns = []
    for (score, key), title in titles.items():
        column = Column(group, score, title)
        for row, runs in group.runs.items():
            if alike := [run for run in runs if score in run.scores and _kind(run, score) == (score, key)]:
                column.cells[row] = _cell(score, alike)
        columns += [column] * bool(column.cells)
    columns.sort(key=lambda column: is_knn(column.score))  # next to the fine-tunes
    columns = columns or [Column(group, "top1", title_of("top1"))]
    for row, runs in group.runs.items():
        if runs and not runs[0].scores:  # it is unreadable, or has not begun
            columns[0].cells[row] = _cell(columns[0].score, runs)
    return columns


def _cell(score: str, runs: list[RecordedRun]) -> Cell:
    scored = [run for run in runs if not math.isnan(run.scores.get(score, math.nan))]
    bests = [run.best for run in scored if run.monitored.name == score and not math.isnan(run.best)]
    last, best = Estimate.of(score, [run.scores[score] for run in scored]), Estimate.of(score, bests)
    states = Counter(_why_no_score(run, score, len(runs) == 1) for run in runs if run not in scored)
    missing = ", ".join(f"{count} {state}" if len(runs) > 1 else state for state, count in states.items())
    return Cell(runs, len(scored), last, best if len(bests) == len(scored) else None, missing)


def _why_no_score(run: RecordedRun, score: str, is_alone: bool) -> str:
    if run.state == "finished":
        points = run.curves[f"validation {score}"].kept
        return "not finite" if points and math.isnan(points[-1][1]) else "not validated"
    return f"{run.state} at {100 * run.step // run.total_steps}%" if is_alone and run.total_steps else run.state


def _test_columns(group: Group, titles: Titles) -> list[Column]:
    """Scores share a column only if their data, their kind of checkpoint and their settings are the same too."""
    found: dict[tuple[Hashable, str, tuple[str, Hashable]], dict[RecordedRun, float]] = defaultdict(dict)
    sets: dict[Hashable, Evaluation] = {}
    for run in (run for runs in group.runs.values() for run in runs):
        for test in sorted(run.evaluations, key=lambda each: each.time):
            sets[data := frozen([test.data, test.fingerprint])] = test
            for variant, score, value in _scores_of(run, test):
                if (kind := _kind(run, score)) in titles:
                    found[data, variant, kind][run] = value
    names, columns = dict(zip(sets, _names_of(list(sets.values())), strict=True)), []
    for (data, variant, kind), values in found.items():
        column = Column(group, kind[0], titles[kind], f"test on {names[data]}" + f" ({variant})" * bool(variant))
        for row, runs in group.runs.items():
            if tested := [values[run] for run in runs if run in values]:
                missing = f"{len(runs) - len(tested)} not tested" * (len(runs) > len(tested))
                column.cells[row] = Cell(runs, len(tested), Estimate.of(column.score, tested), None, missing)
        columns.append(column)
    return sorted(columns, key=lambda column: natural_order(column.test))


def _scores_of(run: RecordedRun, test: Evaluation) -> Iterator[tuple[str, str, float]]:
    """Each name and value, after all that sets it apart from that of the finished run on the whole set."""
    which = f"step {test.step:,}"
    if run.state == "finished" and test.checkpoint == "best" and test.step == run.best_step:
        which = run.monitored.best_label
    elif run.state == "finished" and test.step == run.step:
        which = ""
    then = {key: old for key, (old, _) in differences([run.recipe_at(test.step), run.recipe]).items() if key != EARLIER}
    settings = then | _shown(test.settings)
    rest = [f"{name} {value}" for name, value in zip(short_names(settings), settings.values(), strict=True)]
    rest += [f"first {test.limited_to:,} images"] if test.limited_to else []
    rest += [f"without {lost:,.0f} unreadable"] if (lost := test.scores.get("val_unreadable")) else []
    for name in score_names(test.scores):
        if (value := test.scores[name]) is not None and math.isfinite(value):
            is_average = test.ema or name.startswith("ema_")
            yield ", ".join(filter(None, (which, "EMA" * is_average, *rest))), name.removeprefix("ema_"), value


def _shown(settings: Recipe) -> dict[str, Any]:
    return {key: values[0] for key, values in differences([settings, {key: {} for key in settings}]).items()}


def _names_of(tests: list[Evaluation]) -> list[str]:
    """The end of each path, as much of it as tells them apart. Else, what differs."""
    sources = [each.data if isinstance(each.data, dict) else {"table": each.data} for each in tests]
    parts = [tuple(str(each.get("class_path") or each.get("table")).split("/")) for each in sources]
    count = next(at for at in range(2, 999) if len({each[-at:] for each in parts}) == len(set(parts)))
    names = ["/".join(each[-count:]).removeprefix("pretrain.formulas.") for each in parts]
    for at, name in enumerate(plain := list(names)):
        alike = [each for each, its_name in zip(tests, plain, strict=True) if its_name == name]
        shown = differences([{"data.test": each.data, "data.test_fingerprint": each.fingerprint} for each in alike])
        for key, values in shown.items():
            names[at] += f", {key[len('data.test.') :]} {values[alike.index(tests[at])]}"
    return names
