"""Decides whether stored weights keep their head."""

from collections.abc import Sequence
from typing import NamedTuple

from pretrain.errors import InputError
from pretrain.models.class_names import are_made_up
from pretrain.models.foreign import head_size
from pretrain.models.stored import StoredWeights


class HeadChoice(NamedTuple):
    rows: Sequence[int] | None
    """For each new class, its row of the stored head. None for a new head."""
    reason: str


def choose_head(weights: StoredWeights, classes: Sequence[str], fingerprint: str, keep: bool | None) -> HeadChoice:
    """An equal number of classes proves nothing: a formula's 1,000 are not ImageNet's."""
    size, stored = head_size(weights), weights.classes or []
    in_order, rows = range(len(classes)), {name: row for row, name in enumerate(stored)}
    by_name = [rows[name] for name in classes] if rows.keys() >= set(classes) else None
    if keep is False:
        return HeadChoice(None, "a new head, as model.keep_head asks")
    if keep:
        if by_name and not (are_made_up(classes) and size != len(classes)):
            return HeadChoice(by_name, "its head, as model.keep_head asks")
        if size == len(classes):
            return HeadChoice(in_order, "its head, as model.keep_head asks, with the classes taken in order")
        has = f"a head of {size:,} classes" if size else "no head"
        raise InputError(f"{weights.origin} has {has}, and data.train {len(classes):,} classes. Drop model.keep_head.")
    if size != len(classes):
        return HeadChoice(None, "a new head" + (f" in place of one for {size:,} classes" if size else ""))
    if fingerprint == weights.train_fingerprint:
        return HeadChoice(in_order, "its head, since the training data is the same")
    if are_made_up(stored) or are_made_up(classes):
        return HeadChoice(None, "a new head, since nothing shows that the classes are the same (see model.keep_head)")
    if by_name:
        return HeadChoice(by_name, "its head, since the classes are the same")
    return HeadChoice(None, "a new head, since the classes differ")
