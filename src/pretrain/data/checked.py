"""Holds a user's own Source to its types. Else a wrong one fails deep in a kernel, or is trained on in silence."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pretrain.augment.views import Picture, PixelTypeError, checked_pixels
from pretrain.data.source import Source
from pretrain.errors import InputError


def checked(source: Source) -> Source:
    """The same object, which from now on checks each picture and label that it gives."""
    if not hasattr(source, "classes"):
        raise InputError(f"{type(source).__name__} has no classes. Set self.classes to the name of each label.")
    if not (isinstance(source.classes, list | tuple) and all(type(name) is str for name in source.classes)):
        stored = source.fingerprint()  # which spells the classes as they were given, as by np.unique
        vars(source).update(classes=[*map(str, source.classes)], fingerprint=partial(str, stored))
    vars(source).update(picture=partial(_picture, source, source.picture), label=partial(_label, source, source.label))
    return source


def _picture(source: Source, read: Callable[[int], Any], index: int) -> Picture:
    picture = _naming(source, index, read, index)
    if not isinstance(picture, Picture):
        raise InputError(
            f"{type(source).__name__}.picture({index}) gives a {type(picture).__name__}. Return Picture.of(pixels), "
            "with a NumPy array of uint8, (height, width) or (height, width, 3)."
        )
    return picture._replace(window=partial(_naming, source, index, lambda box: checked_pixels(picture.window(box))))


def _naming(source: Source, index: int, call: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return call(argument)
    except PixelTypeError as error:
        raise InputError(f"{type(source).__name__}.picture({index}) gives {error}") from None


def _label(source: Source, read: Callable[[int], Any], index: int) -> int:
    label, classes = read(index), len(source.classes)
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if label == int(label) and 0 <= label < classes:
            return int(label)
    raise InputError(
        f"{type(source).__name__}.label({index}) gives {label!r:.60}. "
        f"Return the place of its class in self.classes: an int from 0 to {classes - 1:,}."
    )
