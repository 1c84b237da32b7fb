"""VisualAtom (Takashima et al., CVPR 2023): noisy rings that two sine waves push outward."""

from random import Random
from typing import Any, NamedTuple

import numpy as np

from pretrain.draws import draws_for, seed_for
from pretrain.errors import InputError
from pretrain.formulas.formula import Formula
from pretrain.formulas.rings import Rings, draw_rings


class AtomClass(NamedTuple):
    """The parameters that all instances of a class share."""

    vertices: int
    rings: int
    noise: float
    spacing: float
    start_radius: int
    stretch_x: float
    stretch_y: float
    frequency_1: int
    frequency_2: int


class VisualAtom(Formula):
    """Grey 1 px rings on black. Each pair is the range, ends included, that a class draws from."""

    def __init__(
        self,
        vertices: tuple[int, int] = (200, 1000),
        rings: tuple[int, int] = (1, 200),
        frequencies: tuple[int, int] = (0, 20),
        noise: tuple[float, float] = (0.0, 4.0),
        spacing: tuple[float, float] = (0.0, 0.1),
        start_radius: tuple[int, int] = (10, 60),
        stretch: tuple[float, float] = (1.0, 2.0),
        amplitude: float = 0.5,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            vertices: Corners of each ring.
            rings: Rings in an image.
            frequencies: Periods of each of the two waves around a ring.
            noise: Gain of the noise, and the mean distance between rings.
            spacing: Extra distance between rings.
            start_radius: Radius of the ellipse that the rings grow from, in pixels.
            stretch: Stretch of that ellipse along each axis.
            amplitude: Height of both waves.
        """
        super().__init__(**kwargs)
        self.vertices = _checked("vertices", vertices, least=3)
        self.rings = _checked("rings", rings, least=1)
        self.frequencies = _checked("frequencies", frequencies)
        self.noise = _checked("noise", noise)
        self.spacing = _checked("spacing", spacing)
        self.start_radius = _checked("start_radius", start_radius)
        self.stretch = _checked("stretch", stretch)
        self.amplitude = amplitude
        if frequencies[0] == frequencies[1] != 0:
            raise InputError("VisualAtom's two waves differ in frequency: widen the range of frequencies.")

    def parameters_of(self, class_index: int) -> AtomClass:
        draws = draws_for("visualatom", self.seed, class_index)
        atom = AtomClass(
            vertices=_whole(draws, self.vertices),
            rings=_whole(draws, self.rings),
            noise=_real(draws, self.noise),
            spacing=_real(draws, self.spacing),
            start_radius=_whole(draws, self.start_radius),
            stretch_x=_real(draws, self.stretch),
            stretch_y=_real(draws, self.stretch),
            frequency_1=_whole(draws, self.frequencies),
            frequency_2=_whole(draws, self.frequencies),
        )
        while atom.frequency_1 == atom.frequency_2 != 0:
            atom = atom._replace(frequency_2=_whole(draws, self.frequencies))
        return atom

    def rings_of(self, class_index: int, instance: int) -> Rings:
        atom = self.parameters_of(class_index)
        draws = draws_for("visualatom", self.seed, class_index, instance)
        centre_x, centre_y = (_whole(draws, (0, 2 * self.size)) / 2 for _ in "xy")
        angles = np.arange(atom.vertices) * (2 * np.pi / atom.vertices)
        cos, sin = np.cos(angles), np.sin(angles)
        waves = np.sin(atom.frequency_1 * angles) + np.sin(atom.frequency_2 * angles)
        return Rings(
            x=centre_x + atom.start_radius * atom.stretch_x * cos,
            y=centre_y + atom.start_radius * atom.stretch_y * sin,
            cos=cos,
            sin=sin,
            growth=atom.noise + atom.spacing + self.amplitude * waves,
            noise_gain=atom.noise,
            number=atom.rings,
            key=seed_for("visualatom-noise", self.seed, class_index, instance),
        )

    def draw_window(self, class_index: int, instance: int, top: int, left: int, height: int, width: int) -> np.ndarray:
        return draw_rings(self.rings_of(class_index, instance), top, left, height, width)


def _checked(name: str, bounds: Any, least: int = 0) -> Any:
    if not least <= bounds[0] <= bounds[1]:
        raise InputError(f"VisualAtom's {name} must be [low, high] from {least} up, not {list(bounds)}.")
    return tuple(bounds)


# Pixels are a stored format, so both draws rest on random(), whose results Python keeps fixed.
def _whole(draws: Random, bounds: tuple[int, int]) -> int:
    return bounds[0] + int(draws.random() * (bounds[1] - bounds[0] + 1))


def _real(draws: Random, bounds: tuple[float, float]) -> float:
    return bounds[0] + draws.random() * (bounds[1] - bounds[0])
