"""The labels in a table's cells: one an image, a list in a cell, or a column for each class."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from pretrain.data.labels.sets import LabelSets, as_vectors, named_sets
from pretrain.data.labels.text import names_in, separator_among
from pretrain.data.limits import LONGEST_CLASS_NAME, MOST_CLASSES
from pretrain.data.table.columns import Columns, column_of
from pretrain.data.table.text import Row, TableFile
from pretrain.errors import InputError, counted, some_of

LIST_HEADING = "label_set"
"""A column with this heading holds lists, also without any option. pretrain writes its own tables so."""
OWN_HEADINGS = ["path", "class_name"]
"""Of pretrain's other tables, in which an apostrophe keeps a class such as 007 from a spreadsheet."""
_NO_LABEL = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # a spreadsheet's errors
_ANSWERS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "x", "wahr", "vrai"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n", "falsch", "faux"), 0),
    "-1": -1,
}
_BLANK, _NO_ANSWER = 2, 3


class Labelling(NamedTuple):
    classes: list[str]
    sets: LabelSets
    notes: list[str]


def is_label(cell: str) -> bool:
    return bool(cell) and not _NO_LABEL.fullmatch(cell)


def from_lists(file: TableFile, rows: list[Row], at: int, separator: str, images: Sequence[int]) -> Labelling:
    """`images` has the image of each row. Several rows of one image add up."""
    lists: list[list[str]] = [[] for _ in range(max(images) + 1)]
    names_of = cache(lambda cell: names_in(cell, separator))
    for row, image, cell in zip(rows, images, column_of(rows, at), strict=True):
        names = names_of(cell)
        if cell and not is_label(cell):
            raise InputError(f"{file.path}:{row.line} has {cell} for its labels. Fill them in, or remove the row.")
        if any(len(name) > LONGEST_CLASS_NAME for name in names):
            raise InputError(
                f"{file.path}:{row.line} has a label of over {LONGEST_CLASS_NAME:,} characters. Shorten it."
            )
        lists[image] += names
    classes, sets = named_sets(lists)
    if len(classes) > MOST_CLASSES:
        raise InputError(f"{file.path} has over {MOST_CLASSES:,} classes. Are they captions?")
    if classes == ["0", "1"] and (vectors := as_vectors(sets)):
        return Labelling(*vectors[:2], [f"{file.path}: {vectors[2]}"])
    return Labelling(classes, sets, [])


def from_columns(
    columns: Columns, rows: list[Row], places: list[int], minus_one: str | None, images: Sequence[int]
) -> Labelling:
    file, classes = columns.file, [columns.heading(at) or str(at + 1) for at in places]
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise InputError(f"{file.path} has several columns for the class {some_of(twice)}. Keep one.")
    if max(map(len, classes)) > LONGEST_CLASS_NAME:
        raise InputError(f"{file.path} has a heading of over {LONGEST_CLASS_NAME:,} characters. Shorten it.")
    cells = (_coded(column_of(rows, at)) for at in places)
    is_present, notes = presence(file, classes, cells, minus_one, lambda row: f"{file.path}:{rows[row].line}")
    firsts = np.unique(images, return_index=True)[1]
    if len(unlike := np.flatnonzero((is_present != is_present[firsts[images]]).any(axis=1))):
        raise InputError(f"{file.path}:{rows[unlike[0]].line} gives its image other labels than a row above. Keep one.")
    return Labelling(classes, LabelSets.of_matrix(is_present[firsts]), notes)


def presence(
    file: TableFile,
    classes: list[str],
    columns: Iterable[tuple[list[str], np.ndarray]],
    minus_one: str | None,
    where: Callable[[int], str],
) -> tuple[np.ndarray, list[str]]:
    """Whether each row has each class, and notes. A column is its different cells, and each row's place among them."""
    found = []
    for name, (cells, codes) in zip(classes, columns, strict=True):
        found.append(np.array([*map(_answer_in, cells)], np.int8)[codes])
        for row in np.flatnonzero(found[-1] == _NO_ANSWER).tolist():
            raise InputError(
                f"{where(row)} has {cells[codes[row]]:.60} in the column {name}, where a class's column holds 1 or 0, "
                f"or true or false. Correct it, or leave that column out of {file.prefix}label_columns."
            )
    answers = np.stack(found, axis=1)
    if minus_one not in ("0", "1"):
        for row in np.flatnonzero((answers == -1).any(axis=1)).tolist():
            raise InputError(
                f"{where(row)} has -1 in the column {classes[answers[row].argmin()]}. "
                "That means absent in CelebA, and uncertain in CheXpert. Say how to count it: "
                f"{file.flag('minus_one', '0')} for absent, or {file.flag('minus_one', '1')} for present."
            )
    counts = {f"-1 counts as {minus_one}": answers == -1, "an empty cell counts as 0": answers == _BLANK}
    notes = [f"{file.path}: {what}, in {counted(int(at.sum()), 'cell')}" for what, at in counts.items() if at.any()]
    return (answers == 1) | (answers == -1) & (minus_one == "1"), notes


def _coded(cells: list[str]) -> tuple[list[str], np.ndarray]:
    places = {cell: at for at, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.get, cells), np.int32, len(cells))


def _answer_in(cell: str) -> int:
    word = re.sub(r"^\+|[.,]0+(e\+?0+)?$", "", cell.lower().replace("\u2212", "-"))
    return _ANSWERS.get(word, _NO_ANSWER) if cell else _BLANK


def list_hint(file: TableFile, cells: Sequence[str]) -> str:
    """If these different labels look like lists of classes, how to have them read so."""
    if not (found := separator_among(cells)):
        return ""
    flag = file.flag("label_separator", "space" if found[0] == " " else found[0])
    return f"If `{found[1]:.60}` is a list of classes, give {flag}"


def columns_hint(columns: Columns, rows: list[Row], others: Sequence[int | None]) -> str:
    """If several columns hold only yes and no, how to have each read as a class."""
    places = [at for at in columns.filled if at not in others and _are_answers(set(column_of(rows[:1000], at)))]
    if len(places) < 2:
        return ""
    names = [columns.name(at) for at in places]
    is_range = len(places) > 2 and places[-1] - places[0] < len(places)
    text = f"{names[0]}..{names[-1]}" if is_range else ",".join(names)
    return f"If it has a column for each class, give {columns.file.flag('label_columns', text)}"


def _are_answers(cells: set[str]) -> bool:
    return all(_answer_in(cell) != _NO_ANSWER for cell in cells) and cells != {"F"}
