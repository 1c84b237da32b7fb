"""A table of image paths, with or without labels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from pretrain.data.files.decode import IMAGE_EXTENSIONS, is_image_name
from pretrain.data.files.split_names import Split
from pretrain.data.labels.sets import Annotated
from pretrain.data.labels.text import ONE_LABEL, look_alikes, separator_named
from pretrain.data.limits import LONGEST_CLASS_NAME
from pretrain.data.source import NoLabelsError, checksum
from pretrain.data.sources.image_files import FileList, FileSource
from pretrain.data.table.columns import Columns, column_of
from pretrain.data.table.groups import groups_in, ungrouped_warning
from pretrain.data.table.images import ImageSearch, Place, path_in, spread
from pretrain.data.table.labels import (
    LIST_HEADING,
    OWN_HEADINGS,
    Labelling,
    columns_hint,
    from_columns,
    from_lists,
    is_label,
    list_hint,
)
from pretrain.data.table.rows import headings_and_body, samples_among
from pretrain.data.table.splits import ALL, select_rows
from pretrain.data.table.text import QUOTING, Row, TableFile, read_lines, rows_of, rows_of_one_cell, rows_with_spaces
from pretrain.errors import InputError, counted, printable, some_of
from pretrain.host.paths import user_path
from pretrain.runs.spreadsheets import as_text

_PERHAPS_NO_LABEL = ("nan", "na", "n/a", "null", "-1", "-1.0", "-", "?")
_MOST_LOOKS = 1000
_PATH_AND_MORE = re.compile(rf"\.({'|'.join(IMAGE_EXTENSIONS)})[\"\s,;]+[^\"\s,;]", re.IGNORECASE)


class TableSource(Annotated, FileSource):
    def __init__(
        self,
        table: str | Path,
        root: str | Path | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        encoding: str | None = None,
        split_column: str | None = None,
        split_values: str | None = None,
        ending: str | None = None,
        *,
        label_separator: str | None = None,
        label_columns: str | None = None,
        minus_one: str | None = None,
        group_column: str | None = None,
        key: str = "SOURCE",
        role: Split = "train",
        every_row: bool = False,
        needs_labels: bool = True,
    ) -> None:
        """settings/tables.py describes the options. `key` names the setting, and `role` the split to take.

        `every_row` takes totals and comments for samples, as the runs of release 0.1.0 did.
        """
        file, separator = TableFile.of(user_path(table), key), separator_named(label_separator)
        images = ImageSearch(file, root, ending)
        lines, guessed = read_lines(file, encoding)
        headings, rows, more = headings_and_body(file, _rows(file, lines, images, separator), images)
        del lines
        columns, predicts = Columns(file, headings, rows[0]), key == "predict.images"
        needs_labels = needs_labels and not predicts
        is_own = LIST_HEADING in headings and not (label_column or label_separator or label_columns or every_row)
        if is_own:
            label_column, separator = LIST_HEADING, ","
        label_at, class_places = None, list[int]()
        # A table to predict takes these from data.train, and need not have them.
        with suppress(InputError) if predicts and (separator or label_columns) else nullcontext():
            label_at = columns.named("label_column", label_column)
            class_places = columns.of_classes(label_columns) if label_columns else []
        path_at, split_at = columns.named("path_column", path_column), columns.named("split_column", split_column)
        group_at = columns.named("group_column", group_column)
        path_at = columns.of_paths(rows, label_at, images) if path_at is None else path_at
        rows, left_out = (rows, []) if every_row else samples_among(file, rows, path_at, images)
        notes, taken = guessed + more + left_out, (path_at, split_at, group_at)
        if label_at is None and separator:
            with nullcontext() if needs_labels else suppress(InputError):
                label_at = columns.of_lists(rows, taken)
        elif label_at is None and not label_columns:
            label_at, more = _label_column(columns, rows, path_at, taken, needs_labels, predicts)
            notes += more
            self.has_doubtful_labels = label_at is not None and columns.holds_no_labels(label_at)
        if path_at in (label_at, *class_places):
            flag = file.flag(*(("label_columns", "COLUMNS") if class_places else ("label_column", "COLUMN")))
            raise InputError(f"{table} has its paths in the column {columns.name(path_at)}. Give another {flag}.")

        values = split_values or (ALL if predicts else None)
        one_label_at, known = None if separator else label_at, (label_at, group_at, *class_places)
        part = select_rows(columns, rows, path_at, one_label_at, split_at, values, role, known)
        self.splits, self.is_read_as_it_stands = part.splits, not (guessed or left_out or part.which or is_own)
        if not needs_labels and one_label_at is not None and not all(map(is_label, column_of(part.rows, one_label_at))):
            notes.append(f"{table}: some rows have no label, so no labels are read")
            one_label_at = None
        labels, repeated = _labels_by_path(columns, part.rows, path_at, one_label_at)
        if headings[:2] == OWN_HEADINGS and not every_row and (marked := _marked(labels.values())):
            labels, self.is_read_as_it_stands = {path: marked.get(name, name) for path, name in labels.items()}, False
        place, more = images.place_of([(path, labels[path]) for path in spread(list(labels))], part.split)
        names = [place.name(*sample) for sample in labels.items()]
        files = FileList.of(names, [] if one_label_at is None else list(labels.values()))
        super().__init__(place.root, files, printable(f"a table{part.which}"))

        row_images = _images_of(part.rows, path_at, labels) if class_places or separator or group_column else []
        if class_places:
            found = from_columns(columns, part.rows, class_places, minus_one, row_images)
            notes += self._take_labelling(found, file, needs_labels)
        elif separator and label_at is not None:
            found = from_lists(file, part.rows, label_at, separator, row_images)
            notes += self._take_labelling(found, file, needs_labels)
            repeated = []  # they add up
        if label_separator != ONE_LABEL and not (class_places or is_own) and (hint := list_hint(file, self.classes)):
            notes.append(
                file.warning(f"{hint}; if it is one class, {file.flag('label_separator', ONE_LABEL)} ends this warning")
            )
        if group_at is not None:
            self.groups, warnings = groups_in(columns, part, group_at, row_images)
            notes += warnings
        elif (likely := columns.like_groups((*taken, *known))) is not None:
            self.ungrouped = ungrouped_warning(columns, part.rows, likely)
        if one_label_at is not None and (phantoms := _without_images(labels, place)):
            notes.append(file.warning(f"taken as classes, though none of their images exists: {some_of(phantoms)}"))
        notes += [*part.notes, *more, *(f"{table}: {each}" for each in _oddities(self.classes, repeated))]
        self.notes = list(map(printable, notes))

    def fingerprint(self) -> str:
        of_files = super().fingerprint()
        return of_files if self.sets is None else checksum(of_files, list(self.classes), self.sets.fingerprint())

    def _take_labelling(self, found: Labelling, file: TableFile, needs_labels: bool) -> list[str]:
        """Returns notes."""
        if not found.classes:
            if needs_labels:
                raise NoLabelsError(f"{file.path} has no label in any of these rows. Fill them in.")
            return []
        self.classes = found.classes
        self._take_sets(found.sets)
        bare = int((found.sets.sizes == 0).sum())
        note = f"{file.path}: taken as having none of the classes: {counted(bare, 'image')}"
        return found.notes + [note] * bool(bare)


def _label_column(
    columns: Columns, rows: list[Row], path_at: int, taken: Sequence[int | None], needs_labels: bool, predicts: bool
) -> tuple[int | None, list[str]]:
    """And notes. Where none is needed, a column that is unlike classes is not taken for them."""
    try:
        at, guess = columns.of_labels(rows, path_at, taken)
        if needs_labels or predicts or columns.is_like_classes(at, rows):
            hint = guess and columns_hint(columns, rows, taken)
            return at, guess + ([columns.file.warning(f"only that column is read. {hint}")] if hint else [])
    except InputError as error:
        if needs_labels:
            if hint := columns_hint(columns, rows, taken):
                raise InputError(f"{error} {hint}.") from None
            raise
    others = [columns.name(at) for at in columns.filled if at not in taken]
    flag = columns.file.flag("label_column", "COLUMN")
    note = f"{columns.file.path}: no labels are read. If one of the columns {some_of(others)} has them, give {flag}"
    return None, [note] * bool(others and not predicts)


def _oddities(classes: Sequence[str], repeated: list[str]) -> list[str]:
    found = {
        "listed twice, and taken once": repeated,
        "taken as classes, though they may mean no label": [n for n in classes if n.lower() in _PERHAPS_NO_LABEL],
        "spelt almost alike, but taken as different classes": look_alikes(classes),
    }
    return [f"{what}: {some_of(names)}" for what, names in found.items() if names]


def _marked(classes: Iterable[str]) -> dict[str, str]:
    """Those with the apostrophe of `as_text`, and their names."""
    return {name: name[1:] for name in set(classes) if name and as_text(name[1:]) == name}


def _images_of(rows: list[Row], path_at: int, paths: Iterable[str]) -> list[int]:
    """For each row, its place among those paths."""
    places = {path: at for at, path in enumerate(paths)}
    return [places[path_in(cell)] for cell in column_of(rows, path_at)]


def _plain_list(lines: list[str], images: ImageSearch) -> list[Row] | None:
    """Its rows, if each whole line is a path. That may hold spaces and commas."""
    probes = spread([line for line in lines if line.strip() and not line.startswith("#")])
    paths = [path_in(row.cells[0]) for row in rows_of_one_cell(probes)]
    named = list(filter(is_image_name, paths))
    samples = [(path, "") for path in named or paths]
    places = images.places(samples) if named else images.usual_places(samples)
    fitting = [
        path
        for path in paths
        if any(place.holds(path) for place in places) or (path in named and not re.search(r"[\s,;]", path))
    ]
    if 2 * len(fitting) < max(len(paths), 1):
        return None
    rows = rows_of_one_cell(lines)
    has_more = any(not is_image_name(cell) and _PATH_AND_MORE.search(cell) for _, (cell,) in rows if cell[0] != "#")
    return None if has_more else rows


def _rows(file: TableFile, lines: list[str], images: ImageSearch, separator: str | None) -> list[Row]:
    """In a list without commas, a space may part two columns or lie within a path."""
    if (rows := _plain_list(lines, images)) is not None:
        return rows
    if (rows := rows_of(file.path, lines, separator)) is not None:
        return rows
    if separator == " ":
        return [Row(number, line.strip().split(maxsplit=1)) for number, line in enumerate(lines, 1) if line.strip()]
    rows = rows_with_spaces(lines)
    probes = spread([row for row in rows if not row.cells[0].startswith("#")])
    paths = column_of(probes, 0)
    if not any(" " in path for path in paths) or images.places([(path_in(path), "") for path in paths]):
        return rows
    if len({len(row.cells[0].split()) for row in probes[1:-1] or probes}) > 1:  # names with spaces, not columns
        return rows
    if 2 * sum(map(is_image_name, paths)) > len(paths) and not any(path.split()[0].isdecimal() for path in paths):
        return rows  # their folder is unknown
    return rows_with_spaces(lines, every_space=True)


def _labels_by_path(
    columns: Columns, rows: list[Row], path_at: int, label_at: int | None
) -> tuple[dict[str, str], list[str]]:
    """Also returns the paths that several rows agree on."""
    labels: dict[str, str] = {}
    repeated, table, width = [], columns.file.path, columns.width
    cells = [""] * len(rows) if label_at is None else column_of(rows, label_at)
    for row, name, label in zip(rows, map(path_in, column_of(rows, path_at)), cells, strict=True):
        if len(row.cells) > width and row.width > width:
            raise InputError(f"{table}:{row.line} has more cells than the first row. {QUOTING}")
        if label_at is not None and not is_label(label):
            hint = list_hint(columns.file, list(filter(None, dict.fromkeys(cells))))
            raise InputError(
                f"{table}:{row.line} has no label. Fill it in, or remove the row.{f' {hint}.' * bool(hint)}"
            )
        if len(label) > LONGEST_CLASS_NAME:
            raise InputError(f"{table}:{row.line} has a label of over {LONGEST_CLASS_NAME:,} characters. Shorten it.")
        label = re.sub(r"^(\d+)[.,]00?$", r"\1", label)  # pandas and spreadsheets may write 3 as 3.0
        if name in labels:
            if labels[name] != label:
                raise InputError(
                    f"{table}:{row.line} labels {name} as {label}, but a row above as {labels[name]}. Keep one. "
                    f"If an image has a row for each of its classes, give {columns.file.flag('label_separator', ';')}."
                )
            repeated.append(name)
        labels[name] = label
    return labels, repeated


def _without_images(labels: dict[str, str], place: Place) -> list[str]:
    """A row of totals may look like any other, where the paths are bare words or numbers."""
    counts = Counter(labels.values())
    rare = [(path, label) for path, label in labels.items() if counts[label] <= 2][-_MOST_LOOKS:]
    absent = Counter(label for path, label in rare if not place.holds(path, label))
    return [label for label, count in absent.items() if count == counts[label]]
