"""A formula as a source: every image is drawn when it is needed."""

from random import Random

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.source import Source, checksum
from pretrain.draws import draw_whole
from pretrain.errors import InputError
from pretrain.formulas.formula import MOST_INSTANCES, Formula


class DrawnSource(Source):
    def __init__(self, formula: Formula, instances: range | None = None) -> None:
        """Given `instances`, it holds exactly those, and none is drawn afresh."""
        self.formula = formula
        self.instances = range(formula.instances) if instances is None else instances
        self._fresh_instances = formula.fresh_instances if instances is None else 0
        # The first image also finds the classes and compiles the kernels, which the loader's workers then inherit.
        _check_drawing(formula, self.instances.start)
        self.classes = formula.class_names()
        self.notes = formula.notes()

    def held_out(self, instances: int) -> "DrawnSource":
        """The same classes, with instances that this source never shows."""
        if instances > MOST_INSTANCES:
            raise InputError(f"data.held_out_instances is {instances:,}, but the most is {MOST_INSTANCES:,}. Lower it.")
        first = max(self.instances.stop, self._fresh_instances)
        return DrawnSource(self.formula, range(first, first + instances))

    def __len__(self) -> int:
        return len(self.classes) * len(self.instances)

    def label(self, index: int) -> int:
        return index // len(self.instances)

    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.classes)), len(self.instances))

    def picture(self, index: int) -> Picture:
        class_index, instance = self._drawing(index)

        def vary(draws: Random) -> Picture:
            return self._picture(class_index, draw_whole(draws, 0, self._fresh_instances - 1))

        return self._picture(class_index, instance)._replace(vary=vary if self._fresh_instances else None)

    def kind(self) -> str:
        return f"{type(self.formula).__name__}, drawn on the fly"

    def name_of(self, index: int) -> str:
        return "class {}, instance {}".format(*self._drawing(index))

    def fingerprint(self) -> str:
        # Names and pixels, not settings: a formula may gain settings and still draw the same images.
        drawings = [self.picture(index).whole() for index in (0, len(self) // 2, len(self) - 1)]
        fresh = [self._fresh_instances] if self._fresh_instances else []
        return checksum(self.classes, self.instances, *(pixels.tobytes() for pixels in drawings), *fresh)

    def _picture(self, class_index: int, instance: int) -> Picture:
        size = self.formula.size
        return Picture(size, size, lambda box: self.formula.draw_window(class_index, instance, *box))

    def _drawing(self, index: int) -> tuple[int, int]:
        label, instance = divmod(int(index), len(self.instances))
        return self.formula.first_class + label, self.instances[instance]


def _check_drawing(formula: Formula, instance: int) -> None:
    pixels: object = formula.draw(formula.first_class, instance)
    grey = (formula.size, formula.size)
    if not (isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8 and pixels.shape in (grey, (*grey, 3))):
        found = f"{pixels.dtype} of shape {pixels.shape}" if isinstance(pixels, np.ndarray) else type(pixels).__name__
        raise InputError(
            f"{type(formula).__name__} draws {found}. With its size of {formula.size}, it must return a NumPy array "
            f"of uint8 and of shape {grey} or {(*grey, 3)}."
        )
    if not np.array_equal(pixels.copy(), formula.draw(formula.first_class, instance)):
        raise InputError(
            f"{type(formula).__name__} draws one instance differently each time, so no run could resume on it. "
            "Take all randomness from self.draws(class_index, instance)."
        )
