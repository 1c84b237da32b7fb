"""Data sets that are drawn, not stored: (class, instance) gives the pixels."""

from collections.abc import Callable
from functools import partial

from pretrain.formulas.contours import RCDB, VisualAtom
from pretrain.formulas.exfractaldb import OFDB3D, ExFractalDB
from pretrain.formulas.formula import Formula
from pretrain.formulas.fractaldb import OFDB, FractalDB

__all__ = ["NAMED_FORMULAS", "OFDB", "OFDB3D", "RCDB", "ExFractalDB", "Formula", "FractalDB", "VisualAtom"]

_SIZES = {"1k": 1_000, "21k": 21_000}

# The sets that have a name. Each holds what `init_args` would hold in YAML.
_IN_EACH_SIZE: dict[str, Callable[..., Formula]] = {
    "visualatom-{}": VisualAtom,
    "visualatom-{}-v2": partial(VisualAtom, frequencies=(0, 40), rings=64),
    "visualatom-{}-v3": partial(VisualAtom, rings=64, stroke=3),
    "visualatom-{}-v4": partial(VisualAtom, frequencies=(2, 20), stroke=3),
    "visualatom-{}-v5": partial(VisualAtom, per_instance=("vertices",)),
    # Steps are 1.5 times as long, which turns a noise of 1 to 3 into this.
    "visualatom-{}-v6": partial(
        VisualAtom, noise=(1.5, 4.5), amplitude=1.5, second_wave=0.5, start_amplitude=5.0, greys=(1, 255)
    ),
    "rcdb-{}": RCDB,
    "fractaldb-{}": FractalDB,
    "exfractaldb-{}": ExFractalDB,
    "ofdb-{}": OFDB,
    "ofdb-{}-plain": partial(OFDB, augmentation="none"),
    "ofdb-{}-texture": partial(OFDB, augmentation="texture"),
    "ofdb-{}-3d": OFDB3D,
}

_STUDIES: dict[str, Callable[..., Formula]] = {
    "visualatom-1k-freq2-20": partial(VisualAtom, frequencies=(2, 20)),
    "visualatom-1k-freq2-40": partial(VisualAtom, frequencies=(2, 40)),
    "visualatom-1k-rings60-200": partial(VisualAtom, rings=(60, 200)),
    "visualatom-1k-instance-freq": partial(VisualAtom, per_instance=("frequencies",)),
    "visualatom-1k-instance-vertices": partial(VisualAtom, per_instance=("vertices",)),
    "visualatom-1k-amplitude": partial(VisualAtom, amplitude=1.0),
}

NAMED_FORMULAS: dict[str, Callable[..., Formula]] = {
    name.format(size): partial(make, classes=classes)
    for name, make in _IN_EACH_SIZE.items()
    for size, classes in _SIZES.items()
} | _STUDIES
