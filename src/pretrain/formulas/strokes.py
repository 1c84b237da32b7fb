"""Draws the outlines of polygons, without anti-aliasing, as Pillow's `line` does in twelve times as long.

An image has tens of thousands of lines, nearly all of them short. Stepping along each would mispredict a branch at its
end, so every short line is drawn once and kept as a stamp: a list of offsets, which are written six at a time.
"""

import math
from functools import cache

import numpy as np
from numba import int32, int64, uint8, uint32

from pretrain.host.jit import array, inlined, late_kernel

WIDEST_STROKE = 9
_SHORT = 31
"""The most that a line with a stamp spans along either axis."""
_SPANS = 2 * _SHORT + 1
_REACH = WIDEST_STROKE // 2
_BORDER = _SHORT + 2 * _REACH
"""Around the window, so that a stamp that touches it needs no clipping."""
_GROUP = 6
_LONG, _HIDDEN = np.uint32(_SPANS**2), np.uint32(_SPANS**2 + 1)
"""In place of the number of a stamp."""


def draw_polygons(
    corners: np.ndarray, greys: np.ndarray, stroke: int, background: int, size: int, window: tuple[int, int, int, int]
) -> np.ndarray:
    """A window (top, left, height, width) of a canvas. `corners` is (polygon, axis, vertex), and each is closed."""
    top, left, height, width = window
    canvas = np.full((height + 2 * _BORDER, size + 2 * _BORDER), background, np.uint8)
    _draw(corners, greys, stroke, *_stamps(stroke, canvas.shape[1]), top, left, height, width, canvas)
    return canvas[_BORDER:-_BORDER, _BORDER : _BORDER + width].copy()


@inlined
def _draw_thin(canvas: np.ndarray, x: int, y: int, dx: int, dy: int, grey: int) -> None:
    """Bresenham's line in 32.32 fixed point, without its last pixel, which the next line starts on."""
    length = max(abs(dx), abs(dy), 1)
    unit = int(2.0**32 / length) + 1  # rounding the slope away from zero breaks ties as Bresenham does
    x, y = (x << 32) + (1 << 31), (y << 32) + (1 << 31)
    for _ in range(length):
        column, row = np.uint64(x >> 32), np.uint64(y >> 32)
        if column < np.uint64(canvas.shape[1]) and row < np.uint64(canvas.shape[0]):
            canvas[row, column] = grey
        x += dx * unit
        y += dy * unit


@inlined
def _nearest(value: float) -> int:
    """Halves go towards zero."""
    return math.ceil(value - 0.5) if value > 0 else math.floor(value + 0.5)


@inlined
def _draw_wide(canvas: np.ndarray, x: int, y: int, dx: int, dy: int, stroke: int, grey: int) -> None:
    """Fills a rectangle around the line, whose corners are rounded to pixels."""
    length = math.sqrt(dx * dx + dy * dy)
    less, more = (stroke - 1) // 2 / length, stroke // 2 / length
    x0, y0 = x - _nearest(less * dy), y + _nearest(more * dx)
    x1, y1 = x + _nearest(more * dy), y - _nearest(less * dx)
    xs, ys = (x0, x0 + dx, x1 + dx, x1, x0), (y0, y0 + dy, y1 + dy, y1, y0)
    for row in range(max(y + min(dy, 0) - _REACH, 0), min(y + max(dy, 0) + _REACH + 1, len(canvas))):
        first, last = canvas.shape[1], -1
        for edge in range(4):
            rise, run = ys[edge + 1] - ys[edge], xs[edge + 1] - xs[edge]
            if (row - ys[edge]) * (row - ys[edge + 1]) <= 0:
                crossing = xs[edge] + ((row - ys[edge]) * run / rise if rise else 0.0)
                first, last = min(first, math.floor(crossing + 0.5)), max(last, math.ceil(crossing - 0.5))
        for column in range(max(first, 0), min(last + 1, canvas.shape[1])):
            canvas[row, column] = grey


@inlined
def _draw_line(canvas: np.ndarray, x: int, y: int, dx: int, dy: int, stroke: int, grey: int) -> None:
    if stroke == 1 or dx == dy == 0:
        _draw_thin(canvas, x, y, dx, dy, grey)
    else:
        _draw_wide(canvas, x, y, dx, dy, stroke, grey)


