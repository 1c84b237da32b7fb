"""A table of image paths and their labels."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import product, takewhile
from pathlib import Path

from pretrain.data.decode import is_image_name
from pretrain.data.files import FileList, FileSource, spellings
from pretrain.data.limits import LONGEST_CLASS_NAME
from pretrain.data.table_columns import find_columns
from pretrain.data.table_text import Row, read_rows
from pretrain.errors import InputError, some_of
from pretrain.paths import user_path
from pretrain.scratch import original_of

TABLE_ENDINGS = (".csv", ".tsv", ".txt")
_NO_LABEL = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # a spreadsheet's errors
_PERHAPS_NO_LABEL = ("nan", "na", "n/a", "null", "-1", "-", "?")
_ENDINGS = ("", ".jpg", ".png", ".jpeg", ".JPEG")
_PROBED_ROWS = 8


class TableSource(FileSource):
    def __init__(
        self,
        table: str | Path,
        root: str | Path | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        encoding: str | None = None,
    ) -> None:
        """
        Args:
            table: A CSV file, or one with tabs or semicolons.
            root: What its paths start from; by default the table's folder, or a folder there named like it or images.
            path_column: The heading of the paths, if it is not a usual one.
            label_column: The heading of the labels.
            encoding: As Python names it; by default detected.
        """
        table = user_path(table)
        rows, notes = read_rows(table, encoding)
        beside = original_of(table).parent
        roots = [user_path(root)] if root else [beside, beside / table.stem, beside / "images"]
        titles = _title_rows(rows)
        headings, body = _headings_and_body(table, rows[titles:], roots)
        columns = find_columns(table, headings, body, path_column, label_column)
        labels, repeated = _labels_by_path(table, body, *columns, width=_width(headings or body[0].cells))
        root, ending = _locate(table, list(labels), roots)
        super().__init__(root, FileList.of([name + ending for name in labels], list(labels.values())), "a table")
        found = {
            "passed over, above the table": [next(filter(None, row.cells)) for row in rows[:titles]],
            "listed twice, and taken once": repeated,
            "taken as classes, though they may mean no label": [
                n for n in self.classes if n.lower() in _PERHAPS_NO_LABEL
            ],
            "alike, but taken as different classes": _look_alikes(self.classes),
        }
        self.notes = notes + [f"{table}: {what}: {some_of(names)}" for what, names in found.items() if names]


def _title_rows(rows: list[Row]) -> int:
    """How many rows of a single cell stand above the table."""
    lone = takewhile(lambda row: sum(map(bool, row.cells)) == 1 and not any(map(is_image_name, row.cells)), rows)
    return count if (count := len(list(lone))) < len(rows) else 0


def _look_alikes(classes: Sequence[str]) -> list[str]:
    """Such as cat and Cat. A set of letters may mean that, so it is no error."""
    spellings_of = defaultdict(list)
    for name in classes:
        spellings_of[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    return [" and ".join(names) for names in spellings_of.values() if len(names) > 1]


def _headings_and_body(table: Path, rows: list[Row], roots: list[Path]) -> tuple[list[str], list[Row]]:
    if not rows:
        raise InputError(f"{table} is empty. Give it one row for each image: its path, then its label.")
    first, last = rows[0].cells, rows[-1].cells
    has_endings = any(map(is_image_name, last))  # then the heading "image" does not stand for image.jpg
    is_data = (
        any(map(is_image_name, first))
        or any(_found(first, *place) for place in product(roots, _ENDINGS[:1] if has_endings else _ENDINGS))
        or (any(map(str.isdecimal, first)) and not has_endings)
    )
    if is_data:
        return [], rows
    # Tables that were joined repeat their headings.
    if not (body := [row for row in rows if [cell.lstrip("\ufeff") for cell in row.cells] != first]):
        raise InputError(f"{table} has headings but no rows. Give it one row for each image: its path, then its label.")
    return first, body


def _labels_by_path(
    table: Path, rows: list[Row], path_at: int, label_at: int, width: int
) -> tuple[dict[str, str], list[str]]:
    """Also returns the paths that several rows agree on."""
    labels: dict[str, str] = {}
    repeated = []
    for line, cells in rows:
        if _width(cells) > width:
            raise InputError(f"{table}:{line} has more cells than the first row. Quote a name that holds a comma.")
        name, label = (cells[at] if at < len(cells) else "" for at in (path_at, label_at))
        if not (name and label) or _NO_LABEL.fullmatch(label):
            raise InputError(f"{table}:{line} has no {'label' if name else 'path'}. Fill it in, or remove the row.")
        if len(label) > LONGEST_CLASS_NAME:
            raise InputError(f"{table}:{line} has a label of over {LONGEST_CLASS_NAME:,} characters. Shorten it.")
        name = os.path.normpath(os.path.expanduser(name.replace("\\", "/")))
        label = re.sub(r"^(\d+)[.,]00?$", r"\1", label)  # pandas and spreadsheets may write 3 as 3.0
        if name in labels:
            if labels[name] != label:
                raise InputError(
                    f"{table}:{line} labels {name} as {label}, but a row above as {labels[name]}. Keep one."
                )
            repeated.append(name)
        labels[name] = label
    return labels, repeated


def _locate(table: Path, names: list[str], roots: list[Path]) -> tuple[Path, str]:
    """The folder and the ending with which the most of a few rows name a file."""
    probes = names[:: max(1, len(names) // _PROBED_ROWS)]
    endings = _ENDINGS[:1] if any(map(is_image_name, probes)) else _ENDINGS
    found = {place: _found(probes, *place) for place in product(roots, endings)}
    best = max(found, key=lambda place: found[place])
    if not found[best]:
        raise InputError(
            f"the images of {table} are not there, such as {roots[0] / names[0]}. "
            "Write its paths in full, or from the table's folder. In a container, bind their folder."
        )
    return best


def _found(names: list[str], root: Path, ending: str) -> int:
    return sum(any(map(os.path.isfile, spellings(os.path.join(root, name + ending)))) for name in names)


def _width(cells: list[str]) -> int:
    return max(at for at, cell in enumerate(cells, 1) if cell)
