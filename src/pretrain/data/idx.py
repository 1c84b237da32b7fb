"""IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.source import ListedSource, checksum, numbered_classes
from pretrain.errors import InputError

IMAGES_NAME = re.compile(r"(.*)images([-.])idx3-ubyte(\.gz)?")


class IdxSource(ListedSource):
    numbered = True

    def __init__(self, images: str | Path, labels: str | Path | None = None) -> None:
        """
        Args:
            images: The file of images.
            labels: The file of labels; by default the one beside it.
        """
        self.path = Path(images)
        labels = Path(labels) if labels else _labels_beside(self.path)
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
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}. Copy it again.") from None
    header = 4 + 4 * dimensions
    if content[:4] != bytes((0, 0, 8, dimensions)) or len(content) < header:
        raise InputError(f"{path} is not an IDX file of bytes in {dimensions} dimensions. Copy it again.")
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    if not math.prod(shape) or len(content) - header != math.prod(shape):
        raise InputError(
            f"{path} holds {len(content) - header:,} values, but announces {math.prod(shape):,}. Copy it again."
        )
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
