"""Antialiased resizing with Pillow's filters and rounding: first the width, then the height.

Without data.value_range an image, here as everywhere in the workers, is a uint8 array: (height, width) if grey, else
(height, width, 3). Pillow takes 2 to 4 times as long; `benchmarks/kernels.py` measures that.
"""

import cv2
import numpy as np
from numba import boolean, uint8

from pretrain.augment import deep
from pretrain.host.jit import array, inlined, kernel

_WEIGHT_BITS = 22


def resize(image: np.ndarray, height: int, width: int, cubic: bool) -> np.ndarray:
    if image.dtype != np.uint8:
        return deep.resize(image, height, width, cubic)
    # Blending whole rows vectorises and blending within a row does not, so the width is done transposed.
    if width != image.shape[1]:
        image = cv2.transpose(_with_height(cv2.transpose(image), width, cubic))
    if height != image.shape[0]:
        image = _with_height(image, height, cubic)
    return image


def _with_height(image: np.ndarray, height: int, cubic: bool) -> np.ndarray:
    resized = np.empty((height, *image.shape[1:]), np.uint8)
    _blend_rows(np.ascontiguousarray(image).reshape(len(image), -1), resized.reshape(height, -1), cubic)
    return resized


@inlined
def _filter(distance: float, cubic: bool) -> float:
    if not cubic:
        return max(0.0, 1.0 - distance)
    if distance < 1.0:
        return (1.5 * distance - 2.5) * distance * distance + 1.0
    if distance < 2.0:
        return -0.5 * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
    return 0.0


@kernel(array(uint8, 2), array(uint8, 2, writable=True), boolean)
def _blend_rows(source: np.ndarray, target: np.ndarray, cubic: bool) -> None:
    scale = len(source) / len(target)
    spread = max(scale, 1.0)
    reach = spread * (2.0 if cubic else 1.0)
    weights = np.empty(int(2 * reach) + 3)
    sums = np.empty(source.shape[1], np.int32)
    for row in range(len(target)):
        centre = (row + 0.5) * scale
        first = max(int(centre - reach + 0.5), 0)
        taps = min(int(centre + reach + 0.5), len(source)) - first
        total = 0.0
        for tap in range(taps):
            weights[tap] = _filter(abs(first + tap + 0.5 - centre) / spread, cubic)
            total += weights[tap]
        for column in range(len(sums)):
            sums[column] = 1 << (_WEIGHT_BITS - 1)
        for tap in range(taps):
            weight = np.int32(np.floor(weights[tap] / total * (1 << _WEIGHT_BITS) + 0.5))
            line = source[first + tap]
            for column in range(len(sums)):
                sums[column] += weight * np.int32(line[column])
        out = target[row]
        for column in range(len(sums)):
            out[column] = min(max(np.int32(sums[column] >> _WEIGHT_BITS), np.int32(0)), np.int32(255))
