"""Which runs belong together: a row for each pre-training with its seeds, and a group for each fine-tuning set."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pretrain.errors import some_of
from pretrain.host.paths import natural_order
from pretrain.report.lineage import Lineage, Origin
from pretrain.report.recipes import Recipe, differences, differing_keys, frozen, labels_of, name_of_set
from pretrain.report.recorded import RecordedRun
from pretrain.settings.data import in_pixels
from pretrain.settings.schema import ARCHITECTURE

OWN = "own"
_FROM_SCRATCH = "from scratch"
# Scores on other data are never compared.
_DATA = ("data.train", "data.val", "data.held_out_", "trainer.limit_val_batches")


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
    own: list[RecordedRun] = field(default_factory=list)
    """The pre-training's seeds."""
    fine_tunes: list[FineTune] = field(default_factory=list)


@dataclass(eq=False)
class Group:
    """The pre-trainings, or the fine-tunes on one set that can be compared."""

    name: str
    runs: dict[Row, list[RecordedRun]]
    variant: str = ""
    """The settings that set it apart from the other groups of its set."""
    notes: list[str] = field(default_factory=list)
    is_own: bool = False

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name


def rows_of(runs: Sequence[RecordedRun], lineage: Lineage) -> list[Row]:
    stages = {run: found for run in runs if (found := lineage.stages_of(run))}
    parents = {source: None for each in stages.values() if isinstance(source := each[0][0].source, RecordedRun)}
    # A run on a fine-tuning set is the baseline of that column, unless pre-trainings use that set too.
    baseline_sets = set(map(_labelled_set, stages)) - set(map(_labelled_set, parents)) - {None}
    fresh = [run for run in dict.fromkeys([*runs, *parents]) if run.recipe and not run.settings.get("model.init_from")]
    stages |= {run: [(Origin(_FROM_SCRATCH), run)] for run in fresh if _labelled_set(run) in baseline_sets}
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
    return ordered + [Row(run.name, {}, [run]) for run in runs if not run.recipe]


def _pre_trainings(runs: list[RecordedRun]) -> dict[RecordedRun, Row]:
    """A seed that comes again, as on another number of GPUs, starts another row: it is no new sample."""
    groups: dict[Hashable, list[RecordedRun]] = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for run in runs:
        recipe = frozen(run.recipe), bool(run.collapse), run.cut_to
        seen[recipe, _seed(run)] += 1
        groups[recipe, seen[recipe, _seed(run)]].append(run)
    rows = [Row(each[0].marked(some_of(run.name for run in each)), each[0].recipe, each) for each in groups.values()]
    return {run: row for row in rows for run in row.own}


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
    return run.marked(name_of_set(run.recipe) + f" at {in_pixels(size)}" * is_resized)


def _labelled_set(run: RecordedRun) -> Hashable:
    if run.recipe["objective.name"] != "classify":
        return None
    return frozen([run.recipe["data.train"], run.recipe["data.train_fingerprint"]])


def _seed(run: RecordedRun) -> Hashable:
    return frozen(run.settings.get("seed_everything"))


def groups_of(rows: Sequence[Row]) -> list[Group]:
    sets: dict[str, dict[Row, list[FineTune]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for each in row.fine_tunes:
            sets[each.set_name][row].append(each)
    groups = [group for name, members in sets.items() for group in _groups_of_set(name, members)]
    groups.sort(key=lambda group: (natural_order(group.name), natural_order(group.variant)))
    return [Group(OWN, {row: row.own for row in rows}, is_own=True), *groups]


def _groups_of_set(name: str, members: dict[Row, list[FineTune]]) -> Iterator[Group]:
    """Splits only by what would else meet in one cell, so that a ViT and a Swin, each with its recipe, stay in line."""
    in_a_row = {key for each in members.values() for key in differing_keys([one.recipe for one in each])}
    anywhere = differing_keys([one.recipe for each in members.values() for one in each])
    keys = [key for key in anywhere if key in in_a_row or key.startswith(_DATA)]
    parts: dict[Hashable, dict[Row, list[FineTune]]] = defaultdict(lambda: defaultdict(list))
    variants = {}
    for row, fine_tunes in members.items():
        for each in fine_tunes:
            variant = {key: each.recipe.get(key) for key in keys}
            variants[frozen(variant)] = variant
            parts[frozen(variant)][row].append(each)
    for part, label in zip(parts.values(), labels_of(list(variants.values())), strict=True):
        group = Group(name, {row: [one.run for one in each] for row, each in part.items()}, label)
        group.notes += _caveats(group.heading, part)
        yield group


def _caveats(heading: str, members: dict[Row, list[FineTune]]) -> Iterator[str]:
    """What a reader must know before comparing a group's rows."""
    recipes = {row: fine_tunes[0].recipe for row, fine_tunes in members.items()}
    inherited = [key for key in ARCHITECTURE if all(each[key] == row.recipe[key] for row, each in recipes.items())]
    own = [{key: value for key, value in each.items() if key not in inherited} for each in recipes.values()]
    for key, values in differences(own).items():
        rows_with = defaultdict(list)
        for row, value in zip(recipes, values, strict=True):
            rows_with[value].append(row.name)
        listed = "; ".join(f"{'unset' if each == '' else each} for {some_of(rows)}" for each, rows in rows_with.items())
        yield f"On {heading}, {key} is {listed}."
    for fine_tunes in members.values():
        seeds = [each.seeds for each in fine_tunes]
        if twins := [each.run.name for each in fine_tunes if seeds.count(each.seeds) > 1]:
            yield f"{some_of(twins)} repeat one another's settings and seed, so their spread is too small."
