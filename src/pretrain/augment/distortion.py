"""Colour jitter, grey, blur and solarisation, as DINO and DeiT III draw them."""

from random import Random

import numpy as np

from pretrain.augment import colour
from pretrain.draws import draw_real, draw_whole
from pretrain.errors import InputError
from pretrain.settings.data import AugmentSettings

FIRST, SECOND, LOCAL = range(3)
"""Which of a setting's three chances a view takes."""


class Distortion:
    """What is off takes no number from the draws, so it leaves a run's other augmentation as it is."""

    def __init__(self, augment: AugmentSettings, view: int = FIRST) -> None:
        self.augment = augment
        self.blur_prob, self.solarise_prob = (
            chance[view] if isinstance(chance, tuple | list) else chance
            for chance in (augment.blur_prob, augment.solarise_prob)
        )
        *factors, hue = augment.colour_jitter or (0, 0, 0, 0)
        if hue > 0.5:
            raise InputError(
                f"data.augment.colour_jitter: the hue is {hue}, but may be at most 0.5, half of the colour circle. "
                "Lower it: 0.1 is usual."
            )
        ranges = [*((max(0, 1 - most), 1 + most) for most in factors), (-hue, hue)]
        operations = (colour.brightness, colour.contrast, colour.saturation, colour.hue)
        self.jitters = [(apply, low, high) for apply, (low, high) in zip(operations, ranges, strict=True) if low < high]

    def __call__(self, image: np.ndarray, draws: Random) -> np.ndarray:
        if self.augment.three_augment:
            image = (self._grey, self._solarise, self._blur)[draw_whole(draws, 0, 2)](image, draws)
        for chance, apply in (
            (self.jitters and self.augment.jitter_prob, self._jitter),
            (self.augment.grey_prob, self._grey),
            (self.blur_prob, self._blur),
            (self.solarise_prob, self._solarise),
        ):
            if chance and draws.random() < chance:
                image = apply(image, draws)
        return image

    def _jitter(self, image: np.ndarray, draws: Random) -> np.ndarray:
        for apply, low, high in sorted(self.jitters, key=lambda _: draws.random()):
            image = apply(image, draw_real(draws, low, high))
        return image

    def _grey(self, image: np.ndarray, _: Random) -> np.ndarray:
        return colour.to_grey(image)

    def _blur(self, image: np.ndarray, draws: Random) -> np.ndarray:
        return colour.quick_blur(image, draw_real(draws, *self.augment.blur_radius))

    def _solarise(self, image: np.ndarray, _: Random) -> np.ndarray:
        return colour.solarize(image, 128)
