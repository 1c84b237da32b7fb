"""The scores that `pretrain test` kept with the runs, as further columns of the results table."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pretrain.paths import natural_order
from pretrain.report.cells import Estimate
from pretrain.report.columns import Column
from pretrain.report.recipes import Recipe, differences, frozen, short_names
from pretrain.report.recorded import RecordedRun
from pretrain.report.rows import Row
from pretrain.report.saves import EARLIER
from pretrain.runs.evaluations import Evaluation


@dataclass
class TestedColumn:
    trained_on: str
    """The heading of the column whose runs were tested."""
    test: str
    runs: dict[Row, list[RecordedRun]]
    top1: dict[RecordedRun, float]

    @property
    def heading(self) -> str:
        return f"{self.trained_on}: {self.test}"

    def scores(self, row: Row) -> list[float]:
        return [self.top1[run] for run in self.runs.get(row, ()) if run in self.top1]

    def text(self, row: Row) -> str:
        if not (scores := self.scores(row)):
            return ""
        untested = len(self.runs[row]) - len(scores)
        count = f", n={len(scores)}" * (len(self.runs[row]) > 1)
        return f"{Estimate.of(scores)}{count}" + f", {untested} not tested" * bool(untested)


def tested_columns(rows: Sequence[Row], columns: Sequence[Column]) -> list[TestedColumn]:
    groups = [("own", {row: row.own.runs for row in rows})]
    groups += [(each.heading, {row: each.cell(row).runs for row in each.members}) for each in columns]
    return [column for heading, runs in groups for column in _columns_of(heading, runs)]


def _columns_of(heading: str, runs: dict[Row, list[RecordedRun]]) -> list[TestedColumn]:
    """Scores share a column only if their data, their kind of checkpoint and their settings are the same."""
    top1: dict[tuple[Hashable, str], dict[RecordedRun, float]] = defaultdict(dict)
    sets: dict[Hashable, Evaluation] = {}
    for run in (run for each in runs.values() for run in each):
        for test in sorted(run.evaluations, key=lambda each: each.time):
            sets[data := frozen([test.data, test.fingerprint])] = test
            for variant, score in _variants(run, test):
                top1[data, variant][run] = score
    names = dict(zip(sets, _names_of(list(sets.values())), strict=True))
    columns = [
        TestedColumn(heading, f"test on {names[data]}" + f" ({variant})" * bool(variant), runs, scores)
        for (data, variant), scores in top1.items()
    ]
    return sorted(columns, key=lambda column: natural_order(column.test))


def _variants(run: RecordedRun, test: Evaluation) -> Iterator[tuple[str, float]]:
    """Each top-1, with all that sets it apart from that of the finished run on the whole set."""
    which = f"step {test.step:,}"
    if run.state == "finished" and test.checkpoint == "best" and test.step == run.best_step:
        which = "best"
    elif run.state == "finished" and test.step == run.step:
        which = ""
    then = {key: old for key, (old, _) in differences([run.recipe_at(test.step), run.recipe]).items() if key != EARLIER}
    settings = then | _shown(test.settings)
    rest = [f"{name} {value}" for name, value in zip(short_names(settings), settings.values(), strict=True)]
    rest += [f"first {test.limited_to:,} images"] if test.limited_to else []
    rest += [f"without {lost:,.0f} unreadable"] if (lost := test.scores.get("val_unreadable")) else []
    for name, is_average in (("top1", test.ema), ("ema_top1", True)):
        if (score := test.scores.get(name)) is not None:
            yield ", ".join(filter(None, (which, "EMA" * is_average, *rest))), score


def _shown(settings: Recipe) -> dict[str, Any]:
    return {key: values[0] for key, values in differences([settings, {key: {} for key in settings}]).items()}


def _names_of(tests: list[Evaluation]) -> list[str]:
    """The end of each path, as much of it as tells them apart. Else, what differs."""
    parts = [
        str(each.data.get("class_path") or each.data.get("table") if isinstance(each.data, dict) else each.data).split(
            "/"
        )
        for each in tests
    ]
    count = next(
        at for at in range(2, 999) if len({tuple(each[-at:]) for each in parts}) == len(set(map(tuple, parts)))
    )
    names = ["/".join(each[-count:]).removeprefix("pretrain.formulas.") for each in parts]
    for at, name in enumerate(plain := list(names)):
        alike = [each for each, its_name in zip(tests, plain, strict=True) if its_name == name]
        shown = differences([{"data.test": each.data, "data.test_fingerprint": each.fingerprint} for each in alike])
        for key, values in shown.items():
            names[at] += f", {key[len('data.test.') :]} {values[alike.index(tests[at])]}"
    return names
