"""Data sets that are drawn, not stored: (class, instance) gives the pixels."""

from collections.abc import Callable
from functools import partial

from pretrain.formulas.formula import Formula
from pretrain.formulas.visualatom import VisualAtom

__all__ = ["NAMED_FORMULAS", "Formula", "VisualAtom"]

NAMED_FORMULAS: dict[str, Callable[..., Formula]] = {
    "visualatom-1k": partial(VisualAtom, classes=1_000),
    "visualatom-21k": partial(VisualAtom, classes=21_000),
}
