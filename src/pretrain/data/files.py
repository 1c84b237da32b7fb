"""Sources that are a list of image files."""

import errno
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.decode import decode
from pretrain.data.limits import MOST_IMAGE_BYTES
from pretrain.data.source import ListedSource, checksum
from pretrain.errors import UnreadableImageError
from pretrain.paths import natural_order

# Others, such as EIO and ESTALE, are the file system's trouble and may pass. The run restarts and reads again.
_ABSENT = (errno.ENOENT, errno.EACCES, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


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
        classes = sorted(set(class_names), key=natural_order)
        label_of = {name: label for label, name in enumerate(classes)}
        labels = np.fromiter((label_of[name] for name in class_names), np.int32, len(names))
        lengths = np.fromiter((len(os.fsencode(name)) for name in names), np.int64, len(names))
        text = np.frombuffer(os.fsencode("".join(names)), np.uint8)
        return cls(classes, labels, np.append(0, lengths.cumsum()), text, checksum(classes, labels, text))


class FileSource(ListedSource):
    has_image_files = True

    def __init__(self, root: Path, files: FileList, kind: str) -> None:
        self.root, self.classes, self._files, self._kind = root, files.classes, files, kind
        self._labels = files.labels

    def picture(self, index: int) -> Picture:
        return picture_at(self.name_of(index))

    def stored(self, index: int) -> bytes:
        return read_image_file(self.name_of(index))

    def kind(self) -> str:
        return self._kind

    def name_of(self, index: int) -> str:
        first, end = self._files.name_starts[index : index + 2]
        return os.path.join(self.root, os.fsdecode(self._files.names[first:end].tobytes()))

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
