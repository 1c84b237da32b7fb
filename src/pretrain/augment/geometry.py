"""RandAugment's geometric operations, with the sampling and the hard edges of Pillow's `transform`.

Pillow shears 15 times slower and turns colour images 1.5 times slower; `benchmarks/kernels.py` measures that.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numba import boolean, float64, uint8, uint32

from pretrain.host.jit import array, inlined, kernel


class Sampling(NamedTuple):
    cubic: bool
    fill: np.ndarray
    """The colour of what comes into view: one uint8 for each channel."""


def shear_x(image: np.ndarray, factor: float, sampling: Sampling) -> np.ndarray:
    return _slide(image, 0.0, factor, sampling)


def shear_y(image: np.ndarray, factor: float, sampling: Sampling) -> np.ndarray:
    return cv2.transpose(shear_x(cv2.transpose(image), factor, sampling))


def translate_x(image: np.ndarray, share: float, sampling: Sampling) -> np.ndarray:
    return _slide(image, share * image.shape[1], 0.0, sampling)


def translate_y(image: np.ndarray, share: float, sampling: Sampling) -> np.ndarray:
    return cv2.transpose(translate_x(cv2.transpose(image), share, sampling))


def rotate(image: np.ndarray, degrees: float, sampling: Sampling) -> np.ndarray:
    """Counter-clockwise, about the centre."""
    is_grey, angle, turned = image.ndim == 2, math.radians(degrees), np.zeros(image.shape[:2], np.uint32)
    padded = cv2.copyMakeBorder(image, 2, 2, 2, 2, cv2.BORDER_REPLICATE)
    words = padded.astype(np.uint32) if is_grey else cv2.cvtColor(padded, cv2.COLOR_RGB2RGBA).view(np.uint32)[..., 0]
    _turn(words, turned, math.cos(angle), math.sin(angle), *sampling)
    return turned.astype(np.uint8) if is_grey else cv2.cvtColor(turned[..., None].view(np.uint8), cv2.COLOR_RGBA2RGB)


def _slide(image: np.ndarray, shift: float, shift_per_row: float, sampling: Sampling) -> np.ndarray:
    slid = np.empty(image.shape, np.uint8)
    # With the edge pixels repeated, a kernel needs no test at the border.
    padded = cv2.copyMakeBorder(image, 0, 0, 2, 2, cv2.BORDER_REPLICATE)
    _slide_rows(padded.reshape(len(image), -1), slid.reshape(len(image), -1), shift, shift_per_row, *sampling)
    return slid


@inlined
def _weights(t: float, cubic: bool) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """For four neighbours, at a point `t` of the way from the second to the third."""
    if cubic:
        s = 1.0 - t
        before, after = -t * s * s, -t * t * s
        return np.float32(before), np.float32(s - before), np.float32(t - after), np.float32(after)
    return np.float32(0), np.float32(1.0 - t), np.float32(t), np.float32(0)


@inlined
def _to_byte(value: np.float32) -> np.uint8:
    # Pillow truncates. The nudge keeps a flat area from losing a level to float32 rounding.
    return np.uint8(min(max(np.int32(value + np.float32(1e-3)), np.int32(0)), np.int32(255)))


@kernel(array(uint8, 2), array(uint8, 2, writable=True), float64, float64, boolean, array(uint8, 1))
def _slide_rows(
    padded: np.ndarray, target: np.ndarray, shift: float, shift_per_row: float, cubic: bool, fill: np.ndarray
) -> None:
    """Shearing and translating move each row as a whole, so four weights serve the entire row."""
    channels = len(fill)
    width = target.shape[1] // channels
    blank = np.empty(target.shape[1], np.uint8)
    for index in range(len(blank)):
        blank[index] = fill[index % channels]
    for row in range(len(target)):
        out = target[row]
        for index in range(len(blank)):
            out[index] = blank[index]
        offset = shift + shift_per_row * (row + 0.5)
        first, end = max(0, math.ceil(-0.5 - offset)), min(width, math.ceil(width - 0.5 - offset))
        if first >= end:
            continue
        whole = math.floor(offset)
        w0, w1, w2, w3 = _weights(offset - whole, cubic)
        a = padded[row, (first + whole + 1) * channels :]
        b, c, d = a[channels:], a[2 * channels :], a[3 * channels :]
        out = out[first * channels : end * channels]
        for index in range(len(out)):
            out[index] = _to_byte(w0 * a[index] + w1 * b[index] + w2 * c[index] + w3 * d[index])


@inlined
def _level(word: np.uint32, shift: np.uint32) -> np.float32:
    return np.float32(np.int32(np.uint32(word >> shift) & np.uint32(255)))


@kernel(array(uint32, 2), array(uint32, 2, writable=True), float64, float64, boolean, array(uint8, 1))
def _turn(padded: np.ndarray, target: np.ndarray, cos: float, sin: float, cubic: bool, fill: np.ndarray) -> None:
    """A pixel is one word. A row's neighbours are fetched first, so that the loops which compute on them vectorise."""
    (height, width), pixels, pitch = target.shape, padded.reshape(-1), padded.shape[1]
    corners, values = np.empty(width, np.int64), np.empty(width, np.float32)
    across_weights, down_weights = np.empty((4, width), np.float32), np.empty((4, width), np.float32)
    near = np.empty((4, 4, width), np.uint32)
    w0, w1, w2, w3 = across_weights[0], across_weights[1], across_weights[2], across_weights[3]
    lines = range(4) if cubic else range(1, 3)  # else the outer twelve have no weight
    for row in range(height):
        for column in range(width):
            across, down = column + 0.5 - width / 2, row + 0.5 - height / 2
            x, y = cos * across - sin * down + width / 2, sin * across + cos * down + height / 2
            left, top = int(x + 0.5), int(y + 0.5)  # of the 4 x 4 neighbours, in the padded image
            corners[column] = top * pitch + left if (x >= 0) & (x < width) & (y >= 0) & (y < height) else -1
            w0[column], w1[column], w2[column], w3[column] = _weights(x + 0.5 - left, cubic)
            for line, weight in enumerate(_weights(y + 0.5 - top, cubic)):
                down_weights[line, column] = weight
        for line in lines:
            for column in range(width):
                first = np.uint64(max(corners[column], 0) + line * pitch)
                for step in range(4):
                    near[line, step, column] = pixels[first + np.uint64(step)]
        out = target[row]
        for channel in range(len(fill)):
            shift, blank = np.uint32(8 * channel), fill[channel]
            values[:] = 0
            for line in lines:
                a, b, c, d, weights = near[line, 0], near[line, 1], near[line, 2], near[line, 3], down_weights[line]
                for at in range(width):
                    value = w0[at] * _level(a[at], shift) + w1[at] * _level(b[at], shift)
                    values[at] += weights[at] * (value + w2[at] * _level(c[at], shift) + w3[at] * _level(d[at], shift))
            for at in range(width):
                out[at] |= np.uint32(_to_byte(values[at]) if corners[at] >= 0 else blank) << shift
