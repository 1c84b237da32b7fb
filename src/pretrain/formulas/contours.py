"""What VisualAtom and RCDB share: grey rings that grow from an ellipse."""

from dataclasses import dataclass
from random import Random
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from pretrain.draws import draw_real, draw_whole, seed_for
from pretrain.formulas.ranges import Parameter, RangedFormula, Reals, Wholes, bounds_of, for_x_and_y
from pretrain.formulas.rings import Rings, trace_rings
from pretrain.formulas.strokes import WIDEST_STROKE, draw_polygons
from pretrain.formulas.trigonometry import cos_and_sin


def _draw_half_pixel(draws: Random, low: int, high: int) -> float:
    return draw_whole(draws, 2 * low, 2 * high) / 2


SHAPE = {
    "vertices": Parameter(draw_whole, 3, 5000),
    "rings": Parameter(draw_whole, 1, 1000),
    "noise": Parameter(draw_real, 0, 20),
    "spacing": Parameter(draw_real, 0, 100),
    "start_radius": Parameter(draw_whole, 0, 1000),
    "stretch": Parameter(for_x_and_y(draw_real), 0, 10),
}
LOOK = {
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

    parameters: ClassVar[dict[str, Parameter]] = SHAPE | LOOK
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
