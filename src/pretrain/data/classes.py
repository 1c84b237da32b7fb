"""One class list, from the training set, and how another split's labels map onto it."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pretrain.data.labels.text import separator_among
from pretrain.data.source import Source, numbered_classes
from pretrain.errors import InputError, some_of


class LabelMap(NamedTuple):
    to_model: np.ndarray
    """For each label of the split, the model's output."""
    notes: Sequence[str] = ()


def has_class_folders(source: Source) -> bool:
    return source.kind().startswith("class folders")


def refuse_empty_classes(train: Source, key: str, otherwise: str = "choose an objective.name without labels") -> None:
    """Other trainers would count them, and number the rest differently."""
    if train.empty_classes:
        raise InputError(
            f"{key} has class folders without images: {some_of(train.empty_classes)}. "
            f"Fill them, or move them out of the data. If the folders are not classes, {otherwise}."
        )


def training_classes(train: Source, num_classes: int | None) -> list[str]:
    refuse_empty_classes(train, "data.train")
    found = len(train.classes)
    if num_classes is None:
        if found == 1:
            raise InputError(
                f"data.train has only the class {train.classes[0]}. If that folder holds the class folders, give it "
                "as data.train. If one class is meant, set data.num_classes to 1. If the images have no labels, "
                "pre-train with `--config unlabelled/folder`, or set objective.name."
            )
        used = train.used_labels()
        if used and len(used) < found / 2:
            raise InputError(
                f"data.train has the label {found - 1:,}, but only {len(used):,} different labels. If that one is "
                f"out of range, correct it; if not, set data.num_classes to {found} or more."
            )
        return list(train.classes)
    if not train.numbered:
        if num_classes != found:
            raise InputError(
                f"data.num_classes is {num_classes}, but data.train has {found:,} classes. Leave data.num_classes out."
            )
        return list(train.classes)
    if found > num_classes:
        raise InputError(_out_of_range("data.train", train, num_classes, "Correct it, or raise data.num_classes."))
    return numbered_classes(num_classes)


def map_labels(split: Source, key: str, classes: Sequence[str]) -> LabelMap:
    """Numbers are taken as they are; names are looked up, so a split may lack classes."""
    if split.numbered:
        return _map_numbers(split, key, classes)
    positions = {_composed(name): position for position, name in enumerate(classes)}
    model_is_numbered = list(classes) == numbered_classes(len(classes))
    names = [str(int(name)) if model_is_numbered and name.isdecimal() else _composed(name) for name in split.classes]
    unknown = [name for name in names if name not in positions]
    if not unknown:
        return LabelMap(np.array([positions[name] for name in names]))
    if model_is_numbered and len(names) == len(classes):
        note = f"{key}: the model's classes have no names, so these are taken in order: {some_of(split.classes)}"
        return LabelMap(np.arange(len(classes)), [note])
    if all(map(str.isdecimal, names)) and not any(map(str.isdecimal, classes)) and max(map(int, names)) < len(classes):
        places = [int(name) for name in names]
        if 0 in places:  # or they may be counted from 1
            return LabelMap(np.array(places), [_places_note(key, [f"{at} = {classes[at]}" for at in places])])
    raise InputError(
        f"{key} has classes that the model is not trained on: {some_of(unknown)}. "
        f"Its {len(classes):,} classes are {some_of(classes)}. Use a split of the data that it trains on"
        + (", or name the head's classes with --model.class_names FILE." if model_is_numbered else ".")
        + f" If these are lists of classes, give --{key}.label_separator."
        * bool("." in key and separator_among(unknown))
    )


def map_any_labels(split: Source, key: str, classes: Sequence[str]) -> LabelMap:
    """For an objective that needs none. Labels that cannot be mapped are all 0."""
    zeros = np.zeros(max(1, len(split.classes)), np.int64)
    try:
        return map_labels(split, key, classes) if classes and split.classes else LabelMap(zeros)
    except InputError:
        return LabelMap(zeros, [f"{key} has other classes than data.train, so its labels are all taken as 0"])


def _map_numbers(split: Source, key: str, classes: Sequence[str]) -> LabelMap:
    if len(split.classes) > len(classes):
        raise InputError(_out_of_range(key, split, len(classes), "Use a split of the data that it trains on."))
    pairs = [f"{label} = {name}" for label, name in enumerate(classes) if not (name.isdecimal() and int(name) == label)]
    return LabelMap(np.arange(len(split.classes)), [_places_note(key, pairs)] if pairs else [])


def _places_note(key: str, pairs: list[str]) -> str:
    return f"{key} has only numbers as labels, which are taken as the model's classes in order: {some_of(pairs)}"


def _composed(name: str) -> str:
    """macOS spells a folder's name with other code points than a spreadsheet does."""
    return unicodedata.normalize("NFC", name)


def _out_of_range(key: str, source: Source, classes: int, fix: str) -> str:
    indices = range(min(len(source), 200_000))
    found = ((index, label) for index in indices for label in source.label_set(index) if label >= classes)
    sample, label = next(found, (None, len(source.classes) - 1))
    where = "" if sample is None else f" ({source.name_of(sample)})"
    return f"{key}: the label {label}{where} is out of range: the model has the classes 0 to {classes - 1}. {fix}"
