"""Which row of a stored head is which class, and whether the head is kept."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pretrain.errors import InputError, some_of
from pretrain.models.formats.class_names import are_made_up, imagenet_synsets, read_class_names
from pretrain.models.formats.stored import StoredWeights
from pretrain.settings.model import ClassOrder

NAME_THEM = "To name them, give --model.class_names FILE"


class HeadChoice(NamedTuple):
    rows: Sequence[int] | None
    """For each new class, its row of the stored head. None for a new head."""
    reason: str
    notes: Sequence[str] = ()


def with_classes(weights: StoredWeights, names_file: str | None, order: ClassOrder | None) -> StoredWeights:
    """What the user knows of the head."""
    if names_file:
        names, size = read_class_names(Path(names_file)), weights.head_size
        if len(names) != size:
            has = f"a head of {size:,} classes" if size else "no head"
            raise InputError(
                f"{names_file} has {len(names):,} names, but {weights.origin} has {has}. List its classes, one per "
                "line and without a heading, or drop model.class_names."
            )
        weights = replace(weights, classes=names, train_fingerprint=None)
    if order and weights.classes:
        raise InputError(f"the classes of {weights.origin} have names, so they need no model.class_order. Drop it.")
    return replace(weights, class_order=order, is_order_given=True) if order else weights


def unnamed_rows(
    weights: StoredWeights, size: int, classes: Sequence[str], timms: Sequence[int], are_folders: bool = True
) -> tuple[list[int], list[str]]:
    """The rows of these classes in a head without names, given those in timm's order. With a note, if it is a guess."""
    if len(weights.listed_classes) == size and {*classes} <= {*weights.listed_classes} and not weights.is_order_given:
        return list(map({name: row for row, name in enumerate(weights.listed_classes)}.__getitem__, classes)), []
    are_rows = list(classes) == list(map(str, timms))
    folders = list(map(str, range(size))) if are_rows else classes
    places = {name: row for row, name in enumerate(sorted(folders))}
    # Else they are some of its numbers, padded with zeros, so that both orders agree.
    orders = {"timm": list(timms), "torchvision": [places[name] for name in classes] if len(folders) == size else timms}
    order = weights.class_order or "timm"
    if are_rows and not weights.is_order_given:  # a table's numbers, or ImageNetV2's folders, mean the rows themselves
        is_imagenets = bool(imagenet_synsets(size))
        if not are_folders and (is_imagenets or order == "timm"):
            return list(timms), []
        order = order if are_folders and not is_imagenets else "timm"
    rows, other = list(orders[order]), next(each for each in orders if each != order)
    differing = [at for at, row in enumerate(rows) if row != orders[other][at]]
    if len(classes) == size and (weights.is_order_given or not (differing or not all(map(str.isdecimal, classes)))):
        return rows, []

    def shown(of: Sequence[int]) -> str:
        return some_of(f"{classes[at]} = {of[at]}" for at in differing or range(len(rows)))

    follows_script = order == weights.class_order and not weights.is_order_given
    guess = f"it numbers these in {order}'s order" + f", as {weights.script} does" * follows_script
    if len(classes) != size:
        guess = f"its {size:,} classes were named 0 to {size - 1}, and that {guess}"
    otherwise = f" --model.class_order {other} gives {shown(orders[other])}." * bool(differing)
    is_doubtful = len(classes) != size or (bool(differing) and (are_rows or not follows_script))
    note = f"the head has no class names; guessed that {guess}: {shown(rows)}.{otherwise} {NAME_THEM}"
    return rows, ["warning: " * is_doubtful + note]


def choose_head(
    weights: StoredWeights, classes: Sequence[str], fingerprint: str, keep: bool | None, are_folders: bool = True
) -> HeadChoice:
    """An equal number of classes proves nothing: a formula's 1,000 are not ImageNet's."""
    size, stored = weights.head_size, weights.classes or []
    in_order, rows = range(len(classes)), {name: row for row, name in enumerate(stored)}
    by_name = [rows[name] for name in classes] if rows.keys() >= set(classes) else None
    if keep is False:
        return HeadChoice(None, "a new head, as model.keep_head asks")
    if keep:
        if by_name and not (are_made_up(classes) and size != len(classes)):
            return HeadChoice(by_name, "its head, as model.keep_head asks")
        if size == len(classes) and not stored:
            guessed, notes = unnamed_rows(weights, len(classes), classes, in_order, are_folders)
            return HeadChoice(guessed, "its head, as model.keep_head asks", notes)
        if size == len(classes):
            return HeadChoice(in_order, "its head, as model.keep_head asks, with the classes taken in order")
        has = f"a head of {size:,} classes" if size else "no head"
        raise InputError(
            f"{weights.origin} has {has}, but data.train has {len(classes):,} classes. Drop model.keep_head."
        )
    if size != len(classes):
        return HeadChoice(None, "a new head" + (f" in place of one for {size:,} classes" if size else ""))
    if fingerprint == weights.train_fingerprint:
        return HeadChoice(in_order, "its head, since the training data has the same names and labels")
    if are_made_up(stored) or are_made_up(classes):
        return HeadChoice(None, "a new head, since nothing shows that the classes are the same (see model.keep_head)")
    if by_name:
        return HeadChoice(by_name, "its head, since the classes are the same")
    return HeadChoice(None, "a new head, since the classes differ")
