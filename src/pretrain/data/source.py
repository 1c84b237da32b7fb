"""What every source of images offers. Subclass it to add your own."""

import math
import operator
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from pretrain.augment.views import Picture, PixelTypeError, checked_pixels, in_8_bits
from pretrain.data.files.decode import decode
from pretrain.data.files.open_files import OpenFiles
from pretrain.data.limits import LONGEST_CLASS_NAME, MOST_CLASSES, MOST_LISTED_IMAGES
from pretrain.errors import InputError, UnreadableImageError

if TYPE_CHECKING:
    from pretrain.data.cache import ImageCache


class NoLabelsError(InputError):
    """Labels are needed, and it has none."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}\nTo pre-train without labels, give it as data.train with `--config unlabelled/folder`, "
            "or with objective.name set to distill, mae, simmim or dino."
        )


class Source(ABC):
    """Images that can be read in any order, by any process."""

    classes: Sequence[str]
    """The name of each label. Empty if it has no labels."""
    is_multi_label = False
    """Whether an image has any number of classes. `label` then gives its rarest one, for holding out and balancing."""
    numbered = False
    """Whether the data holds only numbers for its labels, so that the names are made up."""
    samples_per_block = 1
    """How many neighbours make one cheap read. Training shuffles such blocks before it mixes samples."""
    notes: Sequence[str] = ()
    """What the user should know about how the data was read."""
    empty_classes: Sequence[str] = ()
    """Classes that the data names, but has no images of. They are not among `classes`."""
    has_doubtful_labels = False
    """Whether what was taken for labels is more likely something else, such as the one folder that a camera made."""
    is_sorted_by_class = False
    """Whether reading it in blocks gives badly mixed batches."""
    open_files: OpenFiles | None = None
    """Files that hold many images each, which a rank's workers had better share."""
    has_image_files = False
    """Whether each image has a file of its own, whose path is its name."""
    decodes_files = False
    """Whether `picture` is known to be just `stored`, decoded. Only then may a run give it a `node_cache`."""
    node_cache: "ImageCache | None" = None
    absent: frozenset[int] | None = None
    """The images whose files were absent when the work began, once someone has looked."""
    earlier_readings: Mapping[str, Callable[[], "Source"]] = MappingProxyType({})
    """How an older release, or one without a plugin, took the same files. By what such a run does differently."""
    as_begun = ""
    """The warning, if it is such a reading."""

    @abstractmethod
    def __len__(self) -> int: ...

    def label(self, index: int) -> int:
        """The place of its class in `classes`. A source without labels leaves both out."""
        if not self.is_multi_label:
            return 0
        ranks = self._ranks_by_rarity
        return int(min(self.label_set(index), key=ranks.__getitem__, default=ranks.argmax()))

    @cached_property
    def _ranks_by_rarity(self) -> np.ndarray:
        return np.argsort(np.argsort(self.class_counts(), kind="stable"))

    def label_set(self, index: int) -> Sequence[int]:
        """All the classes of an image, in rising order. Define it in place of `label` if there can be several."""
        return (self.label(index),)

    @abstractmethod
    def picture(self, index: int) -> Picture:
        """`Picture.of(pixels)` wraps an array: uint8 grey or RGB or, with data.value_range, any with channels last."""

    def labels(self) -> np.ndarray:
        """All of them. Override it where that can be quicker."""
        return np.fromiter(map(self.label, range(len(self))), np.int64, len(self))

    def class_counts(self) -> np.ndarray:
        """How many images have each class. Override it where that can be quicker."""
        sets = map(self.label_set, range(len(self)))
        labels = np.fromiter(chain.from_iterable(sets), np.int64) if self.is_multi_label else self.labels()
        return np.bincount(labels, minlength=len(self.classes))

    def stored(self, index: int) -> bytes | None:
        """The image's file, if it has one. Packing then needs no new encoding, and data.value_range reads it."""
        return None

    def kind(self) -> str:
        return type(self).__name__

    def name_of(self, index: int) -> str:
        """Lets a user find the sample."""
        return f"sample {index}"

    def read_ahead(self, indices: np.ndarray) -> None:  # noqa: B027
        """Told which samples training is about to read."""

    def used_labels(self) -> set[int] | None:
        """The labels that have images, if that is cheap to know."""
        return None

    def reading_warnings(self) -> list[str]:
        """Notes that cost reads, so that only one process asks for them."""
        return []

    def fingerprint(self) -> str:
        """Changes when the data does, but not when it moves."""
        spread = np.linspace(0, len(self) - 1, 1000).astype(int)
        if self.is_multi_label:
            return checksum(list(self.classes), len(self), [sorted(map(int, self.label_set(at))) for at in spread])
        return checksum(list(self.classes), len(self), [int(self.label(index)) for index in spread])


class ListedSource(Source):
    """One that keeps all its labels in an array."""

    _labels: np.ndarray

    def __len__(self) -> int:
        return len(self._labels)

    def label(self, index: int) -> int:
        return int(self._labels[index])

    def labels(self) -> np.ndarray:
        return self._labels


