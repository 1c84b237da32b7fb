"""Finds the maps of fractal classes by trial, once, and keeps them in the cache."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pretrain.draws import seed_for
from pretrain.errors import InputError
from pretrain.host.paths import cache_folders
from pretrain.runs.once import Product, obtain

FORMAT = 1
"""Raise it with any change to the files, or to the classes that are found."""
_CLASSES_A_FILE = 250
_CANDIDATES_AT_ONCE = 64
_MOST_CANDIDATES = 64_000


@dataclass(frozen=True)
class Search:
    """Each class has an endless list of candidates of its own, and is the first of them that is accepted."""

    family: str
    seed: int
    dimensions: int
    maps: tuple[int, int]
    """The fewest and the most that a candidate has."""
    accepts: Callable[[np.ndarray, float], bool]
    threshold: float
    threshold_name: str

    def candidates(self, bits: np.random.PCG64) -> np.ndarray:
        """The next few systems. Rows of zeros fill up those with fewer maps than the most."""
        fewest, most = self.maps
        # NumPy promises a bit generator's raw output for all versions, and not that of its distributions.
        uniform = (bits.random_raw((_CANDIDATES_AT_ONCE, most, self._columns)) >> np.uint64(11)) / 2.0**53
        counts = fewest + (uniform[:, :1, -1] * (most - fewest + 1)).astype(int)
        systems = 2 * uniform - 1
        systems[np.arange(most) >= counts] = 0
        volumes = abs(_determinants(systems, self.dimensions))
        systems[..., -1] = volumes / volumes.cumsum(axis=1)[:, -1:]  # cumsum adds in a fixed order
        return systems

    def find(self, class_index: int) -> np.ndarray:
        bits = np.random.PCG64(seed_for(self.family, self.seed, class_index))
        for _ in range(_MOST_CANDIDATES // _CANDIDATES_AT_ONCE):
            for system in self.candidates(bits):
                if self.accepts(system, self.threshold):
                    return system
        raise InputError(
            f"none of {_MOST_CANDIDATES:,} random fractals with {self.maps[0]} to {self.maps[1]} maps reaches the "
            f"{self.threshold_name} of {self.threshold}. Lower it, or allow other numbers of maps."
        )

    def cached(self, classes: range) -> list[np.ndarray]:
        """The system of each class. Those that no process has found yet are searched by all that want them."""
        starts = range(classes.start - classes.start % _CLASSES_A_FILE, classes.stop, _CLASSES_A_FILE)
        parts = [range(max(start, classes.start), min(start + _CLASSES_A_FILE, classes.stop)) for start in starts]
        found = obtain([self._product(part) for part in parts], f"searching {len(classes):,} {self.family} classes")
        return [system for systems in found for system in systems]

    @property
    def _columns(self) -> int:
        return self.dimensions * (self.dimensions + 1) + 1

    def _product(self, classes: range) -> Product[np.ndarray]:
        folder = f"{self.family}-v{FORMAT}-seed{self.seed}-maps{self.maps[0]}to{self.maps[1]}-{self.threshold}"
        name = f"{folder}/{classes[0]:05}-{classes[-1]:05}.maps"
        places = [cache / "fractals" / name for cache in cache_folders()]
        return Product(places, partial(self._read, name), partial(self._make, name, classes))

    def _make(self, name: str, classes: range) -> bytes:
        systems = np.array([self.find(index) for index in classes], "<f8").tobytes()
        return systems + _seal(name, systems)

    def _read(self, name: str, path: Path) -> np.ndarray | None:
        content = path.read_bytes()
        systems, seal = content[:-4], content[-4:]
        if seal != _seal(name, systems):
            return None
        return np.frombuffer(systems, "<f8").reshape(-1, self.maps[1], self._columns)


def _seal(name: str, systems: bytes) -> bytes:
    return zlib.crc32(name.encode() + systems).to_bytes(4)


def _determinants(systems: np.ndarray, dimensions: int) -> np.ndarray:
    """Written out, because LAPACK's rounding depends on the CPU."""
    if dimensions == 2:
        a, b, c, d = systems.T[:4]
        return (a * d - b * c).T
    a, b, c, d, e, f, g, h, i = systems.T[:9]
    return (a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)).T
