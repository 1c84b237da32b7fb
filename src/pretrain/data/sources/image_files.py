"""Sources that are a list of image files, and what happens when such a file is absent.

One that was never there is unreadable, like a damaged image. One that has gone away must not be replaced or left out,
since the result would then depend on when it was away. To tell them apart, the work begins with a look at each.
"""

import errno
import os
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.files.decode import decode
from pretrain.data.limits import MOST_IMAGE_BYTES
from pretrain.data.source import ListedSource, Source, checksum
from pretrain.errors import InputError, UnreadableImageError
from pretrain.host.paths import natural_order

T = TypeVar("T")

# Others, such as EIO and ESTALE, are the file system's trouble and may pass. The run restarts and reads again.
_ABSENT = (errno.ENOENT, errno.EACCES, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
PATIENCE_SECONDS = 60.0
_THREADS = 16  # on a network each look is a round trip
_AT_A_TIME = 256


class AbsentImageError(UnreadableImageError):
    """Its file is not there, or may not be opened."""


class FileList(NamedTuple):
    """Arrays, because each worker would slowly copy a list of a million strings."""

    classes: list[str]
    labels: np.ndarray
    name_starts: np.ndarray
    names: np.ndarray
    fingerprint: str

    @classmethod
    def of(cls, names: Sequence[str], class_names: Sequence[str]) -> "FileList":
        """Without class names, it has no labels."""
        classes = sorted(set(class_names), key=natural_order)
        label_of = {name: label for label, name in enumerate(classes)}
        labels = np.zeros(len(names), np.int32)
        labels[: len(class_names)] = np.fromiter((label_of[name] for name in class_names), np.int32)
        lengths = np.fromiter((len(os.fsencode(name)) for name in names), np.int64, len(names))
        text = np.frombuffer(os.fsencode("".join(names)), np.uint8)
        return cls(classes, labels, np.append(0, lengths.cumsum()), text, checksum(classes, labels, text))

    def name(self, index: int) -> str:
        first, end = self.name_starts[index : index + 2]
        return os.fsdecode(self.names[first:end].tobytes())


class FileSource(ListedSource):
    has_image_files = decodes_files = True

    def __init__(self, root: Path, files: FileList, kind: str) -> None:
        self.root, self.classes, self._files, self._kind = root, files.classes or (), files, kind
        self._labels = files.labels

    def picture(self, index: int) -> Picture:
        return picture_at(self.name_of(index))

    def stored(self, index: int) -> bytes:
        return read_image_file(self.name_of(index))

    def kind(self) -> str:
        return self._kind

    def name_of(self, index: int) -> str:
        return os.path.join(self.root, self._files.name(index))

    def fingerprint(self) -> str:
        return self._files.fingerprint


def spellings(path: str) -> list[str]:
    """macOS stores が as か and a mark, while a spreadsheet holds one character."""
    return list(dict.fromkeys([path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]))


def picture_at(path: str) -> Picture:
    content = read_image_file(path)
    return Picture.of(decode(content, path), content)


def read_image_file(path: str) -> bytes:
    for spelling in spellings(path):
        try:
            # Without O_NONBLOCK a named pipe would hold the worker forever.
            with open(spelling, "rb", buffering=0, opener=lambda name, how: os.open(name, how | os.O_NONBLOCK)) as file:
                size = os.fstat(file.fileno()).st_size
                if size > MOST_IMAGE_BYTES:
                    raise UnreadableImageError(f"{path}: it has over {MOST_IMAGE_BYTES:,} bytes")
                return file.readall() if size else b""
        except IsADirectoryError as error:
            raise UnreadableImageError(f"{path}: {error.strerror}") from None
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            cause = error.strerror
    raise AbsentImageError(f"{path}: {cause}")


def look_at_files(source: Source, indices: Sequence[int], look: Callable[[str], T]) -> Iterator[T]:
    """What `look` gives for the path of each."""

    def look_from(first: int) -> list[T]:
        return [look(source.name_of(index)) for index in indices[first : first + _AT_A_TIME]]

    with ThreadPoolExecutor(_THREADS) as pool:
        for part in pool.map(look_from, range(0, len(indices), _AT_A_TIME)):
            yield from part


def absent_among(source: Source, indices: Sequence[int]) -> frozenset[int]:
    """Those whose files cannot be opened now."""
    return frozenset(compress(indices, look_at_files(source, indices, _is_absent)) if source.has_image_files else ())


def when_present(source: Source, read: Callable[[int], T], index: int) -> T:
    """Reads that image. If its file has gone away, this waits for it, and in the end refuses to go on."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return read(index)
        except AbsentImageError as error:
            if source.absent is None or index in source.absent:
                raise
            if time.monotonic() >= deadline:
                raise InputError(
                    f"an image that was there at the start is gone: {error}. Was a folder renamed or unmounted, or "
                    "were its permissions changed? Restore it, and run the same command again to continue. If the "
                    "image is lost for good, put an empty file in its place."
                ) from None
        time.sleep(PATIENCE_SECONDS / 60)


def _is_absent(path: str) -> bool:
    try:
        if not os.access(path, os.R_OK):  # far cheaper than reading, but reading has the last word
            read_image_file(path)
    except UnreadableImageError as error:
        return isinstance(error, AbsentImageError)
    return False
