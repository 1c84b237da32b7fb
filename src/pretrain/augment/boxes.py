"""Draws what is cropped, erased and mixed. The workers draw it all, so the device never waits for the host."""

import math
from random import Random
from typing import NamedTuple

from pretrain.settings.data import AugmentSettings, Size, sides_of

NOISE_STARTS = 1 << 20
"""How many different places of the device's noise table an erased box can be filled from."""
_TRIES = 10
_ERASED_AREA = (0.02, 1 / 3)
_ERASED_RATIO = (0.3, 1 / 0.3)


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Erasure(NamedTuple):
    box: Box
    noise_start: int


class Mix(NamedTuple):
    taken: float = 0.0
    """The partner's share of the image, and so of the target."""
    box: Box | None = None
    """With CutMix, where the partner shows. Otherwise the two are blended."""


def draw_crop(height: int, width: int, area: tuple[float, float], ratio: tuple[float, float], draws: Random) -> Box:
    """Inception's random crop. If none fits, the largest central one with an allowed ratio."""
    box = _draw_box(height, width, area, ratio, draws, spare=0)
    if box:
        return box
    box_height = min(height, max(1, round(width / ratio[0])))
    box_width = min(width, max(1, round(height * ratio[1])))
    return Box((height - box_height) // 2, (width - box_width) // 2, box_height, box_width)


def stretched(ratio: tuple[float, float], size: Size) -> tuple[float, float]:
    """A range of widths over heights that is to this size what `ratio` is to a square."""
    height, width = sides_of(size)
    return ratio[0] * (width / height), ratio[1] * (width / height)


def draw_erasure(augment: AugmentSettings, size: Size, draws: Random) -> Erasure | None:
    if draws.random() >= augment.erase_prob:
        return None
    box = _draw_box(*sides_of(size), _ERASED_AREA, stretched(_ERASED_RATIO, size), draws, spare=1)
    return Erasure(box, draws.randrange(NOISE_STARTS)) if box else None


def draw_mix(augment: AugmentSettings, size: Size, draws: Random) -> Mix:
    if not augment.mixes or draws.random() >= augment.mix_prob:
        return Mix()
    if augment.cutmix_alpha and (not augment.mixup_alpha or draws.random() < augment.cutmix_share):
        box = _draw_cut(*sides_of(size), draws.betavariate(augment.cutmix_alpha, augment.cutmix_alpha), draws)
        return Mix(box.height * box.width / math.prod(sides_of(size)), box)
    return Mix(draws.betavariate(augment.mixup_alpha, augment.mixup_alpha))


def _draw_cut(height: int, width: int, kept: float, draws: Random) -> Box:
    """A box of the image's shape that would leave the share `kept` of the image, cut off where it crosses the edge."""
    down, across = (int(side * math.sqrt(1 - kept)) for side in (height, width))
    top, left = draws.randrange(height) - down // 2, draws.randrange(width) - across // 2
    bottom, right = min(top + down, height), min(left + across, width)
    top, left = max(top, 0), max(left, 0)
    return Box(top, left, bottom - top, right - left)


def _draw_box(
    height: int, width: int, area: tuple[float, float], ratio: tuple[float, float], draws: Random, spare: int
) -> Box | None:
    for _ in range(_TRIES):
        pixels = draws.uniform(*area) * height * width
        aspect = math.exp(draws.uniform(math.log(ratio[0]), math.log(ratio[1])))
        box_height, box_width = round(math.sqrt(pixels / aspect)), round(math.sqrt(pixels * aspect))
        if 0 < box_height <= height - spare and 0 < box_width <= width - spare:
            top, left = draws.randint(0, height - box_height), draws.randint(0, width - box_width)
            return Box(top, left, box_height, box_width)
    return None
