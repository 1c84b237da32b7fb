"""The rows of the results table: each pre-training with its seeds, and the fine-tunes that began with it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pretrain.errors import some_of
from pretrain.paths import natural_order
from pretrain.report.cells import Cell
from pretrain.report.lineage import Lineage, Origin
from pretrain.report.recipes import Recipe, frozen, name_of_set
from pretrain.report.recorded import RecordedRun
from pretrain.settings.schema import ARCHITECTURE

_FROM_SCRATCH = "from scratch"


class FineTune(NamedTuple):
    run: RecordedRun
    set_name: str
    recipe: Recipe
    """With those of the fine-tunes that came before it."""
    seeds: Hashable
    """Its own, and those of all that came before it."""


@dataclass(eq=False)
class Row:
    name: str
    recipe: Recipe
    """Only the architecture, where the pre-training is not known."""
    own: Cell = field(default_factory=Cell)
    fine_tunes: list[FineTune] = field(default_factory=list)


def rows_of(runs: Sequence[RecordedRun], lineage: Lineage) -> list[Row]:
    stages = {run: found for run in runs if (found := lineage.stages_of(run))}
    parents = {source: None for each in stages.values() if isinstance(source := each[0][0].source, RecordedRun)}
    # A run on a fine-tuning set is the baseline of that column, unless pre-trainings use that set too.
    baseline_sets = set(map(_training_set, stages)) - set(map(_training_set, parents))
    fresh = [run for run in dict.fromkeys([*runs, *parents]) if run.recipe and not run.settings.get("model.init_from")]
    stages |= {run: [(Origin(_FROM_SCRATCH), run)] for run in fresh if _training_set(run) in baseline_sets}
    row_of = _pre_trainings([run for run in fresh if run not in stages])

    rows: dict[Hashable, Row] = {(row, "", frozen(row.recipe)): row for row in row_of.values()}
    for run, chain in stages.items():
        (source, checkpoint, known, _), first = chain[0]
        recipe = known or {key: first.recipe[key] for key in ARCHITECTURE}
        name = row_of[source].name if isinstance(source, RecordedRun) else source
        key = (row_of[source] if isinstance(source, RecordedRun) else source, checkpoint, frozen(recipe))
        row = rows.setdefault(key, Row(f"{name} ({checkpoint})" if checkpoint else name, recipe))
        row.fine_tunes.append(_fine_tune(run, chain))
    ordered = sorted(rows.values(), key=lambda row: (row.name == _FROM_SCRATCH, natural_order(row.name)))
    return ordered + [Row(run.name, {}, Cell([run])) for run in runs if not run.recipe]


def _pre_trainings(runs: list[RecordedRun]) -> dict[RecordedRun, Row]:
    """A seed that comes again, as on another number of GPUs, starts another row: it is no new sample."""
    groups: dict[Hashable, list[RecordedRun]] = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for run in runs:
        recipe = frozen(run.recipe)
        seen[recipe, _seed(run)] += 1
        groups[recipe, seen[recipe, _seed(run)]].append(run)
    rows = [Row(some_of(run.name for run in seeds), seeds[0].recipe, Cell(seeds)) for seeds in groups.values()]
    return {run: row for row in rows for run in row.own.runs}


def _fine_tune(run: RecordedRun, chain: list[tuple[Origin, RecordedRun]]) -> FineTune:
    recipe = dict(run.recipe)
    for number, (origin, _) in enumerate(chain[1:], 1):
        before = (origin.recipe or {}) | {"checkpoint": origin.checkpoint or "last"}
        recipe |= {f"{key} of stage {number}": value for key, value in before.items() if key not in ARCHITECTURE}
    name = " → ".join(_name_of_stage(*stage) for stage in chain)
    return FineTune(run, name, recipe, (chain[0][0].source, *(_seed(stage) for _, stage in chain)))


def _name_of_stage(origin: Origin, run: RecordedRun) -> str:
    size = run.recipe["data.image_size"]
    is_resized = origin.recipe is not None and origin.recipe["data.image_size"] != size
    return name_of_set(run.recipe) + f" at {size} px" * is_resized


def _training_set(run: RecordedRun) -> Hashable:
    return frozen([run.recipe["data.train"], run.recipe["data.train_fingerprint"]])


def _seed(run: RecordedRun) -> int | None:
    return run.settings.get("seed_everything")
