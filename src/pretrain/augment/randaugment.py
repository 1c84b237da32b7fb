"""RandAugment, from timm's strings (`rand-m9-mstd0.5-inc1`) and with timm's distributions."""

import re
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np

from pretrain.augment import colour, deep, geometry
from pretrain.errors import InputError


class Operation(NamedTuple):
    apply: Callable[..., np.ndarray]
    argument: Callable[[float, int], float] | None = None
    """From the strength (the magnitude over 10) and a random sign."""
    geometric: bool = False


def _around_one(strength: float, sign: int) -> float:
    return max(0.1, 1 + sign * 0.9 * strength)


_ENHANCERS = {
    "Color": colour.saturation,
    "Contrast": colour.contrast,
    "Brightness": colour.brightness,
    "Sharpness": colour.sharpness,
}
OPERATIONS = {
    "AutoContrast": Operation(colour.auto_contrast),
    "Equalize": Operation(colour.equalize),
    "Invert": Operation(colour.invert),
    "Posterize": Operation(colour.posterize, lambda s, _: int(4 * s)),
    "PosterizeIncreasing": Operation(colour.posterize, lambda s, _: 4 - int(4 * s)),
    "Solarize": Operation(colour.solarize, lambda s, _: min(256, int(256 * s))),
    "SolarizeIncreasing": Operation(colour.solarize, lambda s, _: max(0, 256 - int(256 * s))),
    "SolarizeAdd": Operation(colour.solarize_add, lambda s, _: min(128, int(110 * s))),
    **{name: Operation(apply, lambda s, _: 0.1 + 1.8 * s) for name, apply in _ENHANCERS.items()},
    **{f"{name}Increasing": Operation(apply, _around_one) for name, apply in _ENHANCERS.items()},
    "Desaturate": Operation(colour.saturation, lambda s, _: max(0.0, 0.5 - 0.5 * s)),
    "GaussianBlur": Operation(colour.blur, lambda s, _: min(2.0, 0.1 + 1.9 * s)),
    "Rotate": Operation(geometry.rotate, lambda s, sign: sign * 30 * s, geometric=True),
    "ShearX": Operation(geometry.shear_x, lambda s, sign: sign * 0.3 * s, geometric=True),
    "ShearY": Operation(geometry.shear_y, lambda s, sign: sign * 0.3 * s, geometric=True),
    "TranslateXRel": Operation(geometry.translate_x, lambda s, sign: sign * 0.45 * s, geometric=True),
    "TranslateYRel": Operation(geometry.translate_y, lambda s, sign: sign * 0.45 * s, geometric=True),
}

MOST_OPERATIONS = 100
_NUMBER = r"\d+(?:\.\d*)?"
_PART = re.compile(rf"(mstd|p)({_NUMBER})|(mmax|m|n)(\d{{1,9}})|(inc)([01])|(t)(weights|3aw|3a)")


class RandAugment:
    def __init__(self, recipe: str, fill: tuple[int, ...], interpolation: str) -> None:
        # timm stays the owner of which operations a string selects, and how often.
        from timm.data.auto_augment import rand_augment_choices

        parts = _parse(recipe)
        self.magnitude = float(parts.get("m", 10))
        self.magnitude_std = float(parts.get("mstd", 0))
        self.magnitude_max = float(parts.get("mmax", 0)) or 10.0
        self.layers = int(parts.get("n", 2))
        self.probability = float(parts.get("p", 0.5))
        choices = rand_augment_choices(parts.get("t", ""), increasing=parts.get("inc") == "1")
        self.names: list[str] = list(choices)
        self.weights: list[float] | None = list(choices.values()) if isinstance(choices, dict) else None
        if self.weights and self.layers > len(self.names):
            raise InputError(
                f"data.augment.rand_augment: {recipe} has only {len(self.names)} operations to choose from: lower n."
            )
        if self.layers > MOST_OPERATIONS:
            raise InputError(f"data.augment.rand_augment: n is {self.layers}, but may be at most {MOST_OPERATIONS}.")
        self.interpolation = interpolation
        self.colour_fill = np.resize(np.array(fill, np.uint8), 3)
        self.grey_fill = colour.to_grey(self.colour_fill.reshape(1, 1, 3)).ravel()

    def __call__(self, image: np.ndarray, draws: Random) -> np.ndarray:
        for name, arguments in self.draw(draws):
            operation = OPERATIONS[name]
            if operation.geometric:
                fill = self.grey_fill if image.ndim == 2 else self.colour_fill
                sampling = geometry.Sampling(draw_cubic(self.interpolation, draws), fill)
                image = operation.apply(image, *arguments, sampling)
            else:
                image = operation.apply(image, *arguments)
        return image

    def draw(self, draws: Random) -> list[tuple[str, tuple[float, ...]]]:
        """The operations for one image, each with its arguments."""
        drawn: list[tuple[str, tuple[float, ...]]] = []
        for name in self._draw_names(draws):
            if draws.random() < self.probability:
                argument = OPERATIONS[name].argument
                strength, sign = self._draw_magnitude(draws) / 10, draws.choice((-1, 1))
                drawn.append((name, (argument(strength, sign),) if argument else ()))
        return drawn

    def _draw_names(self, draws: Random) -> list[str]:
        if self.weights is None:
            return draws.choices(self.names, k=self.layers)
        names: list[str] = []
        while len(names) < self.layers:  # a weighted set is drawn without replacement
            names += set(draws.choices(self.names, self.weights)) - set(names)
        return names

    def _draw_magnitude(self, draws: Random) -> float:
        if self.magnitude_std > 100:  # timm's way to ask for a uniform magnitude
            magnitude = draws.uniform(0, self.magnitude)
        else:
            magnitude = draws.gauss(self.magnitude, self.magnitude_std)
        return min(max(magnitude, 0), self.magnitude_max)


class GeometricRandAugment(RandAugment):
    """For images that keep their depth. An operation on colours or 8-bit levels is drawn as usual, and passed over."""

    def __init__(self, recipe: str, mean: tuple[float, ...], interpolation: str) -> None:
        super().__init__(recipe, (0,), interpolation)
        self.mean = mean

    def __call__(self, image: np.ndarray, draws: Random) -> np.ndarray:
        for name, arguments in self.draw(draws):
            if OPERATIONS[name].geometric:
                image = deep.warp(image, name, arguments[0], draw_cubic(self.interpolation, draws), self.mean)
        return image


def draw_cubic(interpolation: str, draws: Random) -> bool:
    return draws.random() < 0.5 if interpolation == "random" else interpolation == "bicubic"


def _parse(recipe: str) -> dict[str, str]:
    kind, *texts = recipe.split("-")
    parts = {}
    for text in texts if kind == "rand" else [kind]:
        match = _PART.fullmatch(text)
        if kind != "rand" or not match:
            raise InputError(
                f"data.augment.rand_augment: cannot read '{text}' in '{recipe}'. Write rand, then any of "
                "-m9, -n2, -p0.5, -mstd0.5, -mmax10, -inc1, -tweights, -t3a and -t3aw, with your numbers; or null."
            )
        name, value = filter(None, match.groups())
        parts[name] = value
    return parts
