"""RandAugment's geometric operations, with the sampling and the hard edges of Pillow's `transform`.

Pillow shears 15 times slower and turns colour images 1.5 times slower; `benchmarks/kernels.py` measures that.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numba import boolean, float64, uint8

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
    turned = np.empty(image.shape, np.uint8)
    angle = math.radians(degrees)
    _turn(_with_margin(image, 2), turned.reshape(len(image), -1), math.cos(angle), math.sin(angle), *sampling)
    return turned


def _slide(image: np.ndarray, shift: float, shift_per_row: float, sampling: Sampling) -> np.ndarray:
    slid = np.empty(image.shape, np.uint8)
    _slide_rows(_with_margin(image, 0), slid.reshape(len(image), -1), shift, shift_per_row, *sampling)
    return slid


def _with_margin(image: np.ndarray, rows: int) -> np.ndarray:
    """Flat rows with the edge pixels repeated, so that the kernels need no test at the border."""
    padded = cv2.copyMakeBorder(image, rows, rows, 2, 2, cv2.BORDER_REPLICATE)
    return padded.reshape(len(padded), -1)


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


_WARP = (array(uint8, 2), array(uint8, 2, writable=True), float64, float64, boolean, array(uint8, 1))


@kernel(*_WARP)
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


@kernel(*_WARP)
def _turn(padded: np.ndarray, target: np.ndarray, cos: float, sin: float, cubic: bool, fill: np.ndarray) -> None:
    channels = len(fill)
    height, width = len(target), target.shape[1] // channels
    pixels, step, pitch = padded.reshape(-1), np.uint64(channels), np.uint64(padded.shape[1])
    for row in range(height):
        for column in range(width):
            across, down = column + 0.5 - width / 2, row + 0.5 - height / 2
            x, y = cos * across - sin * down + width / 2, sin * across + cos * down + height / 2
            out = np.uint64(column * channels)
            if not (0 <= x < width and 0 <= y < height):
                for channel in range(step):
                    target[row, out + channel] = fill[channel]
                continue
            left, top = int(x + 0.5), int(y + 0.5)  # of the 4 x 4 neighbours, in the padded image
            w0, w1, w2, w3 = _weights(x + 0.5 - left, cubic)
            row_weights = _weights(y + 0.5 - top, cubic)
            for channel in range(step):
                at = np.uint64(top * padded.shape[1] + left * channels) + channel
                value = np.float32(0)
                if cubic:
                    for weight in row_weights:
                        near = w0 * pixels[at] + w1 * pixels[at + step]
                        value += weight * (near + w2 * pixels[at + step + step] + w3 * pixels[at + step + step + step])
                        at += pitch
                else:  # the outer twelve have no weight
                    for weight in (row_weights[1], row_weights[2]):
                        at += pitch
                        value += weight * (w1 * pixels[at + step] + w2 * pixels[at + step + step])
                target[row, out + channel] = _to_byte(value)
