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
from pretrain.data.table_text import Row, read_rows
from pretrain.errors import InputError, some_of, suggest
from pretrain.scratch import original_of

TABLE_ENDINGS = (".csv", ".tsv", ".txt")
# Each in the order of preference, as _plain() spells them.
_PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "img", "imageid", "id")
_LABEL_COLUMNS = ("label", "class", "classname", "labels", "category", "target", "classid", "cls")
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
        table = Path(table).expanduser()
        rows, notes = read_rows(table, encoding)
        titles = _title_rows(rows)
        labels, repeated = _labels_by_path(table, rows[titles:], path_column, label_column)
        beside = original_of(table).parent
        roots = [Path(root).expanduser()] if root else [beside, beside / table.stem, beside / "images"]
        root, ending = _locate(table, list(labels), roots)
        super().__init__(root, FileList.of([name + ending for name in labels], list(labels.values())), "a table")
        found = {
            "passed over, above the table": [next(filter(None, row.cells)) for row in rows[:titles]],
            "listed twice, and taken once": repeated,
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


def _labels_by_path(
    table: Path, rows: list[Row], path_column: str | None, label_column: str | None
) -> tuple[dict[str, str], list[str]]:
    """Also returns the paths that several rows agree on."""
    if not rows:
        raise InputError(f"{table} is empty. Give it one row for each image: its path, then its label.")
    first, width = rows[0].cells, _width(rows[0].cells)
    has_headings = not any(map(is_image_name, first)) and not any(cell.isdecimal() for cell in first)
    if has_headings:
        rows = rows[1:]
    if not rows:
        raise InputError(f"{table} has headings but no rows. Give it one row for each image: its path, then its label.")
    path_at, label_at = _columns(table, first if has_headings else [], rows[0].cells, path_column, label_column)
    labels: dict[str, str] = {}
    repeated = []
    for line, cells in rows:
        if _width(cells) > width:
            raise InputError(f"{table}:{line} has more cells than the first row. Quote a name that holds a comma.")
        name, label = (cells[at] if at < len(cells) else "" for at in (path_at, label_at))
        if not (name and label):
            raise InputError(f"{table}:{line} has no {'label' if name else 'path'}. Fill it in, or remove the row.")
        name = os.path.normpath(os.path.expanduser(name.replace("\\", "/")))
        label = re.sub(r"^(\d+)[.,]0+$", r"\1", label)  # pandas and spreadsheets may write 3 as 3.0
        if name in labels:
            if labels[name] != label:
                raise InputError(
                    f"{table}:{line} labels {name} as {label}, but a row above as {labels[name]}. Keep one."
                )
            repeated.append(name)
        labels[name] = label
    return labels, repeated


def _columns(
    table: Path, headings: list[str], example: list[str], path_column: str | None, label_column: str | None
) -> tuple[int, int]:
    images = [at for at, cell in enumerate(example) if is_image_name(cell)]
    path_at = (
        images[0] if len(images) == 1 and not path_column else _column(table, headings, path_column, _PATH_COLUMNS)
    )
    label_at = _column(table, headings, label_column, _LABEL_COLUMNS)
    # An unnamed first column is the row number that pandas writes.
    filled = [at for at, cell in enumerate(headings or example) if cell]
    if len(filled) == 2:
        path_at = next(at for at in filled if at != label_at) if path_at is None else path_at
        label_at = next(at for at in filled if at != path_at) if label_at is None else label_at
    if path_at is None or label_at is None or path_at == label_at:
        raise InputError(
            f"{table} begins with {', '.join(headings or example)}, so its paths and labels cannot be told. "
            "Head their columns path and label."
        )
    if "split" in (plain := [_plain(each) for each in headings]) and not label_column:
        raise InputError(
            f"{table} has the column {headings[plain.index('split')]}, but all its rows would be taken. "
            "Save each split as a table without that column."
        )
    return path_at, label_at


def _column(table: Path, headings: list[str], given: str | None, usual: tuple[str, ...]) -> int | None:
    if given is None:
        plain = [_plain(heading) for heading in headings]
        return next((plain.index(name) for name in usual if name in plain), None)
    if given not in headings:
        raise InputError(f"{table} has no column {given}.{suggest(given, headings)}")
    return headings.index(given)


def _locate(table: Path, names: list[str], roots: list[Path]) -> tuple[Path, str]:
    """The folder and the ending with which the most of a few rows name a file."""
    probes = names[:: max(1, len(names) // _PROBED_ROWS)]
    endings = [""] if any(map(is_image_name, probes)) else ["", ".jpg", ".png", ".jpeg", ".JPEG"]
    found = {
        (root, ending): sum(any(map(os.path.isfile, spellings(os.path.join(root, name + ending)))) for name in probes)
        for root, ending in product(roots, endings)
    }
    best = max(found, key=lambda place: found[place])
    if not found[best]:
        raise InputError(
            f"the images of {table} are not there, such as {roots[0] / names[0]}. "
            "Write its paths in full, or from the table's folder. In a container, bind their folder."
        )
    return best


def _width(cells: list[str]) -> int:
    return max(at for at, cell in enumerate(cells, 1) if cell)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
