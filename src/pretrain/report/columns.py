"""The columns of the results table: one for each fine-tuning set, and more where its fine-tunes differ."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from pretrain.errors import some_of
from pretrain.paths import natural_order
from pretrain.report.cells import Cell
from pretrain.report.recipes import differences, differing_keys, frozen, short_names
from pretrain.report.rows import FineTune, Row
from pretrain.settings.schema import ARCHITECTURE

# Scores on other data never share a column.
_DATA = ("data.train", "data.val", "data.held_out_", "trainer.limit_val_batches")


@dataclass
class Column:
    set_name: str
    variant: str = ""
    """The settings that set it apart from the other columns of its set."""
    members: dict[Row, list[FineTune]] = field(default_factory=dict)

    @property
    def heading(self) -> str:
        return f"{self.set_name} ({self.variant})" if self.variant else self.set_name

    def cell(self, row: Row) -> Cell:
        return Cell([each.run for each in self.members.get(row, ())])

    def notes(self) -> Iterator[str]:
        """What a reader must know before comparing its rows."""
        recipes = {row: members[0].recipe for row, members in self.members.items()}
        inherited = [key for key in ARCHITECTURE if all(each[key] == row.recipe[key] for row, each in recipes.items())]
        own = [{key: value for key, value in each.items() if key not in inherited} for each in recipes.values()]
        for key, values in differences(own).items():
            rows_with = defaultdict(list)
            for row, value in zip(recipes, values, strict=True):
                rows_with[value].append(row.name)
            listed = "; ".join(
                f"{'unset' if each == '' else each} for {some_of(rows)}" for each, rows in rows_with.items()
            )
            yield f"On {self.heading}, {key} is {listed}."
        for members in self.members.values():
            seeds = [each.seeds for each in members]
            if twins := [each.run.name for each in members if seeds.count(each.seeds) > 1]:
                yield f"{some_of(twins)} repeat one another's settings and seed, so their spread is too small."


def columns_of(rows: Sequence[Row]) -> list[Column]:
    sets: dict[str, dict[Row, list[FineTune]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for each in row.fine_tunes:
            sets[each.set_name][row].append(each)
    columns = [column for name, members in sets.items() for column in _columns_of_set(name, members)]
    return sorted(columns, key=lambda column: (natural_order(column.set_name), natural_order(column.variant)))


def _columns_of_set(name: str, members: dict[Row, list[FineTune]]) -> list[Column]:
    """Splits only by what would else meet in one cell, so that a ViT and a Swin, each with its recipe, stay in line."""
    in_a_row = {key for each in members.values() for key in differing_keys([one.recipe for one in each])}
    anywhere = differing_keys([one.recipe for each in members.values() for one in each])
    keys = [key for key in anywhere if key in in_a_row or key.startswith(_DATA)]
    columns: dict[Hashable, Column] = {}
    variants = {}
    for row, fine_tunes in members.items():
        for each in fine_tunes:
            variant = {key: each.recipe.get(key) for key in keys}
            variants[frozen(variant)] = variant
            columns.setdefault(frozen(variant), Column(name)).members.setdefault(row, []).append(each)
    shown = differences(list(variants.values()))
    for at, column in enumerate(columns.values()):
        pairs = zip(short_names(shown), shown.values(), strict=True)
        column.variant = ", ".join(f"{key} {values[at]}" for key, values in pairs if values[at] != "")
    return list(columns.values())
