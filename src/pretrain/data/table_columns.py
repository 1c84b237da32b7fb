"""Which columns of a table hold the paths and the labels."""

import re
from pathlib import Path

from pretrain.data.decode import is_image_name
from pretrain.data.split_names import split_named
from pretrain.data.table_text import Row
from pretrain.errors import InputError, some_of, suggest

# Each in the order of preference, as _plain() spells them.
_PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "img", "imageid", "id")
_LABEL_COLUMNS = ("label", "class", "classname", "labels", "category", "target", "classid", "cls")
_SPLIT_COLUMNS = re.compile(r"split|is(train|val|test)\w*")


def find_columns(
    table: Path, headings: list[str], rows: list[Row], path_column: str | None, label_column: str | None
) -> tuple[int, int]:
    example = rows[0].cells
    images = [at for at, cell in enumerate(example) if is_image_name(cell)]
    is_plain_to_see = len(images) == 1 and not path_column
    path_at = images[0] if is_plain_to_see else _column(table, headings, path_column, _PATH_COLUMNS)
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
    for at, heading in enumerate(headings):
        if at not in (path_at, label_at):
            _refuse_several_splits(table, heading, {row.cells[at] for row in rows if at < len(row.cells)} - {""})
    return path_at, label_at


def _refuse_several_splits(table: Path, heading: str, values: set[str]) -> None:
    if len(values) > 1 and (_SPLIT_COLUMNS.fullmatch(_plain(heading)) or all(map(split_named, values))):
        raise InputError(
            f"{table} has the column {heading} ({some_of(sorted(values))}), but all its rows would be taken. "
            "Save each split as a table of its own."
        )


def _column(table: Path, headings: list[str], given: str | None, usual: tuple[str, ...]) -> int | None:
    if given is None:
        plain = [_plain(heading) for heading in headings]
        return next((plain.index(name) for name in usual if name in plain), None)
    if given not in headings:
        raise InputError(f"{table} has no column {given}.{suggest(given, headings)}")
    return headings.index(given)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
