"""The column that tells a table's splits apart, and the rows of one of them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from pretrain.data.files.split_names import Split, names_of, splits_named
from pretrain.data.table.columns import Columns, column_of, go_together, is_split_heading, plain
from pretrain.data.table.text import Row
from pretrain.errors import InputError, some_of

ALL = "all"
_BLANK = "blank"
_FEW_VALUES = 10
# These also head other things, such as the phase of a cell. With codes or a split's name below them they do not.
_LOOSE_HEADINGS = re.compile(
    r"|(sub|data|image)?set|usage|use|phase|(in|for)?((train|valid|val|test)(ing|ation)?(or)?)+(set|flag)?"
    r"|ensemble|conjunto|用途|区分|数据集"
)
_CODE = re.compile(rf"-?\d|[a-z]|true|false|tr|va|te|{_BLANK}")


class Selection(NamedTuple):
    rows: list[Row]
    split: Split | None
    """What the table says that they are."""
    notes: Sequence[str] = ()
    which: str = ""
    splits: Sequence[Split] = ()
    """All that the table names and has labels of, if this one was taken by its name."""
    others: Sequence[Row] = ()
    """The rows of the other splits."""


def may_head_splits(heading: str) -> bool:
    return bool(_LOOSE_HEADINGS.fullmatch(plain(heading)))


def select_rows(
    columns: Columns,
    rows: list[Row],
    path_at: int,
    label_at: int | None,
    split_at: int | None,
    given: str | None,
    role: Split,
    known: Collection[int | None] = (),
) -> Selection:
    """The rows with the values that were given, or else those of the role's split, or else all.

    The columns that are `known` hold classes or groups.
    """
    file, split = columns.file, columns.file.split
    if given == ALL:
        return Selection(rows, split)
    if split_at is not None:
        column = SplitColumn.of(columns, rows, split_at, path_at)
    else:
        possible = list(_candidates(columns, rows, path_at, label_at, {label_at, *known}))
        if len(certain := [each for each in possible if each.is_certain()]) > 1:
            choices = " or ".join(each.flags(role) for each in certain[:4])
            raise InputError(f"{file.path} has splits in {some_of(map(str, certain))}. Choose, as with {choices}.")
        if not certain:
            if given:
                flag = file.flag("split_column", columns.name(possible[0].at) if possible else "COLUMN")
                raise InputError(f"{file.path} does not say in which column to look for {given}. Name it: {flag}.")
            return Selection(rows, split, _doubts(possible, role))
        (column,) = certain
    values = column.values_for(role, given)
    taken = [row for row, value in zip(rows, column.values, strict=True) if value in values]
    others = [row for row, value in zip(rows, column.values, strict=True) if value not in values]
    shared = sorted(set(column_of(taken, path_at)) & set(column_of(others, path_at)))
    notes = [file.warning(f"images that are also listed in another split: {some_of(shared)}")] * bool(shared)
    if not given and (strays := sorted(set(column.values).difference(splits_named(set(column.values))))):
        notes.append(file.warning(f"in no split, and left out: the rows with {some_of(strays)} in {column.name}"))
    labelled = (
        set() if given else set(compress(column.values, column_of(rows, path_at if label_at is None else label_at)))
    )
    which = f", the rows with {' or '.join(values)} in {column.name}"
    return Selection(
        taken, splits_named(values).get(values[0], split), notes, which, [*splits_named(labelled).values()], others
    )


@dataclass(frozen=True)
class SplitColumn:
    columns: Columns
    at: int
    values: list[str]
    """One for each row."""
    is_of_folders: bool

    @classmethod
    def of(cls, columns: Columns, rows: list[Row], at: int, path_at: int) -> "SplitColumn":
        """The paths tell splits by their folders, as in train/cat/1.jpg."""
        cells = column_of(rows, at)
        if at == path_at:
            cells = [cell.replace("\\", "/").rpartition("/")[0] for cell in cells]
            spelt = {each: _spelt(next(iter(splits_named(each.split("/"))), "")) for each in set(cells)}
        else:
            spelt = {each: _spelt(each) for each in set(cells)}
        return cls(columns, at, [spelt[cell] for cell in cells], at == path_at)

    @property
    def name(self) -> str:
        return f"{'the folders of ' * self.is_of_folders}the column {self.columns.name(self.at)}"

    def is_certain(self) -> bool:
        values, heading = set(self.values), self.columns.heading(self.at)
        if len(values) < 2 or self.is_of_folders:  # a split of one's own may draw on train/ and test/
            return False
        named = splits_named(values)
        splits = set(named.values()) | ({"train"} if _BLANK in values else set())
        if len(splits) > 1 and len(values) <= _FEW_VALUES:
            return True
        if is_split_heading(heading):
            # The other folds, in a file such as train_fold0.csv.
            is_a_choice = "fold" in plain(heading) and values != set(map(str, range(len(values))))
            return not (is_a_choice and self.columns.file.split)
        is_coded = all(map(_CODE.fullmatch, values)) and (bool(plain(heading)) or not self.columns.headings)
        return len(values) <= 4 and may_head_splits(heading) and (is_coded or bool(named))

    def values_for(self, role: Split, given: str | None) -> list[str]:
        """Those that were given, or else the one that names this split."""
        counts, table = Counter(self.values), self.columns.file.path
        if given:
            wanted = [_spelt(given)] if _spelt(given) in counts else [_spelt(each) for each in given.split(",")]
            if missing := [each for each in wanted if each not in counts]:
                raise InputError(f"{table} has no row with {missing[0]} in {self}. {self._advice(role)}")
            return wanted
        named = splits_named(counts)
        fitting = [value for value in named if names_of(role, named.values())[:1] == [named[value]]]
        if len(fitting) != 1 or len(set(named.values())) < 2:
            raise InputError(f"{table} has {self}, but it is unclear which rows to use. {self._advice(role)}")
        return fitting

    def flags(self, role: Split) -> str:
        """With a likely value: training sets are the largest."""
        values = [value for value, _ in Counter(self.values).most_common()]
        likely = names_of(role, values) or values[role != "train" :] or values
        flag = self.columns.file.flag
        return f"{flag('split_column', self.columns.name(self.at))} {flag('split_values', likely[0])}"

    def _advice(self, role: Split) -> str:
        everything = self.columns.file.flag("split_values", ALL)
        return f"Choose some, as with {self.flags(role)}; if they are one split, give {everything}."

    def __str__(self) -> str:
        counts = [f"{value:.30}: {count:,}" for value, count in sorted(Counter(self.values).items())]
        return f"{self.name} ({some_of(counts, 5)})"


def _candidates(
    columns: Columns, rows: list[Row], path_at: int, label_at: int | None, known: set[int | None]
) -> Iterator[SplitColumn]:
    """Columns with few values, which are not the classes under other names."""
    labels = None if label_at is None else column_of(rows, label_at)
    for at in (at for at in range(columns.width) if at not in known):
        is_few = len(set(column_of(rows, at))) <= 2 * _FEW_VALUES  # as they are spelt
        if not (is_few or at == path_at or is_split_heading(columns.heading(at))):
            continue
        values = set((column := SplitColumn.of(columns, rows, at, path_at)).values)
        if at == path_at and len(set(splits_named(values).values())) < 2:
            continue
        is_named = bool(columns.headings or splits_named(values))
        if (is_named and column.is_certain()) or (
            1 < len(values) <= _FEW_VALUES and not (labels and go_together(column.values, labels))
        ):
            yield column


def _doubts(columns: list[SplitColumn], role: Split) -> list[str]:
    """A column of sites looks no different from one of splits."""
    if not columns:
        return []
    file = columns[0].columns.file
    return [
        file.warning(
            f"all its rows are taken, as one split. If {some_of(map(str, columns), 6)} tells splits apart, choose rows "
            f"as with {columns[0].flags(role)}; if not, {file.flag('split_values', ALL)} ends this warning"
        )
    ]


def _spelt(value: str) -> str:
    """So that a flag, YAML and a spreadsheet agree on 1.0, 01, TRUE and yes."""
    value = re.sub(r"^(-?)0*(\d+)([.,]0+)?$", r"\1\2", unicodedata.normalize("NFKC", value).strip().lower())
    return {"": _BLANK, "yes": "true", "no": "false"}.get(value, value)
