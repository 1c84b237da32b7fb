"""A set of Parquet files as a source."""

import os
from pathlib import Path

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.files.split_names import Split
from pretrain.data.labels.sets import Annotated, Groups
from pretrain.data.labels.text import ONE_LABEL, separator_named
from pretrain.data.limits import MOST_PARQUET_ROWS
from pretrain.data.parquet.columns import Columns
from pretrain.data.parquet.copies import Copies
from pretrain.data.parquet.file import ParquetFile
from pretrain.data.parquet.labels import Labels, from_column, from_columns
from pretrain.data.parquet.naming import files_of_split, splits_among
from pretrain.data.source import ListedSource, NoLabelsError, checksum, decoded_picture
from pretrain.data.sources.image_files import AbsentImageError, read_image_file
from pretrain.data.table.groups import FILL_THE_GROUP
from pretrain.data.table.labels import list_hint
from pretrain.data.table.splits import ALL
from pretrain.data.table.text import TableFile
from pretrain.errors import InputError, counted, printable, some_of
from pretrain.host.paths import original_of

_PROBES = 20


class ParquetSource(Annotated, ListedSource):
    decodes_files = True

    def __init__(
        self, path: Path, found: list[Path], options: dict[str, str], key: str, role: Split | None, needs_labels: bool
    ) -> None:
        """`found` are the files of all splits at `path`. settings/tables.py describes the options."""
        self._table = table = TableFile.of(path, key)
        for option in sorted(options.keys() & {"ending", "encoding"}):
            raise InputError(f"{path} is a Parquet set, so leave out {table.prefix}{option}.")
        predicts, values = key == "predict.images", options.get("split_values")
        self._notes: list[str] = []
        is_by_files = path.is_dir() and any(splits_among(path, found)) and "split_column" not in options
        if not (is_by_files and values == ALL):
            role = role or ("test" if predicts and splits_among(path, found) - {"train"} and is_by_files else "train")
            found, self._notes = files_of_split(path, found, role, values if is_by_files else None)
        self._files = [file for file in map(ParquetFile, found) if file.rows]
        if not 0 < (count := sum(file.rows for file in self._files)) <= MOST_PARQUET_ROWS:
            raise InputError(f"{path} has {count:,} rows, but needs 1 to {MOST_PARQUET_ROWS:,}. Give other files.")
        columns = Columns(table, self._files)
        images, notes = columns.of_images(options.get("path_column"))
        columns.require_alike(images)
        self._notes += notes
        self._rows, self.splits = np.arange(count), set[Split]()
        if split := None if is_by_files else columns.of_splits(options.get("split_column")):
            is_taken, self.splits = columns.rows_of_split(split, values or (ALL if predicts else None), role or "train")
            self._rows = self._rows[is_taken]
            self._notes += [f"{path}: by the column {split}, {len(self._rows):,} of its {count:,} rows are taken"]
        elif not is_by_files and values not in (None, ALL):
            raise InputError(
                f"{path} has no column of splits. Give {table.flag('split_column', 'COLUMN')}, or drop split_values."
            )
        self._take_labels(columns, options, (images, split), needs_labels and not predicts, predicts)
        if not predicts:
            self._take_groups(columns, options.get("group_column"))
        self._copies = Copies(self._files, images)
        self.open_files, self.has_image_files = self._copies.open_files, self._copies.by_path == count
        self._root, self._dropped_parts = self._root_of_paths(options.get("root"))
        self.notes = list(map(printable, self._notes))

    def picture(self, index: int) -> Picture:
        return decoded_picture(self, index, self.stored(index))

    def stored(self, index: int) -> bytes:
        name, content = self._copies[self._rows[index]]
        try:
            return content or (read_image_file(self._path_of(name)) if name else b"")
        except AbsentImageError as error:
            if self.has_image_files:
                raise
            # Nobody has noted whether it was there at the start, so no other may take its place.
            raise InputError(f"{self._row_name(index)} has only the path {error}. Bring that file back.") from None

    def read_ahead(self, indices: np.ndarray) -> None:
        self._copies.expect(self._rows[indices])

    def kind(self) -> str:
        first, *others = (printable(file.path.name) for file in self._files)
        return f"{len(self._files):,} Parquet files, from {first}" if others else f"the Parquet file {first}"

    def name_of(self, index: int) -> str:
        name, _ = self._copies[self._rows[index]]
        return self._path_of(name) if self.has_image_files else self._row_name(index) + f" ({name})" * bool(name)

    def fingerprint(self) -> str:
        return checksum(list(self.classes), self._rows, self._labels, self.sets and self.sets.fingerprint())

    def _row_name(self, index: int) -> str:
        file, row = self._copies.locate(self._rows[index])
        return f"row {row} of {original_of(self._files[file].path)}"

    def _take_labels(
        self, columns: Columns, options: dict[str, str], taken: tuple, are_needed: bool, predicts: bool
    ) -> None:
        path, is_told = self._table.path, bool(options.keys() & {"label_column", "label_columns"})
        self.classes, self._labels = (), np.zeros(len(self._rows), np.int32)
        try:
            found = self._labels_in(columns, options, taken)
        except InputError as error:
            if are_needed or (is_told and not predicts):
                raise
            self._notes += [f"no labels are read: {error}"] * (not predicts and not isinstance(error, NoLabelsError))
            return
        unknown = int((~found.is_known).sum())
        if are_needed and not found.classes:
            raise NoLabelsError(
                f"{path} has no labels in {self._files[0].path.name}: each is -1 or empty, as where a test set's "
                "are withheld. It can be predicted, but not scored."
            )
        if not found.classes or (unknown and not are_needed):
            if found.classes and not predicts:
                self._notes.append(f"{path}: some rows have no label, so no labels are read")
            return
        self.classes, self._rows, self._labels = found.classes, self._rows[found.is_known], found.sets.labels
        if found.are_several:
            self._take_sets(found.sets)
        elif options.get("label_separator") != ONE_LABEL and (hint := list_hint(self._table, self.classes)):
            self._notes += [self._table.warning(hint)] * (not any(each.classes for each in columns.all.values()))
        self._notes += found.notes
        if unknown:
            self._notes.append(self._table.warning(f"left out {counted(unknown, 'row')} whose label is -1 or empty"))
        if lacking := [self.classes[label] for label in np.flatnonzero(self.class_counts() == 0)]:
            self._notes.append(f"{path}: classes without images in this split: {some_of(lacking)}")

    def _labels_in(self, columns: Columns, options: dict[str, str], taken: tuple) -> Labels:
        if given := options.get("label_columns"):
            return from_columns(columns, columns.of_classes(given), self._rows, options.get("minus_one"))
        name, notes = columns.of_labels(options.get("label_column"), taken)
        found = from_column(columns, name, self._rows, separator_named(options.get("label_separator")))
        return found._replace(notes=notes + found.notes)

    def _take_groups(self, columns: Columns, given: str | None) -> None:
        if not (name := columns.named("group_column", given) if given else columns.like_groups()):
            return
        texts, codes, _ = columns.texts(name)
        used, places = np.unique(codes[self._rows], return_inverse=True)
        names = [texts[code] for code in used]
        if not given:
            self.ungrouped = self._table.ungrouped(name) * (1 < len(names) < len(self))
        elif "" in names:
            raise InputError(f"{self._table.path} has rows with no {name}. {FILL_THE_GROUP}")
        else:
            groups = Groups.of(name, names)
            self.groups = groups._replace(of_image=groups.of_image[places])

    def _path_of(self, name: str) -> str:
        return os.path.join(self._root, *Path(name).parts[self._dropped_parts :])

    def _root_of_paths(self, given: str | None) -> tuple[Path, int]:
        """Where the images lie that have only a path, and how many of its first parts belong to another machine."""
        folder = original_of(self._files[0].path.absolute()).parent
        roots = [Path(given).expanduser()] if given else [folder, folder.parent, Path.cwd()]
        if not self._copies.by_path:
            return roots[0], 0
        rows = self._rows[:: -(-len(self) // _PROBES)] if self.has_image_files else self._rows
        by_path = (name for name, content in map(self._copies.__getitem__, rows) if name and not content)
        names = [name for _, name in zip(range(_PROBES), by_path, strict=False)]
        if not names:
            return roots[0], 0
        first = int(bool(given) and os.path.isabs(names[0]))
        for dropped in range(first, len(Path(names[0]).parts) if given else 1):
            for root in roots:
                if 2 * sum(os.path.isfile(root.joinpath(*Path(name).parts[dropped:])) for name in names) >= len(names):
                    self._notes.append(
                        f"{self._table.path} has only the paths of {counted(self._copies.by_path, 'image')}"
                    )
                    return root, dropped
        raise InputError(
            f"{self._table.path} has only the paths of its images, such as {printable(names[0]):.200}, and they are "
            f"not there. Nothing is downloaded. If they lie elsewhere, give {self._table.flag('root', 'FOLDER')}."
        )
