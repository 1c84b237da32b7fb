"""From a picture of any size to the arrays that a batch holds."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from random import Random
from typing import Any, NamedTuple, TypeGuard

import cv2
import numpy as np

from pretrain.augment import deep
from pretrain.augment.boxes import Box, draw_crop, stretched
from pretrain.augment.colour import to_grey
from pretrain.augment.distortion import Distortion
from pretrain.augment.masks import MASK, Masking
from pretrain.augment.randaugment import GeometricRandAugment, RandAugment, draw_cubic
from pretrain.augment.resize import resize
from pretrain.errors import InputError
from pretrain.settings.class_paths import instantiate
from pretrain.settings.data import DataSettings, Size, sides_of

_MOST_ASPECT = 16
MAIN = "images"
"""The view that every batch has, of data.image_size. Only it is erased and mixed."""
_OF_8_BIT_COLOUR: dict[str, Any] = {"three_augment": False, "colour_jitter": None, "grey_prob": 0, "solarise_prob": 0}


class Picture(NamedTuple):
    """An image that gives its pixels by window, so that a formula draws only what is used."""

    height: int
    width: int
    window: Callable[[Box], np.ndarray]
    vary: Callable[[Random], "Picture"] | None = None
    """For an image that is drawn anew each time that it is trained on."""
    file: bytes | None = None
    """What it was decoded from."""
    deep_window: Callable[[Box], np.ndarray] | None = None
    """For a picture whose `window` insists on 8 bits."""
    doubts: tuple[str, ...] = ()
    """What was guessed in reading it."""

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
    if pixels.dtype.kind not in "buif":
        raise PixelTypeError(f"pixels of {pixels.dtype}. Give whole or real numbers.")
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise PixelTypeError(f"pixels of the shape {pixels.shape}. Give (height, width) or (height, width, channels).")
    return pixels[..., 0] if pixels.shape[2:] == (1,) and pixels.dtype == np.uint8 else pixels


def in_8_bits(pixels: np.ndarray) -> np.ndarray:
    """What a run without a range takes."""
    if pixels.dtype != np.uint8:
        raise PixelTypeError(
            f"pixels of {pixels.dtype}. Set data.value_range to auto, or scale them to 0-255 and give "
            "pixels.astype(np.uint8)."
        )
    if pixels.shape[2:] not in ((), (3,)):
        raise PixelTypeError(
            f"pixels of the shape {pixels.shape}. Give (height, width) or (height, width, 3): "
            "pixels.transpose(1, 2, 0) puts the channels last. For other channels, set data.value_range to auto."
        )
    return pixels


class Views:
    """Subclass it for views of your own. They follow from the picture and the draws alone, and keep no state."""

    validates_randomly = False
    """For a loss that needs the named views in validation too. Each image has the same draws there each time."""
    masking: Masking | None = None
    """The objective's. It adds the view "mask" to the training views."""

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings
        self.augment, self.is_deep = settings.augment.in_effect(), settings.value_range is not None
        self.left_out: list[str] = []
        """The augmentations that were asked for, and assume 8-bit colour."""
        recipe, interpolation, mean = self.augment.rand_augment, self.augment.interpolation, settings.normalisation[0]
        self.rand_augment: RandAugment | None = None
        if self.is_deep:
            self.left_out += ["RandAugment's operations on colours and levels"] * bool(recipe)
            self.left_out += [f"data.augment.{name}" for name in _OF_8_BIT_COLOUR if getattr(self.augment, name)]
            self.augment = replace(self.augment, **_OF_8_BIT_COLOUR)
            self.rand_augment = GeometricRandAugment(recipe, mean, interpolation) if recipe else None
        elif recipe:
            self.rand_augment = RandAugment(recipe, tuple(min(255, round(255 * each)) for each in mean), interpolation)
        self.distortion = Distortion(self.augment)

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
        view, (mean, std) = self.central(picture), self.settings.normalisation
        return deep.levels_of((view - mean) / std) if self.is_deep else view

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
        if not (self.is_image(main) and main.shape[:2] == size):
            found = f"{main.dtype} of the shape {main.shape}" if isinstance(main, np.ndarray) else type(main).__name__
            kind, channels = ("float32", f"x {self.settings.channels}") if self.is_deep else ("uint8", "(x 3)")
            raise InputError(
                f"{type(self).__name__} must give {kind} pixels of {size[0]} x {size[1]} {channels}, alone or in a "
                f'dict under "{MAIN}", and gave {found}.'
            )
        return {MASK: self.masking(draws), **views} if draws and self.masking else views

    @cached_property
    def blank(self) -> dict[str, np.ndarray]:
        """The training views of a grey picture."""
        if self.is_deep:
            shape = (*self.settings.sides, self.settings.channels)
            return self.named(Picture.of(np.full(shape, self.settings.mean, np.float32)), Random(0))
        grey = np.full(self.settings.sides, 128, np.uint8)
        if type(self).random is Views.random and not self.masking:  # spares loading the kernels
            return {MAIN: grey}
        return self.named(Picture.of(np.dstack([grey] * 3)), Random(0))

    @property
    def is_single(self) -> bool:
        """Whether a picture gives one view, without a mask."""
        return len(self.blank) == 1

    @property
    def bytes_per_image(self) -> int:
        """At most: a view that is grey here has colours in another draw."""
        views = map(np.asarray, self.blank.values())
        return sum(view.nbytes * (3 if self.is_image(view) and view.ndim == 2 else 1) for view in views)

    def is_image(self, view: object) -> TypeGuard[np.ndarray]:
        """Such a view is normalised on the device. Any other, such as a mask or a number, arrives as it is."""
        dtype, shapes = (np.float32, [(self.settings.channels,)]) if self.is_deep else (np.uint8, [(), (3,)])
        return isinstance(view, np.ndarray) and view.dtype == dtype and view.ndim >= 2 and view.shape[2:] in shapes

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
            image = image[:, ::-1] if self.is_deep else cv2.flip(image, 1)
        if draws.random() < augment.vflip:
            image = image[::-1] if self.is_deep else cv2.flip(image, 0)
        return distortion(self.rand_augment(image, draws) if self.rand_augment else image, draws)

    def _in_model_channels(self, image: np.ndarray) -> np.ndarray:
        return to_grey(image) if self.settings.channels == 1 and not self.is_deep else image


