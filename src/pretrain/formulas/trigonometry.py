"""Sine and cosine from + and * alone. NumPy's and the C library's round differently from CPU to CPU."""

import math

import numpy as np
from numba import float64

from pretrain.host.jit import array, late_kernel

# pi/2 in three parts, the first two so short that a whole multiple of them is exact.
_QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_SINE_SERIES = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(9, 0, -1))
_COSINE_SERIES = tuple((-1) ** term / math.factorial(2 * term) for term in range(9, 0, -1))


@late_kernel(array(float64, 1))
def cos_and_sin(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Right to the last bit or two, for angles below a million."""
    cosines, sines = np.empty(len(angles)), np.empty(len(angles))
    for at in range(len(angles)):
        quarters = np.rint(angles[at] * (2 / np.pi))
        rest = angles[at] - quarters * _QUARTER_TURN[0] - quarters * _QUARTER_TURN[1] - quarters * _QUARTER_TURN[2]
        square, cos, sin = rest * rest, 0.0, 0.0
        for term in range(len(_SINE_SERIES)):
            cos = (cos + _COSINE_SERIES[term]) * square
            sin = (sin + _SINE_SERIES[term]) * square
        cos, sin = 1.0 + cos, rest + rest * sin
        if int(quarters) & 1:
            cos, sin = -sin, cos
        if int(quarters) & 2:
            cos, sin = -cos, -sin
        cosines[at], sines[at] = cos, sin
    return cosines, sines
