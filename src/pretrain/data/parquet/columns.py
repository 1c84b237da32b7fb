"""Which columns of a Parquet set hold its images, labels, groups and splits."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from pretrain.data.files.split_names import Split, names_of, split_named, splits_named
from pretrain.data.parquet.file import Cells, ParquetFile, cells_of
from pretrain.data.source import NoLabelsError
from pretrain.data.table.columns import columns_listed, is_group_heading, is_split_heading, place_of_number, plain
from pretrain.data.table.splits import ALL, may_head_splits
from pretrain.data.table.text import TableFile
from pretrain.errors import InputError, some_of, suggest
from pretrain.settings.tables import items_of

# Each in the order of preference, as plain() spells them.
_IMAGES = ("image", "img", "jpg", "png", "imagepath", "path", "filepath", "filename", "file")
_LABELS = ("label", "labels", "finelabel", "class", "classname", "category", "target", "cls", "classid", "labelid")
_CELLS = ("text", "number")


class Columns:
    def __init__(self, table: TableFile, files: Sequence[ParquetFile]) -> None:
        self.table, self.files, self.all = table, files, files[0].columns

    def cells(self, name: str) -> Cells:
        self.require_alike(name)
        return cells_of(self.files, name)

    def require_alike(self, name: str) -> None:
        for file in (file for file in self.files if file.columns.get(name) != self.all[name]):
            raise InputError(
                f"{file.path} and {self.files[0].path} differ in the column {name}: in whether they have it, in its "
                "type or in its classes. Give only the files of one data set."
            )

    def named(self, option: str, given: str, kinds: Iterable[str] = _CELLS) -> str:
        names = list(self.all)
        if given not in names and (place := place_of_number(given, len(names))) is not None:
            given = names[place]
        if given in self.all and self.all[given].kind in kinds:
            return given
        fitting = self._of_kind(kinds)
        raise InputError(
            f"{self.table.path} has no column {given} that could be its {option}.{suggest(given, fitting)} "
            f"Columns of a suitable type: {some_of(fitting, 10) or 'none'}."
        )

    def of_classes(self, given: str) -> list[str]:
        names, named = list(self.all), partial(self.named, "label_columns")
        places = columns_listed(self.table, given, names, len(names), lambda name: names.index(named(name)))
        return [named(names[at]) for at in places]

    def of_images(self, given: str | None) -> tuple[str, list[str]]:
        """And notes."""
        if given:
            return self.named("path_column", given, ("image", "text")), []
        fitting = self._of_kind(["image"]) or [name for name in self._of_kind(["text"]) if plain(name) in _IMAGES]
        return self._chosen("path_column", "images", fitting, _IMAGES)

    def of_labels(self, given: str | None, taken: Sequence[str | None]) -> tuple[str, list[str]]:
        kinds = (*_CELLS, "list")
        if given:
            return self.named("label_column", given, kinds), []
        others = [name for name in self._of_kind(kinds) if name not in taken]
        fitting = [name for name in others if self.all[name].classes or plain(name) in _LABELS]
        if not fitting:
            hint = f" If one of {some_of(others, 10)} has them, give {self.table.flag('label_column', 'COLUMN')}."
            raise NoLabelsError(f"{self.table.path} has no column of labels.{hint * bool(others)}")
        fitting.sort(key=lambda name: not self.all[name].classes)
        return self._chosen("label_column", "labels", fitting, _LABELS)

    def like_groups(self) -> str | None:
        return next(filter(is_group_heading, self._of_kind(_CELLS)), None)

    def of_splits(self, given: str | None) -> str | None:
        if given:
            return self.named("split_column", given)
        names = self._of_kind(_CELLS)
        loose = (name for name in names if may_head_splits(name) and splits_named(self.texts(name).texts))
        return next(filter(is_split_heading, names), None) or next(loose, None)

    def texts(self, name: str) -> Cells:
        """With a ClassLabel's names in place of its numbers."""
        cells, names = self.cells(name), {str(at): each for at, each in enumerate(self.all[name].classes)}
        return cells._replace(texts=[names.get(text, text) for text in cells.texts])

    def rows_of_split(self, name: str, values: str | None, role: Split) -> tuple[np.ndarray, set[Split]]:
        """Whether each is taken, and the splits that the column names."""
        texts, codes, _ = self.texts(name)
        splits = splits_named(texts)
        if values == ALL or (not values and len(texts) == 1):
            return np.ones(len(codes), bool), set()
        if values:
            wanted = []
            for item in items_of(values):
                alike = [text for text, split in splits.items() if split == split_named(item)]
                wanted += [item] if item in texts else [""] if item == "blank" else alike or [item]
        else:
            wanted = [text for text, split in splits.items() if split in names_of(role, splits.values())]
        if not wanted or not set(wanted) <= set(texts):
            raise InputError(
                f"{self.table.path} has {some_of(sorted(texts), 10)} in the column {name}. "
                f"Say which rows to take: {self.table.flag('split_values', 'A,B')}, or {ALL}."
            )
        return np.isin(texts, wanted)[codes], set(splits.values())

    def _of_kind(self, kinds: Iterable[str]) -> list[str]:
        return [name for name, column in self.all.items() if column.kind in kinds]

    def _chosen(self, option: str, what: str, fitting: list[str], usual: Sequence[str]) -> tuple[str, list[str]]:
        if len(fitting) == 1:
            return fitting[0], []
        if best := next((name for word in usual for name in fitting if plain(name) == word), None):
            others = [name for name in fitting if name != best]
            guess = f"we guess that the column {best} has the {what}, and not {some_of(others)}"
            return best, [f"{self.table.path}: {guess}. To choose, give {self.table.flag(option, others[0])}"]
        raise InputError(
            f"{self.table.path} has {'several columns' if fitting else 'no column'} of {what}. Its columns are "
            f"{some_of(fitting or self.all, 10)}. To name one, give {self.table.flag(option, 'COLUMN')}."
        )
