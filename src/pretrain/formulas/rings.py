"""Grows noisy rings from a start polygon."""

from typing import NamedTuple

import numpy as np
from numba import float64, int32, int64, uint8

from pretrain.host.jit import array, late_kernel, random_bits

_NOISE_BITS = 12


class Rings(NamedTuple):
    """Ring 0, which is not drawn, and the rule that leads from each ring to the next."""

    x: np.ndarray
    y: np.ndarray
    cos: np.ndarray
    sin: np.ndarray
    growth: np.ndarray
    """How far each vertex moves outward from ring to ring, before noise."""
    noise_gain: float
    number: int
    greys: tuple[int, int]
    """The darkest and the lightest."""
    stroke: int
    background: int
    key: int
    """Decides all the noise and greys."""


def _noise_quantiles() -> np.ndarray:
    """Gradient noise is sampled at unrelated places, so a table of its quantiles can stand in for it."""
    t = (np.arange(512) + 0.5) / 512
    fade = t * t * t * (t * (t * 6 - 15) + 10)
    gradients = np.array([-1.0] * 8 + list(range(1, 9)))
    values = (1 - fade) * t * gradients[:, None, None] + fade * (t - 1) * gradients[None, :, None]
    per_quantile = values.size >> _NOISE_BITS
    return 0.412 * np.sort(values, axis=None)[per_quantile // 2 :: per_quantile]


NOISE = _noise_quantiles()
_REALS = array(float64, 1)


def trace_rings(rings: Rings) -> tuple[np.ndarray, np.ndarray]:
    """The corners, as (ring, axis, vertex) with the first vertex again at the end, and each ring's grey."""
    corners = np.empty((rings.number, 2, len(rings.x) + 1), np.int32)
    greys = np.empty(rings.number, np.uint8)
    x, y, noise = rings.x.copy(), rings.y.copy(), rings.noise_gain * NOISE
    _trace(x, y, rings.cos, rings.sin, rings.growth, noise, rings.key, *rings.greys, corners, greys)
    return corners, greys


@late_kernel(
    *[array(float64, 1, writable=True)] * 2,
    *[_REALS] * 4,
    *[int64] * 3,
    array(int32, 3, writable=True),
    array(uint8, 1, writable=True),
)
def _trace(
    x: np.ndarray,
    y: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    growth: np.ndarray,
    noise: np.ndarray,
    key: int,
    darkest: int,
    lightest: int,
    corners: np.ndarray,
    greys: np.ndarray,
) -> None:
    vertices = len(x)
    mask = np.uint64((1 << _NOISE_BITS) - 1)
    bits, noise_x, noise_y = np.empty(vertices, np.uint64), np.empty(vertices), np.empty(vertices)
    for ring in range(len(greys)):
        counter = ring * (vertices + 1)
        greys[ring] = np.uint64(darkest) + random_bits(key, counter + vertices) % np.uint64(lightest - darkest + 1)
        xs, ys = corners[ring, 0], corners[ring, 1]
        # The look-ups have a loop of their own, so that the other two vectorise.
        for vertex in range(vertices):
            bits[vertex] = random_bits(key, counter + vertex)
        for vertex in range(vertices):
            noise_x[vertex], noise_y[vertex] = noise[bits[vertex] & mask], noise[(bits[vertex] >> np.uint64(32)) & mask]
        for vertex in range(vertices):
            x[vertex] += cos[vertex] * (growth[vertex] - noise_x[vertex])
            xs[vertex] = np.int32(x[vertex])
        for vertex in range(vertices):
            y[vertex] += sin[vertex] * (growth[vertex] - noise_y[vertex])
            ys[vertex] = np.int32(y[vertex])
        xs[vertices], ys[vertices] = xs[0], ys[0]
