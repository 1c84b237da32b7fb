"""FractalDB (Kataoka et al., ACCV 2020), and its one-instance form OFDB (Nakamura et al., ICCV 2023)."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, get_args

import cv2
import numpy as np

from pretrain.draws import seed_for
from pretrain.errors import InputError
from pretrain.formulas.chaos import dice, plot
from pretrain.formulas.fractals import Fractals
from pretrain.formulas.search import Search

Patch = Literal["pattern", "texture", "point"]
Augmentation = Literal["pattern", "texture", "none"]

_MARGIN = 6
_GREY = 127
_BLOCK = np.ones((3, 3), np.uint8)
_SEARCH_POINTS, _SEARCH_SIZE = 100_000, 512
_PREVIEWS = ((10, 0.8), (4, 0.92))
"""How many times smaller each is along a side, and the share of the fill rate that it has to show."""


def fill_of(maps: np.ndarray) -> float:
    """The share of the canvas that the orbit lights, or -1 if it does not stay finite."""
    pixels, finite = plot(maps, dice(_SEARCH_POINTS), _SEARCH_SIZE, _MARGIN)
    return np.count_nonzero(pixels) / _SEARCH_SIZE**2 if finite else -1


def passes_previews(maps: np.ndarray, fill_rate: float) -> bool:
    """Small canvases with as many points a pixel. They hide gaps, so what is sparse there is sparse at full size."""
    for shrink, share in _PREVIEWS:
        pixels, finite = plot(maps, dice(_SEARCH_POINTS // shrink**2), (_SEARCH_SIZE - 2 * _MARGIN) // shrink, 0)
        if not finite or np.count_nonzero(pixels) < share * fill_rate * (_SEARCH_SIZE / shrink) ** 2:
            return False
    return True


def _accepts(maps: np.ndarray, fill_rate: float) -> bool:
    return passes_previews(maps, fill_rate) and fill_of(maps) >= fill_rate


def _require_one_of(choices: object, name: str, value: str) -> None:
    if value not in get_args(choices):
        raise InputError(f"{name} must be one of {', '.join(get_args(choices))}, not {value}.")


@dataclass(kw_only=True)
class FractalDB(Fractals):
    fill_rate: float = 0.2
    """The least share of a 512 px canvas that 100,000 points of a class light."""
    weights: tuple[float, ...] = (0.6, 1.4, 0.2, 1.8)
    """The factors by which an instance may multiply one coefficient of all maps."""
    patch: Patch = "pattern"
    """What a point leaves: 3 x 3 random pixels that are on or off, or of any grey; or one pixel."""
    flips: bool = True
    """Whether instances take the four flips in turn."""

    coefficients: ClassVar[int] = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("fill_rate", 0, 0.3)  # so few points light 31% of the canvas even if they are spread evenly
        _require_one_of(Patch, "patch", self.patch)

    def search(self) -> Search:
        return Search(self.family, self.seed, 2, self._maps, _accepts, float(self.fill_rate), "fill_rate")

    def draw(self, class_index: int, instance: int) -> np.ndarray:
        hits, _ = plot(self.maps_of(class_index, instance), dice(self.points), self.size, _MARGIN)
        pixels = self._painted(hits, seed_for(self.family, self.seed, class_index, instance))
        # 4 flips and 25 weights have no common factor, so each 100 instances hold every pair.
        flip = instance % 4 if self.flips else 0
        return np.ascontiguousarray(pixels[:: 1 if flip & 1 else -1, :: -1 if flip & 2 else 1])  # unflipped, y is up

    def _painted(self, hits: np.ndarray, key: int) -> np.ndarray:
        """Whichever random patch covers a pixel last, the pixel is random. So each is drawn once, not once a point."""
        if self.patch == "point":
            return hits & _GREY
        noise = np.random.PCG64(key).random_raw(hits.size // 8 + 1).view(np.uint8)[: hits.size].reshape(hits.shape)
        greys = noise if self.patch == "texture" else (noise & 1) * np.uint8(_GREY)
        return cv2.bitwise_and(cv2.dilate(hits, _BLOCK), greys)


@dataclass(kw_only=True)
class OFDB(FractalDB):
    """One image of each FractalDB class. Further instances differ from it only in their patches."""

    instances: int = 1
    augmentation: Augmentation = "pattern"
    """The patches that each access in training draws afresh. With none, one pattern stays."""
    weights: tuple[float, ...] = field(default=(), init=False)
    patch: Patch = field(default="pattern", init=False)
    flips: bool = field(default=False, init=False)

    family: ClassVar[str] = FractalDB.family

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_one_of(Augmentation, "augmentation", self.augmentation)
        if self.augmentation != "none":
            self.patch, self.fresh_instances = self.augmentation, 2**48
