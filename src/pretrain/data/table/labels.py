"""The labels in a table's cells: one an image, a list in a cell, or a column for each class."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from pretrain.data.labels.sets import LabelSets, as_vectors, named_sets
from pretrain.data.labels.text import names_in, separator_among
from pretrain.data.limits import LONGEST_CLASS_NAME, MOST_CLASSES
from pretrain.data.table.columns import Columns, column_of
from pretrain.data.table.text import Row, TableFile
from pretrain.errors import InputError, some_of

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
BLANK = 2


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
    answers = np.stack([_answers(columns, rows, at) for at in places], axis=1)
    notes = []
    if len(doubtful := np.flatnonzero((answers == -1).any(axis=1))):
        if minus_one not in ("0", "1"):
            raise InputError(
                f"{file.path}:{rows[doubtful[0]].line} has -1 in the column {classes[answers[doubtful[0]].argmin()]}. "
                "That means absent in CelebA, and uncertain in CheXpert. Say how to count it: "
                f"{file.flag('minus_one', '0')} for absent, or {file.flag('minus_one', '1')} for present."
            )
        notes.append(f"{file.path}: -1 counts as {minus_one}, in {np.count_nonzero(answers == -1):,} cells")
        answers[answers == -1] = int(minus_one)
    if blanks := np.count_nonzero(answers == BLANK):
        notes.append(f"{file.path}: an empty cell counts as 0, in {blanks:,} cells")
    is_present = answers == 1
    firsts = np.unique(images, return_index=True)[1]
    if len(unlike := np.flatnonzero((is_present != is_present[firsts[images]]).any(axis=1))):
        raise InputError(f"{file.path}:{rows[unlike[0]].line} gives its image other labels than a row above. Keep one.")
    is_present = is_present[firsts]
    return Labelling(classes, LabelSets.of_sizes(is_present.sum(axis=1), is_present.nonzero()[1]), notes)


def answer_in(cell: str) -> int | None:
    return _ANSWERS.get(re.sub(r"^\+|[.,]0+(e\+?0+)?$", "", cell.lower().replace("\u2212", "-"))) if cell else BLANK


def _answers(columns: Columns, rows: list[Row], at: int) -> np.ndarray:
    cells = column_of(rows, at)
    answer_of = {cell: answer_in(cell) for cell in dict.fromkeys(cells)}
    for cell in (cell for cell, answer in answer_of.items() if answer is None):
        raise InputError(
            f"{columns.file.path}:{rows[cells.index(cell)].line} has {cell:.60} in the column {columns.name(at)}, "
            "where a class's column holds 1 or 0, or true or false. Correct it, or leave that column out of "
            f"{columns.file.prefix}label_columns."
        )
    return np.fromiter(map(answer_of.get, cells), np.int8, len(cells))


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
    return all(answer_in(cell) is not None for cell in cells) and cells != {"F"}
