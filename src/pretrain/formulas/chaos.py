"""The chaos game: a point that random affine maps move about traces a fractal.

A system of maps is an array with one row a map, as in the authors' CSV files: the matrix row by row, the shift, and the
map's probability. That makes 7 numbers in 2-D and 13 in 3-D.
"""

from functools import cache

import numpy as np
from numba import float32, float64, int64, uint8, uint32

from pretrain.host.jit import array, inlined, late_kernel

_FAR = 1e30
"""An orbit that gets this far has left for infinity."""
_FOCAL_LENGTH = 2.414213562373095
"""1 / tan(22.5 degrees), for a field of view of 45."""
_NEAREST_DEPTH = 0.1


@cache
def dice(points: int) -> np.ndarray:
    """The numbers that choose the maps. As in the authors' 2-D renderer, all orbits share them."""
    return (np.random.PCG64(0).random_raw(points) >> np.uint64(32)).astype(np.uint32)


@inlined
def _choices(maps: np.ndarray, throws: np.ndarray) -> np.ndarray:
    choices, total, below = np.zeros(len(throws), np.uint8), 0.0, 0.0
    for row in range(len(maps)):
        total += maps[row, -1]
    for row in range(len(maps)):
        below += maps[row, -1]
        if below >= total:
            break
        threshold = np.uint32(min(below / total * 2.0**32, 2.0**32 - 1))
        for point in range(len(throws)):
            choices[point] += throws[point] >= threshold
    return choices


@late_kernel(array(float64, 2), array(uint32, 1), int64, int64)
def plot(maps: np.ndarray, throws: np.ndarray, size: int, margin: int) -> tuple[np.ndarray, bool]:
    """255 where a 2-D orbit from (0, 0) lands, and whether it stays finite. If not, its start is plotted.

    Each axis is scaled on its own to fill the canvas up to the margin.
    """
    choices, count = _choices(maps, throws), 0
    xs, ys = np.empty(len(throws), np.float32), np.empty(len(throws), np.float32)
    x = y = left = right = top = bottom = 0.0
    for point in range(len(throws)):
        if not abs(x) + abs(y) < _FAR:
            break
        xs[point], ys[point], count = x, y, count + 1
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        m = choices[point]
        x, y = maps[m, 0] * x + maps[m, 1] * y + maps[m, 4], maps[m, 2] * x + maps[m, 3] * y + maps[m, 5]
    x0, y0, inner = np.float32(left), np.float32(top), size - 2 * margin
    x_scale, y_scale = np.float32(inner / max(right - left, 1 / _FAR)), np.float32(inner / max(bottom - top, 1 / _FAR))
    cells, last = xs.view(np.uint32), np.int32(size - 1 - margin)
    for point in range(count):  # apart from the writes, so that it vectorises
        column, row = min(np.int32((xs[point] - x0) * x_scale), last), min(np.int32((ys[point] - y0) * y_scale), last)
        cells[point] = (row + margin) * size + column + margin
    pixels = np.zeros(size * size, np.uint8)
    for point in range(count):
        pixels[cells[point]] = 255
    return pixels.reshape(size, size), count == len(throws)


@late_kernel(array(float64, 2), array(uint32, 1))
def cloud(maps: np.ndarray, throws: np.ndarray) -> tuple[np.ndarray, float]:
    """A 3-D orbit as (point, axis), and the least variance along an axis, which is 0 if it does not stay finite.

    One minimum and one maximum over all axes scale it to [-1, 1]. Then its centroid moves to the origin.
    """
    choices, points, count = _choices(maps, throws), np.empty((len(throws), 3), np.float32), 0
    x = y = z = sum_x = sum_y = sum_z = 0.0
    low, high = _FAR, -_FAR
    for point in range(len(throws)):
        m = choices[point]
        x, y, z = (
            maps[m, 0] * x + maps[m, 1] * y + maps[m, 2] * z + maps[m, 9],
            maps[m, 3] * x + maps[m, 4] * y + maps[m, 5] * z + maps[m, 10],
            maps[m, 6] * x + maps[m, 7] * y + maps[m, 8] * z + maps[m, 11],
        )
        if not abs(x) + abs(y) + abs(z) < _FAR:
            break
        points[point, 0], points[point, 1], points[point, 2], count = x, y, z, count + 1
        low, high = min(low, min(x, y, z)), max(high, max(x, y, z))
        sum_x, sum_y, sum_z = sum_x + x, sum_y + y, sum_z + z
    scale, centroid = 2 / max(high - low, 1 / _FAR), (sum_x / count, sum_y / count, sum_z / count)
    sum_x = sum_y = sum_z = 0.0
    for point in range(count):
        x = (points[point, 0] - centroid[0]) * scale
        y = (points[point, 1] - centroid[1]) * scale
        z = (points[point, 2] - centroid[2]) * scale
        points[point, 0], points[point, 1], points[point, 2] = x, y, z
        sum_x, sum_y, sum_z = sum_x + x * x, sum_y + y * y, sum_z + z * z
    return points[:count], min(sum_x, sum_y, sum_z) / count if count == len(throws) else 0.0


@late_kernel(array(float32, 2), array(float64, 2), float64, array(uint8, 2, writable=True))
def photograph(points: np.ndarray, turn: np.ndarray, distance: float, pixels: np.ndarray) -> None:
    """Turns the points, and marks them in white as a camera at (0, 0, distance) sees them, with y upward."""
    half = len(pixels) / 2
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        depth = distance - (turn[2, 0] * x + turn[2, 1] * y + turn[2, 2] * z)
        zoom = half * _FOCAL_LENGTH / depth
        column = half + zoom * (turn[0, 0] * x + turn[0, 1] * y + turn[0, 2] * z)
        row = half - zoom * (turn[1, 0] * x + turn[1, 1] * y + turn[1, 2] * z)
        if depth > _NEAREST_DEPTH and 0 <= column < len(pixels) and 0 <= row < len(pixels):
            pixels[int(row), int(column)] = 255
