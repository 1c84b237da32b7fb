"""Which columns of a table hold the paths and the labels."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pretrain.data.files.decode import is_image_name
from pretrain.data.files.split_names import split_in, splits_named
from pretrain.data.source import NoLabelsError
from pretrain.data.table.images import ImageSearch, path_in, spread
from pretrain.data.table.text import Row, TableFile
from pretrain.errors import InputError, some_of, suggest
from pretrain.settings.tables import items_of

# Each in the order of preference, as plain() spells them.
_PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "img", "imageid", "id")
_LABEL_COLUMNS = ("label", "class", "classname", "labels", "category", "target", "classid", "cls")
_LIST_COLUMNS = ("labelset", "labels", "tags", "classes", "categories", "findinglabels", "genres", *_LABEL_COLUMNS)
_GROUP_COLUMNS = re.compile(r"(patient|subject|participant|scene|video|slide|lesion|case|study|group)(id|no|name)?")
_SPLIT_COLUMNS = re.compile(
    r"\w*(split|partition)(s|id|no|name|type|\d*)|(k|cv)?fold(s|id|no|\d*)|is(train|val|test)\w*"
    r"|分割|划分|劃分|분할|выборка|разбиение|aufteilung|partición|partição"
)
_NO_LABEL_COLUMNS = re.compile(
    r"(image|img|file)?(width|height|bytes|id|url|md5|sha\d*|hash|captions?|licen[sc]e|date|time(stamp)?)|filesize"
)
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*")


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def are_usual_headings(cells: list[str], least: int = 1) -> bool:
    return sum(not set(usual).isdisjoint(map(plain, cells)) for usual in (_PATH_COLUMNS, _LABEL_COLUMNS)) >= least


def is_split_heading(heading: str) -> bool:
    return bool(_SPLIT_COLUMNS.fullmatch(plain(heading)))


def is_group_heading(heading: str) -> bool:
    return bool(_GROUP_COLUMNS.fullmatch(plain(heading)))


def column_of(rows: Sequence[Row], at: int) -> list[str]:
    return [cells[at] if at < len(cells) else "" for _, cells in rows]


def go_together(one: list[str], other: list[str]) -> bool:
    """As the number of a class does with its name."""
    return len(set(one)) == len(set(other)) == len(set(zip(one, other, strict=True)))


def place_of_number(given: str, width: int) -> int | None:
    """A column may be given by its number, from 1."""
    return int(given) - 1 if re.fullmatch(r"\d{1,9}", given) and 0 < int(given) <= width else None


def columns_listed(
    file: TableFile, given: str, headings: Sequence[str], width: int, place_of: Callable[[str], int]
) -> list[int]:
    """The places of label_columns: a,b,c or FIRST..LAST, where an end that is left out is the table's."""
    places: list[int] = []
    for item in [given] if given in headings else filter(None, items_of(given)):
        first, last = (item, item) if item in headings or ".." not in item else map(str.strip, item.split("..", 1))
        start, end = place_of(first) if first else 0, place_of(last) if last else width - 1
        if end < start:
            raise InputError(f"{file.path} has the column {last} before {first}. Write {last}..{first}.")
        places += range(start, end + 1)
    if not places:
        raise InputError(f"{file.flag('label_columns', given)} names no column. Write it as a,b,c or FIRST..LAST.")
    return list(dict.fromkeys(places))


