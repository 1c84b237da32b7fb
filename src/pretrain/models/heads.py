"""Which row of a stored head is which class, and whether the head is kept."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pretrain.errors import InputError, some_of
from pretrain.models.class_names import are_made_up, read_class_names
from pretrain.models.foreign import head_size
from pretrain.models.stored import StoredWeights
from pretrain.settings.model import ClassOrder

_NAME_THEM = "--model.class_names FILE names them"


class HeadChoice(NamedTuple):
    rows: Sequence[int] | None
    """For each new class, its row of the stored head. None for a new head."""
    reason: str
    notes: Sequence[str] = ()


def with_classes(weights: StoredWeights, names_file: str | None, order: ClassOrder | None) -> StoredWeights:
    """What the user knows of the head."""
    if names_file:
        names, size = read_class_names(Path(names_file)), head_size(weights)
        if len(names) != size:
            has = f"a head of {size:,} classes" if size else "no head"
            raise InputError(
                f"{names_file} has {len(names):,} names, and {weights.origin} {has}. List its classes, one a line and "
                "without a heading, or drop model.class_names."
            )
        weights = replace(weights, classes=names, train_fingerprint=None)
    if order and weights.classes:
        raise InputError(f"the classes of {weights.origin} have names, so they need no model.class_order. Drop it.")
    return replace(weights, class_order=order, is_order_given=True) if order else weights


def unnamed_rows(
    weights: StoredWeights, size: int, classes: Sequence[str], timms: Sequence[int]
) -> tuple[list[int], list[str]]:
    """The rows of these classes in a head without names, given those in timm's order. With a note, if it is a guess."""
    folders = classes if len(classes) == size else [*classes, *map(str, sorted(set(range(size)) - set(timms)))]
    if len(classes) != size and any(name != str(row) for name, row in zip(classes, timms, strict=True)):
        torchvisions = list(timms)  # padded with zeros, so that both orders agree
    else:
        places = {name: row for row, name in enumerate(sorted(folders))}
        torchvisions = [places[name] for name in classes]
    orders = {"timm": list(timms), "torchvision": torchvisions}
    order = weights.class_order or "timm"
    rows, other = orders[order], next(each for each in orders if each != order)
    differing = [at for at, row in enumerate(rows) if row != orders[other][at]]
    shown = some_of(f"{classes[at]} = {rows[at]}" for at in differing or range(len(rows)))
    if len(classes) != size:
        guess = f"guessed that its {size:,} classes were folders named 0 to {size - 1}, in {order}'s order: {shown}"
        return rows, [f"warning: the head has no class names; {guess}. {_NAME_THEM}"]
    if weights.is_order_given or not (differing or any(not name.isdecimal() for name in classes)):
        return rows, []
    basis = f", as {weights.script} does" if weights.class_order else ""
    guess = f"the head has no class names; guessed that it numbers these in {order}'s order{basis}: {shown}."
    if not differing:
        return rows, [f"{guess} {_NAME_THEM}"]
    theirs = some_of(f"{classes[at]} = {orders[other][at]}" for at in differing)
    return rows, [f"{'warning: ' * (not basis)}{guess} --model.class_order {other} gives {theirs}. {_NAME_THEM}"]


def choose_head(
    weights: StoredWeights, classes: Sequence[str], fingerprint: str, keep: bool | None, numbered: bool = False
) -> HeadChoice:
    """An equal number of classes proves nothing: a formula's 1,000 are not ImageNet's."""
    size, stored = head_size(weights), weights.classes or []
    in_order, rows = range(len(classes)), {name: row for row, name in enumerate(stored)}
    by_name = [rows[name] for name in classes] if rows.keys() >= set(classes) else None
    if keep is False:
        return HeadChoice(None, "a new head, as model.keep_head asks")
    if keep:
        if by_name and not (are_made_up(classes) and size != len(classes)):
            return HeadChoice(by_name, "its head, as model.keep_head asks")
        if size == len(classes) and not (stored or numbered):
            guessed, notes = unnamed_rows(weights, len(classes), classes, in_order)
            return HeadChoice(guessed, "its head, as model.keep_head asks", notes)
        if size == len(classes):
            return HeadChoice(in_order, "its head, as model.keep_head asks, with the classes taken in order")
        has = f"a head of {size:,} classes" if size else "no head"
        raise InputError(f"{weights.origin} has {has}, and data.train {len(classes):,} classes. Drop model.keep_head.")
    if size != len(classes):
        return HeadChoice(None, "a new head" + (f" in place of one for {size:,} classes" if size else ""))
    if fingerprint == weights.train_fingerprint:
        return HeadChoice(in_order, "its head, since the training data has the same names and labels")
    if are_made_up(stored) or are_made_up(classes):
        return HeadChoice(None, "a new head, since nothing shows that the classes are the same (see model.keep_head)")
    if by_name:
        return HeadChoice(by_name, "its head, since the classes are the same")
    return HeadChoice(None, "a new head, since the classes differ")
