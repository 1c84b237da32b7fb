"""IDX files, the format of MNIST and Fashion-MNIST."""

import math
import re
import struct
from itertools import chain
from pathlib import Path

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.files.contents import chunks_of, joined
from pretrain.data.limits import MOST_IDX_BYTES, MOST_IDX_IMAGES, MOST_PIXELS
from pretrain.data.source import ListedSource, checksum, numbered_classes
from pretrain.errors import InputError
from pretrain.host.paths import user_path

IMAGES_NAME = re.compile(r"(.*)images([-.])idx3-ubyte(\.gz)?")


class IdxSource(ListedSource):
    numbered = True

    def __init__(self, images: str | Path, labels: str | Path | None = None) -> None:
        """
        Args:
            images: The file of images.
            labels: The file of labels; by default the one beside it.
        """
        self.path = user_path(images)
        labels = user_path(labels) if labels else _labels_beside(self.path)
        self._images, self._labels = _read(self.path, dimensions=3), _read(labels, dimensions=1)
        if len(self._images) != len(self._labels):
            raise InputError(
                f"{self.path} has {len(self._images):,} images, but {labels} has {len(self._labels):,} labels. "
                "Use two files of the same split."
            )
        self.classes = numbered_classes(int(self._labels.max()) + 1)

    def picture(self, index: int) -> Picture:
        return Picture.of(self._images[index])

    def kind(self) -> str:
        return "IDX"

    def name_of(self, index: int) -> str:
        return f"image {index} of {self.path}"

    def used_labels(self) -> set[int]:
        return set(np.unique(self._labels).tolist())

    def fingerprint(self) -> str:
        return checksum(self._images, self._labels)


def _labels_beside(images: Path) -> Path:
    name = IMAGES_NAME.fullmatch(images.name)
    if not name:
        raise InputError(f"{images} is not named *-images-idx3-ubyte. Give its labels too.")
    plain = images.with_name(f"{name[1]}labels{name[2]}idx1-ubyte")
    for path in (plain, plain.with_name(f"{plain.name}.gz")):
        if path.exists():
            return path
    raise InputError(f"{images} has no labels beside it. Copy {plain.name}[.gz] to {images.parent}.")


def _read(path: Path, dimensions: int) -> np.ndarray:
    chunks, header = chunks_of(path), 4 + 4 * dimensions
    start = next(chunks, b"")
    if start[:4] != bytes((0, 0, 8, dimensions)) or len(start) < header:
        raise InputError(f"{path} is not an IDX file of bytes in {dimensions} dimensions. Copy it again.")
    shape = struct.unpack_from(f">{dimensions}I", start, 4)
    values = math.prod(shape)
    if values > MOST_IDX_BYTES or shape[0] > MOST_IDX_IMAGES or math.prod(shape[1:]) > MOST_PIXELS:
        raise InputError(
            f"{path} announces {' x '.join(map(str, shape))} values, but the most is {MOST_IDX_BYTES:,}, in "
            f"{MOST_IDX_IMAGES:,} images of {MOST_PIXELS:,} pixels. Copy it again, or store the images as shards."
        )
    content = joined(path, chain([start], chunks), header + values)
    if not values or len(content) - header != values:
        held = "more" if len(content) - header > values else f"{len(content) - header:,}"
        raise InputError(f"{path} announces {values:,} values, but holds {held}. Copy it again.")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
