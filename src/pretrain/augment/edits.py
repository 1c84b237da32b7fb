"""Draws what the device will erase and mix. The workers draw it, so the device never waits for the host."""

from random import Random
from typing import NamedTuple

from pretrain.augment.boxes import Box, draw_cut, draw_erased
from pretrain.settings.data import AugmentSettings

NOISE_STARTS = 1 << 20
"""How many different places of the device's noise table an erased box can be filled from."""


class Erasure(NamedTuple):
    box: Box
    noise_start: int


class Mix(NamedTuple):
    taken: float = 0.0
    """The partner's share of the image, and so of the target."""
    box: Box | None = None
    """With CutMix, where the partner shows. Otherwise the two are blended."""


def draw_erasure(augment: AugmentSettings, size: int, draws: Random) -> Erasure | None:
    box = draw_erased(size, draws) if draws.random() < augment.erase_prob else None
    return Erasure(box, draws.randrange(NOISE_STARTS)) if box else None


def draw_mix(augment: AugmentSettings, size: int, draws: Random) -> Mix:
    if not augment.mixes or draws.random() >= augment.mix_prob:
        return Mix()
    if augment.cutmix_alpha and (not augment.mixup_alpha or draws.random() < augment.cutmix_share):
        box = draw_cut(size, draws.betavariate(augment.cutmix_alpha, augment.cutmix_alpha), draws)
        return Mix(box.height * box.width / size**2, box)
    return Mix(draws.betavariate(augment.mixup_alpha, augment.mixup_alpha))