def checked(source: Source) -> Source:
    """A user's source, which from now on checks each picture and label: a wrong one could be trained on in silence."""
    name, has_labels = type(source).__name__, _defines(source, "label")
    has_sets = _defines(source, "label_set")
    if not type(source).__module__.startswith("pretrain.") or "picture" in vars(source):
        vars(source).update(decodes_files=False)  # it may do more than decode
    if has_sets and not has_labels:
        source.is_multi_label = has_labels = True
    if not hasattr(source, "classes"):
        if has_labels:
            raise InputError(f"{name} has no classes. Set self.classes to the name of each label.")
        source.classes = ()
    if source.is_multi_label and not has_sets:
        raise InputError(f"{name} sets is_multi_label, but has no method label_set. Define it.")
    if len(source.classes) and not has_labels:
        raise InputError(f"{name} has classes, but no method label. Define it, or leave out self.classes.")
    if source.is_multi_label:
        vars(source).update(label_set=partial(_label_set, source, source.label_set))
    if not (isinstance(source.classes, list | tuple) and all(type(name) is str for name in source.classes)):
        stored = source.fingerprint()  # which spells the classes as they were given, as by np.unique
        vars(source).update(classes=[*map(str, source.classes)], fingerprint=partial(str, stored))
    if "stored" not in next(vars(kind) for kind in type(source).__mro__ if vars(kind).keys() & {"picture", "stored"}):
        vars(source).update(stored=partial(Source.stored, source))  # its picture may not be what the file holds
    vars(source).update(picture=partial(_picture, source, source.picture), label=partial(_label, source, source.label))
    return source


def _defines(source: Source, method: str) -> bool:
    return getattr(getattr(source, method), "__func__", None) is not getattr(Source, method)


def _picture(source: Source, read: Callable[[int], Any], index: int) -> Picture:
    picture = _naming(source, index, read, index)
    if not isinstance(picture, Picture):
        raise InputError(
            f"{type(source).__name__}.picture({index}) gives a {type(picture).__name__}. Return Picture.of(pixels), "
            "with a NumPy array of uint8, (height, width) or (height, width, 3)."
        )
    deep_window = partial(_naming, source, index, lambda box: checked_pixels(picture.window(box)))
    window = partial(_naming, source, index, lambda box: in_8_bits(deep_window(box)))
    return picture._replace(window=window, deep_window=deep_window)


def _naming(source: Source, index: int, call: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return call(argument)
    except PixelTypeError as error:
        raise InputError(f"{type(source).__name__}.picture({index}) gives {error}") from None


def _label(source: Source, read: Callable[[int], Any], index: int) -> int:
    label, classes = read(index), len(source.classes)
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if label == int(label) and 0 <= label < max(classes, 1):
            return int(label)
    raise InputError(
        f"{type(source).__name__}.label({index}) gives {label!r:.60}. "
        + (f"Return the index of its class in self.classes: an int from 0 to {classes - 1:,}." if classes else "")
        + "But self.classes is empty. Set it to the name of each label." * (not classes)
    )


def _label_set(source: Source, read: Callable[[int], Any], index: int) -> list[int]:
    labels, classes = read(index), len(source.classes)
    with suppress(TypeError):
        places = sorted(map(operator.index, labels))
        if len(set(places)) == len(places) and all(0 <= each < classes for each in places):
            return places
    raise InputError(
        f"{type(source).__name__}.label_set({index}) gives {labels!r:.60}. "
        f"Return the indices of its classes in self.classes: different ints from 0 to {classes - 1:,}."
    )


def decoded_picture(source: Source, index: int, content: bytes) -> Picture:
    """For a source in which an image's name costs a read, so that only an error asks for it."""
    with suppress(UnreadableImageError):
        return Picture.of(decode(content, ""), content)
    return Picture.of(decode(content, source.name_of(index)))


def class_of(source: Source, index: int) -> str:
    """Empty if it has no labels. Several are joined."""
    return "; ".join(source.classes[label] for label in source.label_set(index)) if source.classes else ""


def require_labels_alike(source: Source, key: str, is_multi_label: bool) -> None:
    """Scoring one of an image's labels would pass for a score."""
    if source.is_multi_label and not is_multi_label:
        raise InputError(
            f"{key} has several labels per image, but the model predicts a single class. "
            "Give data with one label per image, or train on multi-label data."
        )


def most_unreadable(share: float, images: int) -> int:
    """Rounded up, so that a small set may have one."""
    return math.ceil(round(share * images, 6))


def checksum(*parts: object) -> str:
    crc = 0
    for part in parts:
        crc = zlib.crc32(part if isinstance(part, bytes | np.ndarray) else ascii(part).encode(), crc)  # type: ignore[arg-type]
    return f"{crc:08x}"


def refuse_too_many_to_list(source: Source) -> None:
    if len(source) > MOST_LISTED_IMAGES:
        raise InputError(
            f"{len(source):,} images are too many to pack, render, balance or take a subset of: the most is "
            f"{MOST_LISTED_IMAGES:,}. Lower the formula's classes or instances."
        )


def are_class_names(names: object) -> bool:
    """For a list that was read from a file."""
    return (
        isinstance(names, list)
        and len(names) <= MOST_CLASSES
        and all(isinstance(name, str) and 0 < len(name) <= LONGEST_CLASS_NAME for name in names)
        and len(set(names)) == len(names)
    )


def numbered_classes(count: int) -> list[str]:
    return [str(label) for label in range(count)]
