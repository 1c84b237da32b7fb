"""Colour operations. Most are one look-up table. Pillow's take 1.5 to 7 times as long."""

import math
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageFilter

from pretrain.augment.deep import by_plane

_LEVELS = np.arange(256)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def to_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def invert(image: np.ndarray) -> np.ndarray:
    return ~image


def posterize(image: np.ndarray, bits: float) -> np.ndarray:
    dropped = min(max(8 - int(bits), 0), 8)
    return image & np.uint8(255 >> dropped << dropped)


def solarize(image: np.ndarray, threshold: float) -> np.ndarray:
    return _look_up(image, np.where(threshold > _LEVELS, _LEVELS, 255 - _LEVELS))


def solarize_add(image: np.ndarray, amount: float) -> np.ndarray:
    return _look_up(image, np.where(_LEVELS < 128, _LEVELS + amount, _LEVELS))


def brightness(image: np.ndarray, factor: float) -> np.ndarray:
    return _look_up(image, _LEVELS * factor)


def contrast(image: np.ndarray, factor: float) -> np.ndarray:
    mean = int(cv2.mean(to_grey(image))[0] + 0.5)
    return _look_up(image, mean + (_LEVELS - mean) * factor)


def saturation(image: np.ndarray, factor: float) -> np.ndarray:
    if image.ndim == 2:
        return image
    return _blend(cv2.cvtColor(to_grey(image), cv2.COLOR_GRAY2RGB), image, factor)


def hue(image: np.ndarray, turn: float) -> np.ndarray:
    """`turn` is a share of the colour circle."""
    if image.ndim == 2:
        return image
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(int(turn * 255) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def sharpness(image: np.ndarray, factor: float) -> np.ndarray:
    smooth = image.copy()  # Pillow leaves the outermost pixels as they are
    smooth[1:-1, 1:-1] = cv2.filter2D(image, -1, _SMOOTH)[1:-1, 1:-1]
    return _blend(smooth, image, factor)


def blur(image: np.ndarray, radius: float) -> np.ndarray:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(radius)))


def quick_blur(image: np.ndarray, radius: float) -> np.ndarray:
    """Pillow's three box blurs as one filter. It rounds less often than `blur`, which RandAugment's runs resume on."""
    variance = radius**2 / 3
    reach = int((math.sqrt(12 * variance + 1) - 1) / 2)
    box = np.ones(2 * reach + 3)
    # The two outer weights make up the variance that whole pixels cannot (Gwosdek et al., 2011).
    box[0] = box[-1] = (2 * reach + 1) * (variance - reach * (reach + 1) / 3) / (2 * ((reach + 1) ** 2 - variance))
    weights = np.convolve(np.convolve(box, box), box) / box.sum() ** 3
    apply = partial(cv2.sepFilter2D, ddepth=-1, kernelX=weights, kernelY=weights, borderType=cv2.BORDER_REFLECT)
    return apply(image) if image.dtype == np.uint8 else by_plane(image, apply)


def auto_contrast(image: np.ndarray) -> np.ndarray:
    tables = []
    for counts in _histograms(image):
        darkest, lightest = np.flatnonzero(counts)[[0, -1]]
        gain = 255 / max(lightest - darkest, 1)
        tables.append(_LEVELS * gain - darkest * gain if lightest > darkest else _LEVELS)
    return _look_up(image, np.stack(tables, axis=-1))


def equalize(image: np.ndarray) -> np.ndarray:
    tables = []
    for counts in _histograms(image):
        per_level = counts[: np.flatnonzero(counts)[-1]].sum() // 255
        darker = np.cumsum(counts) - counts
        tables.append((darker + per_level // 2) // per_level if per_level else _LEVELS)
    return _look_up(image, np.stack(tables, axis=-1))


def _histograms(image: np.ndarray) -> list[np.ndarray]:
    channels = range(1 if image.ndim == 2 else 3)
    return [cv2.calcHist([image], [c], None, [256], [0, 256]).ravel().astype(np.int64) for c in channels]


def _look_up(image: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The table has 256 rows, and one column for all channels or one for each."""
    return cv2.LUT(image, np.minimum(np.maximum(table, 0), 255).astype(np.uint8).reshape(1, 256, -1))


def _blend(plain: np.ndarray, image: np.ndarray, factor: float) -> np.ndarray:
    # OpenCV rounds where Pillow truncates.
    return cv2.addWeighted(plain, 1 - factor, image, factor, -0.499)
