"""The labels in a Parquet set's columns: a ClassLabel, names or numbers, lists of those, or a column for each class."""

import re
from typing import NamedTuple

import numpy as np

from pretrain.data.labels.sets import LabelSets, as_vectors
from pretrain.data.labels.text import names_in
from pretrain.data.limits import MOST_CLASSES
from pretrain.data.parquet.columns import Columns
from pretrain.data.parquet.file import Cells
from pretrain.data.table.labels import presence
from pretrain.errors import InputError
from pretrain.host.paths import natural_order

_UNKNOWN = ("", "-1")
"""`datasets` writes -1 where a label is withheld."""


class Labels(NamedTuple):
    classes: list[str]
    sets: LabelSets
    is_known: np.ndarray
    """For each row, whether it is labelled at all."""
    are_several: bool
    notes: list[str]


def from_column(columns: Columns, name: str, rows: np.ndarray, separator: str | None) -> Labels:
    table, cells, classes = columns.table, columns.cells(name), list(columns.all[name].classes)
    if separator and cells.sizes is None and not classes:
        cells = _parted(cells, separator)
    sets = LabelSets.of_sizes(np.ones(len(cells.codes), int) if cells.sizes is None else cells.sizes, cells.codes)
    sets, notes = sets.take(rows), []
    used = {cells.texts[code] for code in np.unique(sets.labels).tolist()}
    is_signed = not classes and used - {""} == {"-1", "1"}
    if is_signed and cells.sizes is not None:
        raise InputError(f"{table.path} has lists of 1 and -1 in the column {name}. Write 0 for an absent class.")
    known = used - {""} if is_signed else used - set(_UNKNOWN)
    if classes:
        label_of = {str(label): label for label in range(len(classes))}
        for text in sorted(known - label_of.keys()):
            raise InputError(
                f"{table.path} has the label {text:.60} in the column {name}, whose classes are 0 to "
                f"{len(classes) - 1:,}. Correct it, or copy the files again."
            )
    else:
        classes = sorted(known, key=natural_order)
        label_of = {text: label for label, text in enumerate(classes)}
        is_fraction = re.compile(r"-?\d+\.\d+(e-?\d+)?|\d+e-\d+").fullmatch
        if len(classes) > MOST_CLASSES or (columns.all[name].kind != "text" and any(map(is_fraction, classes))):
            raise InputError(
                f"{table.path} has fractions, or over {MOST_CLASSES:,} values, in the column {name}, so those are not "
                f"classes. Give another {table.flag('label_column', 'COLUMN')}."
            )
    sets = sets.renumbered(np.array([label_of.get(text, -1) for text in cells.texts], np.int32))
    is_known = np.bincount(sets.images[sets.labels < 0], minlength=len(sets)) == 0
    sets = sets.take(np.flatnonzero(is_known))
    may_be_vectors = cells.sizes is not None and classes in (["0", "1"], ["false", "true"])
    if may_be_vectors and (vectors := as_vectors(sets)):
        classes, sets, note = vectors
        notes.append(f"{table.path}: {note}")
    return Labels(classes if known else [], sets, is_known, cells.sizes is not None, notes)


def from_columns(columns: Columns, names: list[str], rows: np.ndarray, minus_one: str | None) -> Labels:
    table, cells = columns.table, ((each.texts, each.codes[rows]) for each in map(columns.cells, names))
    is_present, notes = presence(table, names, cells, minus_one, lambda _: str(table.path))
    return Labels(names, LabelSets.of_matrix(is_present), np.ones(len(rows), bool), True, notes)


def _parted(cells: Cells, separator: str) -> Cells:
    places: dict[str, int] = {}
    lists = ([places.setdefault(name, len(places)) for name in names_in(text, separator)] for text in cells.texts)
    sets = LabelSets.of(lists).take(cells.codes)
    return Cells(list(places), sets.labels, sets.sizes)
