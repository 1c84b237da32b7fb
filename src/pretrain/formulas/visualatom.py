"""VisualAtom (Takashima et al., CVPR 2023): noisy rings that two sine waves push outward."""

from dataclasses import dataclass
from random import Random
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from pretrain.draws import draw_real, draw_whole
from pretrain.errors import InputError
from pretrain.formulas.contours import LOOK, SHAPE, Contours
from pretrain.formulas.ranges import Parameter, Reals, Wholes
from pretrain.formulas.trigonometry import cos_and_sin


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
    frequencies: Wholes = (0, 20)
    """Periods of each of the two waves around a ring. They differ, unless both are 0."""
    amplitude: Reals = 0.5
    """Height of the first wave in each step outward, in pixels."""
    second_wave: Reals = 1.0
    """Height of the second wave, as a multiple of the first."""
    start_amplitude: Reals = 0.0
    """Height of the first wave on the ellipse that the rings grow from."""

    parameters: ClassVar[dict[str, Parameter]] = SHAPE | _WAVES | LOOK

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.bounds["frequencies"]
        if low == high != 0:
            raise InputError("VisualAtom's two waves differ in frequency: widen the range of frequencies.")

    def waves(self, drawn: SimpleNamespace, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = (cos_and_sin(frequency * angles)[1] for frequency in drawn.frequencies)
        both = first + drawn.second_wave * second
        return drawn.start_amplitude * both, drawn.amplitude * both
