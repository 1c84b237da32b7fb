"""What the fractal families share: a class is a system of affine maps, and an instance changes one coefficient."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pretrain.errors import InputError
from pretrain.formulas.csv_classes import MOST_MAPS, class_files, read_maps
from pretrain.formulas.formula import Formula
from pretrain.formulas.ranges import Wholes, bounds_of
from pretrain.formulas.search import Search
from pretrain.host.paths import user_path

MOST_POINTS = 10**7
LARGEST_SIZE = 4096


@dataclass(kw_only=True)
class Fractals(Formula):
    maps: Wholes = (2, 7)
    """How many maps a class has."""
    csv_folder: str | None = None
    """Take the classes from CSV files, one each, and do not search."""
    weights: tuple[float, ...] = ()
    """The factors by which an instance may multiply one coefficient of all maps."""
    points: int = 200_000
    """Length of the orbit that is drawn."""
    size: int = 362
    """The side of the canvas, in pixels."""

    coefficients: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("points", 1, MOST_POINTS)
        self.check("size", 16, LARGEST_SIZE)
        self._maps = bounds_of(self, "maps", 2, MOST_MAPS)
        if not all(abs(weight) <= 100 for weight in self.weights):
            raise InputError(f"{type(self).__name__}'s weights must be from -100 to 100, not {list(self.weights)}.")
        if self.csv_folder is not None and (unused := self.class_settings()):
            raise InputError(f"csv_folder replaces the search for classes. Leave out {' and '.join(unused)}.")

    def search(self) -> Search:
        raise NotImplementedError

    @cached_property
    def systems(self) -> list[np.ndarray]:
        """The maps of each class. A source draws an image as it opens, so no loader worker has to find them."""
        if self.csv_folder is None:
            return self.search().cached(self.class_indices)
        if (count := len(self._files)) < self.class_indices.stop:
            raise InputError(
                f"{self.csv_folder} holds {count:,} CSV files, but the set needs {self.class_indices.stop:,}. "
                f"Set classes{' and first_class' if self.first_class else f' to {count}'}, or copy the rest."
            )
        return [read_maps(self._files[index], self.coefficients) for index in self.class_indices]

    @cached_property
    def _files(self) -> list[Path]:
        return [] if self.csv_folder is None else class_files(user_path(self.csv_folder))

    def maps_of(self, class_index: int, instance: int = 0) -> np.ndarray:
        """Instances take the weights in turn, starting with none. The probabilities stay as they are."""
        maps = self.systems[self.class_indices.index(class_index)].copy()
        if turn := instance % (1 + self.coefficients * len(self.weights)):
            weight, coefficient = divmod(turn - 1, self.coefficients)
            maps[:, coefficient] *= self.weights[weight]
        return maps

    def class_settings(self) -> dict[str, Any]:
        search = self.search()
        chosen = {"maps": search.maps, search.threshold_name: search.threshold}
        return {name: value for name, value in chosen.items() if value != getattr(type(self), name)}

    def class_names(self) -> list[str]:
        if self.csv_folder is None:
            return super().class_names()
        pairs = zip(self.class_indices, self.systems, strict=True)
        return [f"{index:05}-{self.family}-csv-{zlib.crc32(maps.tobytes()):08x}" for index, maps in pairs]

    def notes(self) -> list[str]:
        note = f"{self.csv_folder}: only {self.classes:,} of its {len(self._files):,} CSV files are used; see classes"
        return [note] * (len(self._files) > self.classes)