@dataclass(frozen=True)
class Columns:
    file: TableFile
    headings: list[str]
    """Empty if it has none."""
    first_row: Row

    @property
    def filled(self) -> list[int]:
        """An unnamed first column is the row number that pandas writes."""
        return [at for at, cell in enumerate(self.headings or self.first_row.cells) if cell]

    @property
    def width(self) -> int:
        return self.filled[-1] + 1

    def heading(self, at: int) -> str:
        return self.headings[at] if at < len(self.headings) else ""

    def name(self, at: int) -> str:
        """As a flag takes it."""
        heading = self.heading(at)
        return heading if re.match(r"\w", heading) and self.headings.index(heading) == at else str(at + 1)

    def named(self, option: str, given: str | None) -> int | None:
        if given is None or given in self.headings:
            return None if given is None else self.headings.index(given)
        if (place := place_of_number(given, len(self.headings or self.first_row.cells))) is not None:
            return place
        raise InputError(
            f"{self.file.path} has no column {given}.{suggest(given, self.headings)} "
            f"Give {self.file.flag(option, 'COLUMN')} as one of {some_of(map(self.name, self.filled), 20)}."
        )

    def of_classes(self, given: str) -> list[int]:
        return columns_listed(
            self.file, given, self.headings, self.width, lambda name: self.named("label_columns", name) or 0
        )

    def of_lists(self, rows: list[Row], taken: Sequence[int | None]) -> int:
        """The column with several labels in a cell."""
        usual, others = self._usual(_LIST_COLUMNS), [at for at in self.filled if at not in taken]
        if usual in others or len(others) == 1:
            return usual if usual in others else others[0]
        raise self._cannot_be_told("label", others, rows)

    def like_groups(self, taken: Sequence[int | None]) -> int | None:
        """By its heading."""
        others = (at for at in self.filled if at not in taken)
        return next((at for at in others if is_group_heading(self.heading(at))), None)

    def of_paths(self, rows: list[Row], label_at: int | None, images: ImageSearch) -> int:
        """The one that is named like images, is headed like paths, or leads to files."""
        named = [at for at, cell in enumerate(self.first_row.cells) if is_image_name(cell)]
        if len(named) == 1:
            return named[0]
        label_at = self._usual(_LABEL_COLUMNS) if label_at is None else label_at
        others = [at for at in self.filled if at != label_at]
        likely = self._usual(_PATH_COLUMNS)
        likely = others[0] if likely is None and others and len(self.filled) <= 2 else likely

        def leads_to_files(at: int) -> bool:
            cells = column_of(rows, at)
            return bool(images.places([(path_in(cell), "") for cell in spread(cells) if cell]))

        if likely is not None and leads_to_files(likely):
            return likely
        # The label 1 does not mean 1.jpg.
        distinct = [at for at in others if 2 * len(set(column_of(rows, at))) > len(rows)]
        fitting = [at for at in distinct if at != likely and leads_to_files(at)]
        if len(fitting) == 1:
            return fitting[0]
        if not fitting and (likely is not None or len(distinct) == 1):  # it will be said that they are not there
            return distinct[0] if likely is None else likely
        raise self._cannot_be_told("path", fitting or named or distinct or self.filled, rows)

    def of_labels(self, rows: list[Row], path_at: int, taken: Sequence[int | None]) -> tuple[int, list[str]]:
        """And notes. The columns that are `taken` hold something else."""
        if (usual := self._usual(_LABEL_COLUMNS)) is not None and usual not in taken:
            return usual, []
        others = [at for at in self.filled if at not in taken]
        columns = {at: column_of(rows, at) for at in others}
        fitting = [at for at in others if not self._holds_splits(at, set(columns[at]))]
        if fitting and len(self.filled) == 2:
            return fitting[0], []
        fitting = [at for at in fitting if _may_be_labels(columns[at])]
        folders = [os.path.dirname(path_in(path)) for path in column_of(rows, path_at)]
        if not all(map(split_in, map(os.path.basename, set(folders)))):
            fitting = [at for at in fitting if go_together(columns[at], folders)] or fitting
        if not fitting or not all(go_together(columns[fitting[0]], columns[at]) for at in fitting[1:]):
            error = self._cannot_be_told("label", fitting or others, rows)
            if all(map(self.holds_no_labels, fitting)):
                raise NoLabelsError(str(error))
            raise InputError(f"{error} If it has none, give --no_labels.") if self.file.prefix == "--" else error
        at = min(fitting, key=lambda at: columns[at][0].isdecimal())
        what = f"its labels are those of the column {self.name(at)}, such as {columns[at][0]}"
        return at, [self.file.guess(what, "label_column", self.name(at))]

    def holds_no_labels(self, at: int) -> bool:
        """By its heading."""
        return bool(_NO_LABEL_COLUMNS.fullmatch(plain(self.heading(at))))

    def is_like_classes(self, at: int, rows: list[Row]) -> bool:
        values = set(column_of(rows, at))
        return at == self._usual(_LABEL_COLUMNS) or (1 < len(values) <= len(rows) / 2 and not self.holds_no_labels(at))

    def _usual(self, names: tuple[str, ...]) -> int | None:
        headings = list(map(plain, self.headings))
        return next((headings.index(name) for name in names if name in headings), None)

    def _holds_splits(self, at: int, values: set[str]) -> bool:
        named = splits_named(values)
        return is_split_heading(self.heading(at)) or (len(named) == len(values) and len(set(named.values())) > 1)

    def _cannot_be_told(self, what: str, candidates: list[int], rows: list[Row]) -> InputError:
        if not candidates:
            return InputError(f"{self.file.path} has no {what}s. Give each row a path, then a label.")
        examples = {at: some_of(dict.fromkeys(column_of(spread(rows), at)), 2) for at in candidates[:8]}
        choices = [f"{self.file.flag(f'{what}_column', self.name(at))} ({text:.60})" for at, text in examples.items()]
        return InputError(f"{self.file.path}: cannot tell which column has the {what}s. Give {' or '.join(choices)}.")


def _may_be_labels(cells: list[str]) -> bool:
    """Not one value, fractions, masks, or a number for each row."""
    values = set(cells)
    is_numbering = len(values) == len(cells) > 3 and all(re.search(r"\d", value) for value in values)
    return (
        len(values) > 1
        and not is_numbering
        and not any(_FRACTION.fullmatch(each) or is_image_name(each) for each in values)
    )
