"""A file's images, copied once into the cache, where each can be read by itself.

Parquet compresses many rows together, so a shuffled read would unpack hundreds of images for each that it wants.
A copy holds each row's path and bytes, then a RECORD for each row, then the _TRAILER.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pretrain.data.files.open_files import OpenFiles
from pretrain.data.files.outputs import remove_partials_of
from pretrain.data.parquet.file import ParquetFile
from pretrain.errors import InputError
from pretrain.host.paths import cache_folders, name_for, original_of, scratch_folder
from pretrain.runs.once import Product, obtain

COPY_FORMAT = 1
_RECORD = struct.Struct("<QIII")
"""Where a row begins, the lengths of its path and its bytes, and their checksum."""
_TRAILER = struct.Struct("<16sQQ")
"""The stamp of the Parquet file, its rows, and how many of them have only a path."""


class _Copy(NamedTuple):
    path: Path
    records_at: int
    by_path: int


class Copies:
    def __init__(self, files: Sequence[ParquetFile], column: str) -> None:
        products = [_product(file, column) for file in files]
        megabytes = sum(file.size for file in files) >> 20
        self._copies = obtain(products, f"copying about {megabytes:,} MB of images to {products[0].places[0].parent}")
        self._starts = np.cumsum([0, *(file.rows for file in files)])
        self.by_path = sum(copy.by_path for copy in self._copies)
        self.open_files = OpenFiles([copy.path for copy in self._copies])

    def locate(self, row: int) -> tuple[int, int]:
        """Its file, and its row there."""
        file = int(self._starts.searchsorted(row, "right")) - 1
        return file, int(row - self._starts[file])

    def expect(self, rows: np.ndarray) -> None:
        self.open_files.expect((self._starts.searchsorted(rows, "right") - 1).tolist())

    def __getitem__(self, row: int) -> tuple[str, bytes]:
        """Its path and its bytes. Either may be empty."""
        file, row = self.locate(row)
        copy = self._copies[file]
        with suppress(FileNotFoundError, struct.error):
            opened = self.open_files[file]
            record = os.pread(opened.number, _RECORD.size, copy.records_at + row * _RECORD.size)
            offset, path_bytes, size, crc = _RECORD.unpack(record)
            if offset + path_bytes + size <= copy.records_at:
                stretch = os.pread(opened.number, path_bytes + size, offset)
                if _checksum(stretch, row, path_bytes) == crc:
                    return stretch[:path_bytes].decode(), stretch[path_bytes:]
        with suppress(OSError):
            copy.path.unlink()
        raise InputError(
            f"{copy.path}, the cached copy of a Parquet file's images, was removed or damaged. "
            "Run the same command again: it makes a new copy, and continues."
        )


def _checksum(stretch: bytes, row: int, path_bytes: int) -> int:
    return zlib.crc32(stretch, zlib.crc32(struct.pack("<QI", row, path_bytes)))


def _product(file: ParquetFile, column: str) -> Product[_Copy]:
    """Named by the path, so that the copy of a changed file replaces the old one."""
    scratch = scratch_folder()
    caches = [scratch] if scratch and original_of(file.path) != file.path else cache_folders()
    name = f"{file.path.stem[:60]}-{name_for(file.path.resolve(), column)}.v{COPY_FORMAT}"
    places, stamp = [cache / "parquet" / name for cache in caches], _stamp(file.path)

    def make() -> Iterator[bytes]:
        for place in places:
            remove_partials_of(place)
        return _content(file, column, stamp)

    return Product(places, partial(_read, stamp, file.rows), make)


def _stamp(path: Path) -> bytes:
    stat = path.stat()
    return name_for(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns).encode()


def _content(file: ParquetFile, column: str, stamp: bytes) -> Iterator[bytes]:
    records, offset, by_path = bytearray(), 0, 0
    for row, (path, content) in enumerate(file.images(column)):
        stretch = (name := path.encode()) + (content or b"")
        records += _RECORD.pack(offset, len(name), len(stretch) - len(name), _checksum(stretch, row, len(name)))
        offset, by_path = offset + len(stretch), by_path + bool(path and not content)
        yield stretch
    yield bytes(records)
    yield _TRAILER.pack(stamp, file.rows, by_path)


def _read(stamp: bytes, rows: int, path: Path) -> _Copy | None:
    with open(path, "rb", buffering=0) as file:
        if (records_at := file.seek(0, os.SEEK_END) - _TRAILER.size - rows * _RECORD.size) < 0:
            return None
        file.seek(-_TRAILER.size, os.SEEK_END)
        *made_of, by_path = _TRAILER.unpack(file.read())
    return _Copy(path, records_at, by_path) if made_of == [stamp, rows] else None
