"""Operations on images that keep their depth: float32 arrays of (height, width, channels), with any number of these."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

_SHOWN_STDS = 2.5


def resize(image: np.ndarray, height: int, width: int, cubic: bool) -> np.ndarray:
    """With Pillow's filters, as torch has them, so that an export's user gets the same numbers from one call."""
    import torch

    if (height, width) == image.shape[:2]:
        return image
    planes, mode = torch.tensor(np.ascontiguousarray(image)).permute(2, 0, 1), "bicubic" if cubic else "bilinear"
    resized = torch.nn.functional.interpolate(planes[None], (height, width), mode=mode, antialias=True)
    return resized[0].permute(1, 2, 0).numpy()


def warp(image: np.ndarray, name: str, amount: float, cubic: bool, fill: Sequence[float]) -> np.ndarray:
    """One of RandAugment's geometric operations."""
    height, width = image.shape[:2]
    cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
    x, y = width / 2, height / 2
    matrix = np.array(  # from a place in the result to its place in the image
        {
            "Rotate": [[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]],
            "ShearX": [[1, amount, 0], [0, 1, 0]],
            "ShearY": [[1, 0, 0], [amount, 1, 0]],
            "TranslateXRel": [[1, 0, amount * width], [0, 1, 0]],
            "TranslateYRel": [[1, 0, 0], [0, 1, amount * height]],
        }[name],
        float,
    )
    matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5  # Pillow counts from a pixel's corner, OpenCV from its centre
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR)
    fills = np.array(fill, np.float32)
    return by_plane(image - fills, lambda plane: cv2.warpAffine(plane, matrix, (width, height), flags=flags)) + fills


def by_plane(image: np.ndarray, apply: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """OpenCV takes only so many channels at once."""
    return np.dstack([apply(np.ascontiguousarray(image[..., channel])) for channel in range(image.shape[2])])


def shown(pixels: np.ndarray) -> np.ndarray:
    """Any image for the eye, each channel stretched by itself: uint8, grey or RGB."""
    values = np.ma.masked_invalid(np.atleast_3d(pixels)[..., :3].astype(np.float64))
    normalised = (values - values.mean((0, 1))) / values.std((0, 1))
    return levels_of(normalised.filled(0))


def levels_of(normalised: np.ndarray) -> np.ndarray:
    """The first three channels as red, green and blue, with the mean at mid-grey. The channels are last."""
    channels = [0, 1, 1] if normalised.shape[-1] == 2 else slice(3)
    levels = (127.5 + normalised[..., channels] * (127.5 / _SHOWN_STDS)).round().clip(0, 255).astype(np.uint8)
    return levels[..., 0] if levels.shape[-1] == 1 else levels
