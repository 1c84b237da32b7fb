"""From a picture of any size to the arrays that a batch holds."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from random import Random
from typing import NamedTuple, TypeGuard

import cv2
import numpy as np

from pretrain.augment.boxes import Box, draw_crop, stretched
from pretrain.augment.colour import to_grey
from pretrain.augment.distortion import Distortion
from pretrain.augment.masks import MASK, Masking
from pretrain.augment.randaugment import RandAugment, draw_cubic
from pretrain.augment.resize import resize
from pretrain.errors import InputError
from pretrain.settings.class_paths import instantiate
from pretrain.settings.data import DataSettings, Size, sides_of

_MOST_ASPECT = 16
MAIN = "images"
"""The view that every batch has: uint8, of data.image_size. Only it is erased and mixed."""


class Picture(NamedTuple):
    """An image that gives its pixels by window, so that a formula draws only what is used."""

    height: int
    width: int
    window: Callable[[Box], np.ndarray]
    vary: Callable[[Random], "Picture"] | None = None
    """For an image that is drawn anew each time that it is trained on."""
    file: bytes | None = None
    """What it was decoded from."""

    @classmethod
    def of(cls, pixels: np.ndarray, file: bytes | None = None) -> "Picture":
        pixels = checked_pixels(pixels)
        return cls(pixels.shape[0], pixels.shape[1], lambda box: pixels[box.slices], file=file)

    def whole(self) -> np.ndarray:
        return self.window(Box(0, 0, self.height, self.width))


class PixelTypeError(InputError):
    """The message continues a sentence that begins with who gave them."""


def checked_pixels(pixels: object) -> np.ndarray:
    if not isinstance(pixels, np.ndarray):
        fix = "np.asarray(image.convert('RGB'))" if hasattr(pixels, "convert") else "np.asarray(pixels)"
        raise PixelTypeError(f"a {type(pixels).__name__} in place of a NumPy array. Give Picture.of({fix}).")
    if pixels.dtype != np.uint8:
        raise PixelTypeError(f"pixels of {pixels.dtype}. Scale them to 0-255, and give pixels.astype(np.uint8).")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or not pixels.size:
        raise PixelTypeError(
            f"pixels of the shape {pixels.shape}. Give (height, width) or (height, width, 3): "
            "pixels.transpose(1, 2, 0) puts the channels last, and pixels[..., :3] drops a fourth."
        )
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


class Views:
    """Subclass it for views of your own. They follow from the picture and the draws alone, and keep no state."""

    validates_randomly = False
    """For a loss that needs the named views in validation too. Each image has the same draws there each time."""
    masking: Masking | None = None
    """The objective's. It adds the view "mask" to the training views."""

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings
        self.augment = settings.augment.in_effect()
        self.distortion = Distortion(self.augment)
        self.rand_augment = None
        if self.augment.rand_augment:
            fill = tuple(min(255, round(255 * mean)) for mean in settings.mean)
            self.rand_augment = RandAugment(self.augment.rand_augment, fill, self.augment.interpolation)

    def central(self, picture: Picture) -> np.ndarray:
        """The evaluation view: resized, then the centre."""
        (height, width), squashes = self.settings.sides, self.settings.eval_crop_mode == "squash"
        # Resized whole, a long strip could take gigabytes.
        rows = min(picture.height, max(1, _MOST_ASPECT * picture.width * height // width))
        columns = min(picture.width, max(1, _MOST_ASPECT * picture.height * width // height))
        if (rows, columns) != (picture.height, picture.width) and not squashes:
            middle = Box((picture.height - rows) // 2, (picture.width - columns) // 2, rows, columns)
            picture = Picture.of(picture.window(middle))
        rows, columns = (int(side / self.settings.eval_crop) for side in (height, width))
        if not squashes:
            rows, columns = _covering(picture, rows, columns)
        cubic = self.settings.eval_interpolation == "bicubic"
        image = resize(self._in_model_channels(picture.whole()), rows, columns, cubic)
        return image[Box(round((rows - height) / 2), round((columns - width) / 2), height, width).slices]

    def shown(self, picture: Picture) -> np.ndarray:
        """The evaluation view for the eye: uint8, grey or RGB."""
        return self.central(picture)

    def random(self, picture: Picture, draws: Random) -> np.ndarray | dict[str, np.ndarray]:
        """The training view: crop, flip, RandAugment, colours. Or several by name, of which "images" is one."""
        if picture.vary:
            picture = picture.vary(draws)
        return self._augmented(picture, self.settings.image_size, self.augment.crop_area, self.distortion, draws)

    def named(self, picture: Picture, draws: Random | None) -> dict[str, np.ndarray]:
        """Without draws, the evaluation view."""
        views, size = self.random(picture, draws) if draws else self.central(picture), self.settings.sides
        views = views if isinstance(views, dict) else {MAIN: views}
        main = views.get(MAIN)
        if not (is_image(main) and main.shape[:2] == size):
            found = f"{main.dtype} of the shape {main.shape}" if isinstance(main, np.ndarray) else type(main).__name__
            raise InputError(
                f"{type(self).__name__} must give uint8 pixels of {size[0]} x {size[1]} (x 3), alone or in a dict under "
                f'"{MAIN}", and gave {found}.'
            )
        return {MASK: self.masking(draws), **views} if draws and self.masking else views

    @cached_property
    def blank(self) -> dict[str, np.ndarray]:
        """The training views of a grey picture."""
        grey = np.full(self.settings.sides, 128, np.uint8)
        if type(self).random is Views.random and not self.masking:  # spares loading the kernels
            return {MAIN: grey}
        return self.named(Picture.of(np.dstack([grey] * 3)), Random(0))

    @property
    def bytes_per_image(self) -> int:
        """At most: a view that is grey here has colours in another draw."""
        return sum(3 * v.shape[0] * v.shape[1] if is_image(v) else np.asarray(v).nbytes for v in self.blank.values())

    def _augmented(
        self, picture: Picture, size: Size, area: tuple[float, float] | None, distortion: Distortion, draws: Random
    ) -> np.ndarray:
        augment = self.augment
        if area is None:
            image = self.central(picture)
        else:
            box = draw_crop(picture.height, picture.width, area, stretched(augment.crop_ratio, size), draws)
            cubic = draw_cubic(augment.interpolation, draws)
            image = resize(self._in_model_channels(picture.window(box)), *sides_of(size), cubic)
        if draws.random() < augment.hflip:
            image = cv2.flip(image, 1)
        if draws.random() < augment.vflip:
            image = cv2.flip(image, 0)
        return distortion(self.rand_augment(image, draws) if self.rand_augment else image, draws)

    def _in_model_channels(self, image: np.ndarray) -> np.ndarray:
        return to_grey(image) if self.settings.channels == 1 else image


def _covering(picture: Picture, height: int, width: int) -> tuple[int, int]:
    """The least size of the picture's shape that covers this one, rounded as timm does in each case."""
    if height == width:
        short_side = min(picture.height, picture.width)
        return height * picture.height // short_side, height * picture.width // short_side
    ratio = min(picture.height / height, picture.width / width)
    return round(picture.height / ratio), round(picture.width / ratio)


def is_image(view: object) -> TypeGuard[np.ndarray]:
    """Such a view is normalised on the device. Any other, such as a mask or a number, arrives as it is."""
    return isinstance(view, np.ndarray) and view.dtype == np.uint8 and view.ndim >= 2 and view.shape[2:] in ((), (3,))


def build_views(
    settings: DataSettings,
    default: Callable[[DataSettings], Views] = Views,
    for_classes: bool = True,
    masking: Masking | None = None,
) -> Views:
    """Mixing needs a loss over classes."""
    if not for_classes:
        settings = replace(settings, augment=replace(settings.augment, mix_prob=0))
    spec = settings.views
    views: Views = instantiate(spec, (Views,), "data.views", settings=settings) if spec else default(settings)
    views.masking = masking
    views.validates_randomly = len(views.blank) > 1 and not for_classes
    return views
