"""VisualAtom and RCDB: grey rings that grow from an ellipse."""

import operator
from bisect import bisect
from dataclasses import dataclass
from itertools import accumulate, repeat
from random import Random
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from pretrain.draws import draw_real, draw_whole, seed_for
from pretrain.errors import InputError
from pretrain.formulas.ranges import Parameter, RangedFormula, Reals, Wholes, bounds_of, for_x_and_y
from pretrain.formulas.rings import Rings, trace_rings
from pretrain.formulas.strokes import WIDEST_STROKE, draw_polygons
from pretrain.formulas.trigonometry import cos_and_sin


def _draw_half_pixel(draws: Random, low: int, high: int) -> float:
    return draw_whole(draws, 2 * low, 2 * high) / 2


_SHAPE = {
    "vertices": Parameter(draw_whole, 3, 5000),
    "rings": Parameter(draw_whole, 1, 1000),
    "noise": Parameter(draw_real, 0, 20),
    "spacing": Parameter(draw_real, 0, 100),
    "start_radius": Parameter(draw_whole, 0, 1000),
    "stretch": Parameter(for_x_and_y(draw_real), 0, 10),
}
_LOOK = {
    "centre": Parameter(for_x_and_y(_draw_half_pixel), -1000, 2000, per_instance=True),
    "stroke": Parameter(draw_whole, 1, WIDEST_STROKE, per_instance=True),
    "background": Parameter(draw_whole, 0, 255, per_instance=True),
}


@dataclass(kw_only=True)
class Contours(RangedFormula):
    vertices: Wholes = (200, 1000)
    """Corners of each ring."""
    rings: Wholes = (1, 200)
    """Rings in an image."""
    noise: Reals = (0.0, 4.0)
    """Gain of the noise, and the mean distance between rings."""
    spacing: Reals = (0.0, 0.1)
    """Extra distance between rings."""
    start_radius: Wholes = (10, 60)
    """Radius of the ellipse that the rings grow from, in pixels."""
    stretch: Reals = (1.0, 2.0)
    """Stretch of that ellipse along each axis."""
    centre: Wholes = (0, 512)
    """Its place along each axis, in pixels."""
    stroke: Wholes = 1
    """Width of the lines, in pixels."""
    background: Wholes = 0
    """Grey of the canvas."""
    greys: Wholes = (0, 255)
    """Each ring draws its grey from these."""

    parameters: ClassVar[dict[str, Parameter]] = _SHAPE | _LOOK
    roughness: ClassVar[float] = 1.0
    """The noise in a step, as a multiple of `noise`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._greys = bounds_of(self, "greys", 0, 255)

    def waves(self, drawn: SimpleNamespace, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What is added at each angle to the start radius, and to each step outward."""
        return np.zeros_like(angles), np.zeros_like(angles)

    def rings_of(self, class_index: int, instance: int) -> Rings:
        drawn = self.parameters_of(class_index, instance)
        angles = np.arange(drawn.vertices) * (2 * np.pi / drawn.vertices)
        cos, sin = cos_and_sin(angles)
        start_wave, step_wave = self.waves(drawn, angles)
        radius = drawn.start_radius + start_wave
        return Rings(
            x=drawn.centre[0] + radius * drawn.stretch[0] * cos,
            y=drawn.centre[1] + radius * drawn.stretch[1] * sin,
            cos=cos,
            sin=sin,
            growth=drawn.noise + drawn.spacing + step_wave,
            noise_gain=self.roughness * drawn.noise,
            number=drawn.rings,
            greys=self._greys,
            stroke=drawn.stroke,
            background=drawn.background,
            key=seed_for(f"{self.family}-noise", self.seed, class_index, instance),
        )

    def draw_window(self, class_index: int, instance: int, top: int, left: int, height: int, width: int) -> np.ndarray:
        rings = self.rings_of(class_index, instance)
        return draw_polygons(*trace_rings(rings), rings.stroke, rings.background, self.size, (top, left, height, width))

    def class_settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().class_settings().items() if name != "greys"}


def _draw_frequencies(draws: Random, low: int, high: int) -> tuple[int, int]:
    first, second = draw_whole(draws, low, high), draw_whole(draws, low, high)
    while first == second != 0:
        second = draw_whole(draws, low, high)
    return first, second


_WAVES = {
    "frequencies": Parameter(_draw_frequencies, 0, 1000),
    "amplitude": Parameter(draw_real, 0, 20),
    "second_wave": Parameter(draw_real, 0, 10),
    "start_amplitude": Parameter(draw_real, 0, 500),
}


@dataclass(kw_only=True)
class VisualAtom(Contours):
    """Takashima et al., CVPR 2023: noisy rings that two sine waves push outward."""

    frequencies: Wholes = (0, 20)
    """Periods of each of the two waves around a ring. They differ, unless both are 0."""
    amplitude: Reals = 0.5
    """Height of the first wave in each step outward, in pixels."""
    second_wave: Reals = 1.0
    """Height of the second wave, as a multiple of the first."""
    start_amplitude: Reals = 0.0
    """Height of the first wave on the ellipse that the rings grow from."""

    parameters: ClassVar[dict[str, Parameter]] = _SHAPE | _WAVES | _LOOK

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.bounds["frequencies"]
        if low == high != 0:
            raise InputError("VisualAtom's two waves must differ in frequency: widen the range of frequencies.")

    def waves(self, drawn: SimpleNamespace, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = (cos_and_sin(frequency * angles)[1] for frequency in drawn.frequencies)
        both = first + drawn.second_wave * second
        return drawn.start_amplitude * both, drawn.amplitude * both


_DECAY = 0.9900498337491681  # exp(-1/100), written out because exp and log may round differently elsewhere


def _draw_vertices(draws: Random, low: int, high: int) -> int:
    """The floor of an exponential number with mean 100, given that it is in the range."""
    totals = list(accumulate(accumulate(repeat(_DECAY, high - low + 1), operator.mul)))
    return low + bisect(totals, draws.random() * totals[-1], hi=high - low)


@dataclass(kw_only=True)
class RCDB(Contours):
    """Kataoka et al., CVPR 2022: noisy polygons without waves, most of them with few corners."""

    vertices: Wholes = (3, 200)
    """Corners of each ring. Small numbers are likelier."""
    start_radius: Wholes = (0, 100)
    """Radius of the ellipse that the rings grow from, in pixels."""
    centre: Wholes = (56, 456)
    """Its place along each axis, in pixels."""

    roughness: ClassVar[float] = 2.0
    parameters: ClassVar[dict[str, Parameter]] = {
        **_SHAPE,
        "vertices": _SHAPE["vertices"]._replace(draw=_draw_vertices),
        "start_radius": _SHAPE["start_radius"]._replace(per_instance=True),
        "stretch": _SHAPE["stretch"]._replace(per_instance=True),
        **_LOOK,
    }