def _covering(picture: Picture, height: int, width: int) -> tuple[int, int]:
    """The least size of the picture's shape that covers this one, rounded as timm does in each case."""
    if height == width:
        short_side = min(picture.height, picture.width)
        return height * picture.height // short_side, height * picture.width // short_side
    ratio = min(picture.height / height, picture.width / width)
    return round(picture.height / ratio), round(picture.width / ratio)


def build_views(
    settings: DataSettings,
    default: Callable[[DataSettings], Views] = Views,
    for_classes: bool = True,
    masking: Masking | None = None,
) -> Views:
    """Mixing needs a loss over classes."""
    if settings.value_range is None and settings.channels not in (1, 3):
        raise InputError(
            f"data.mean and data.std have {settings.channels} values, and need three each, or one each for a "
            "one-channel model. Set both to auto or, for other channels, set data.value_range."
        )
    if len(shape := np.shape(settings.value_range or ())) == 2 and shape[0] != settings.channels:
        raise InputError(
            f"data.value_range has {shape[0]} ranges, but data.mean has {settings.channels} values. "
            "Give one range, or one for each channel."
        )
    if not for_classes:
        settings = replace(settings, augment=replace(settings.augment, mix_prob=0))
    spec = settings.views
    views: Views = instantiate(spec, (Views,), "data.views", settings=settings) if spec else default(settings)
    views.masking = masking
    views.validates_randomly = len(views.blank) > 1 and not for_classes
    return views