@cache
def _stamps(stroke: int, row_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups of offsets, and the group that follows each, or 0. A stamp's number is that of its first group.

    Offsets count from `_SHORT + _REACH` up and to the left.
    """
    most = _SPANS**2 * (2 * _SHORT * stroke // _GROUP + 2)
    offsets, follows = np.empty(most * _GROUP, np.uint32), np.zeros(most, np.uint32)
    scratch = np.zeros((2 * (_SHORT + _REACH) + 1,) * 2, np.uint8)
    groups = _cut_stamps(stroke, row_length, scratch, offsets, follows)
    return offsets[: groups * _GROUP].copy(), follows[:groups].copy()


@late_kernel(int64, int64, array(uint8, 2, writable=True), *[array(uint32, 1, writable=True)] * 2)
def _cut_stamps(stroke: int, row_length: int, scratch: np.ndarray, offsets: np.ndarray, follows: np.ndarray) -> int:
    middle, groups = _SHORT + _REACH, _SPANS**2
    for stamp in range(_SPANS**2):
        dx, dy = stamp % _SPANS - _SHORT, stamp // _SPANS - _SHORT
        _draw_line(scratch, np.int64(middle), np.int64(middle), dx, dy, stroke, np.uint8(1))
        group, filled = stamp, 0
        for row in range(_SHORT + min(dy, 0), middle + max(dy, 0) + _REACH + 1):
            for column in range(_SHORT + min(dx, 0), middle + max(dx, 0) + _REACH + 1):
                if scratch[row, column]:
                    if filled == _GROUP:
                        follows[group] = groups
                        group, groups, filled = groups, groups + 1, 0
                    for each in range(filled, _GROUP):  # a group that stays short repeats its last pixel
                        offsets[group * _GROUP + each] = row * row_length + column
                    scratch[row, column], filled = 0, filled + 1
    return groups


@inlined
def _overlaps(a: int, b: int, first: int, stop: int) -> np.bool_:
    return ((a >= np.int32(first)) | (b >= np.int32(first))) & ((a < np.int32(stop)) | (b < np.int32(stop)))


@late_kernel(
    array(int32, 3), array(uint8, 1), int64, *[array(uint32, 1)] * 2, *[int64] * 4, array(uint8, 2, writable=True)
)
def _draw(
    corners: np.ndarray,
    greys: np.ndarray,
    stroke: int,
    offsets: np.ndarray,
    follows: np.ndarray,
    top: int,
    left: int,
    height: int,
    width: int,
    canvas: np.ndarray,
) -> None:
    """Each pass over a polygon's lines has one job, so that it vectorises or at least does not branch."""
    lines, reach, row_length = corners.shape[2] - 1, stroke // 2, canvas.shape[1]
    pixels, shift = canvas.reshape(canvas.size), np.int32((_REACH - top) * row_length + _REACH - left)
    stamps, origins = np.empty(lines, np.uint32), np.empty(lines, np.int32)
    for polygon in range(len(greys)):
        xs, ys, grey = corners[polygon, 0], corners[polygon, 1], greys[polygon]
        any_long = False
        for line in range(lines):
            x, y, dx, dy = xs[line], ys[line], xs[line + 1] - xs[line], ys[line + 1] - ys[line]
            shows = _overlaps(x, xs[line + 1], left - reach, left + width + reach)
            shows &= _overlaps(y, ys[line + 1], top - reach, top + height + reach)
            column, row = np.uint32(dx + _SHORT), np.uint32(dy + _SHORT)
            short = (column < np.uint32(_SPANS)) & (row < np.uint32(_SPANS))
            stamps[line] = (np.uint32(row * _SPANS + column) if short else _LONG) if shows else _HIDDEN
            origins[line] = np.int32(y * np.int32(row_length)) + x + shift
            any_long |= shows & ~short
        for line in range(lines if any_long else 0):
            if stamps[line] == _LONG:
                x, y, dx, dy = xs[line], ys[line], xs[line + 1] - xs[line], ys[line + 1] - ys[line]
                _draw_line(canvas, x - left + _BORDER, y - top + _BORDER, dx, dy, stroke, grey)
        count = np.uint64(0)  # unsigned indices spare numba the check for negative ones
        for line in range(lines):
            stamp = stamps[line]
            stamps[count], origins[count] = stamp, origins[line]
            count += np.uint64(stamp < _LONG)
        while count:  # one group of every stamp that has any left: in one grey, their order does not matter
            unfinished = np.uint64(0)
            for at in range(count):
                group, origin = np.uint64(stamps[at]), origins[at]
                following = follows[group]
                stamps[unfinished], origins[unfinished] = following, origin
                unfinished += np.uint64(following != 0)
                for each in range(_GROUP):
                    pixels[np.uint64(origin + offsets[group * np.uint64(_GROUP) + np.uint64(each)])] = grey
            count = unfinished
