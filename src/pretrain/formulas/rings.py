"""Grows noisy rings from a start polygon and draws the part of them that lies in a window."""

from typing import NamedTuple

import numpy as np
from numba import float64, int32, int64, uint8

from pretrain.compiled import array, inlined, kernel, random_bits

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
    _trace(x, y, rings.cos, rings.sin, rings.growth, noise, rings.key, corners, greys)
    return corners, greys


def draw_rings(rings: Rings, top: int, left: int, height: int, width: int) -> np.ndarray:
    # One spare byte takes the pixels that fall outside, which saves a branch for each pixel.
    pixels = np.zeros(height * width + 1, np.uint8)
    corners, greys = trace_rings(rings)
    _draw(corners, greys, top, left, height, width, pixels)
    return pixels[:-1].reshape(height, width)


@kernel(
    *[array(float64, 1, writable=True)] * 2,
    *[_REALS] * 4,
    int64,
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
    corners: np.ndarray,
    greys: np.ndarray,
) -> None:
    vertices = len(x)
    mask = np.uint64((1 << _NOISE_BITS) - 1)
    for ring in range(len(greys)):
        counter = ring * (vertices + 1)
        greys[ring] = random_bits(key, counter + vertices) & np.uint64(255)
        xs, ys = corners[ring, 0], corners[ring, 1]
        for vertex in range(vertices):
            bits = random_bits(key, counter + vertex)
            x[vertex] += cos[vertex] * (growth[vertex] - noise[bits & mask])
            y[vertex] += sin[vertex] * (growth[vertex] - noise[(bits >> np.uint64(32)) & mask])
        for vertex in range(vertices):
            xs[vertex] = np.int32(x[vertex])
            ys[vertex] = np.int32(y[vertex])
        xs[vertices], ys[vertices] = xs[0], ys[0]


@inlined
def _overlaps(a: int, b: int, first: int, length: int) -> np.bool_:
    return (max(a, b) >= np.int32(first)) & (min(a, b) < np.int32(first + length))


@kernel(array(int32, 3), array(uint8, 1), *[int64] * 4, array(uint8, 1, writable=True))
def _draw(
    corners: np.ndarray, greys: np.ndarray, top: int, left: int, height: int, width: int, pixels: np.ndarray
) -> None:
    """Bresenham's lines in 32.32 fixed point, each without its last pixel, which the next line starts on."""
    lines, outside = corners.shape[2] - 1, np.uint64(height * width)
    shows = np.empty(lines, np.bool_)
    for ring in range(len(greys)):
        xs, ys, grey = corners[ring, 0], corners[ring, 1], greys[ring]
        next_xs, next_ys = xs[1:], ys[1:]
        for line in range(lines):  # on its own, so that it vectorises
            across = _overlaps(xs[line], next_xs[line], left, width)
            shows[line] = across & _overlaps(ys[line], next_ys[line], top, height)
        for line in range(lines):
            if not shows[line]:
                continue
            dx, dy = next_xs[line] - xs[line], next_ys[line] - ys[line]
            length = max(abs(dx), abs(dy), 1)
            unit = int(2.0**32 / length) + 1  # rounding the slope away from zero breaks ties as Bresenham does
            x, y = ((xs[line] - left) << 32) + (1 << 31), ((ys[line] - top) << 32) + (1 << 31)
            for _ in range(length):
                column, row = np.uint64(x >> 32), np.uint64(y >> 32)
                inside = (column < np.uint64(width)) & (row < np.uint64(height))
                pixels[row * np.uint64(width) + column if inside else outside] = grey
                x += dx * unit
                y += dy * unit
