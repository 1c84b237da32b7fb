"""What a node remembers of the images that it has decoded: their pixels, or else that a JPEG is sound.

All its ranks and workers share one file in memory: a key, an entry for each image, and then pixels as they come. They
read and write it, and do not map it. So a lack of room is no bus error, and nobody counts it once for each worker.
"""

import fcntl
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numba import uint64

from pretrain.augment.boxes import Box
from pretrain.augment.views import Picture
from pretrain.data.files.decode import plain_jpeg
from pretrain.data.files.jpeg_windows import can_skip, decode_window
from pretrain.data.source import Source, decoded_picture
from pretrain.host.jit import array, late_kernel, random_bits
from pretrain.host.memory import memory_now

# Where the pixels begin, or the file's hash; height; width; channels, or 0 for two axes; NumPy's name for the type.
_ENTRY = struct.Struct("<QIII8s")
ENTRY_BYTES = _ENTRY.size + 4
"""With a checksum, which shows an entry that is empty or half written."""
_NOT_HELD = bytes(8)
_KEY_BYTES = 4096
_LOOK_EVERY_BYTES = 16 << 20
_LEAST_PIXELS_TO_SKIP = 128 * 128  # in a smaller image, the bookkeeping costs more than skipping saves


@dataclass
class PixelStore:
    descriptor: int
    spare_bytes: float
    """It stops growing when the node or the job has no more than this left."""
    room_bytes: float = 0
    """For pixels."""
    _pixels_at: int = 0

    def begin(self, key: str, sources: Sequence[Source]) -> list[int]:
        """Keeps what was stored under the same key. Gives the place of each source's entries."""
        *starts, end = np.cumsum([_KEY_BYTES, *(ENTRY_BYTES * len(each) for each in sources)]).tolist()
        heading = f"{key} {end}\n".encode()
        with self._locked():
            if os.pread(self.descriptor, len(heading), 0) != heading:
                os.ftruncate(self.descriptor, 0)
                os.ftruncate(self.descriptor, end)
                os.pwrite(self.descriptor, heading, 0)
        self._pixels_at = end
        return starts

    def add(self, pixels: np.ndarray) -> int | None:
        """Where they begin. None if there is no room, and then this process asks no more."""
        with suppress(OSError):
            start = self._reserve(pixels.nbytes) if self.room_bytes else None
            if start and os.pwrite(self.descriptor, np.ascontiguousarray(pixels).data, start) == pixels.nbytes:
                return start
        self.room_bytes = 0
        return None

    def window(self, start: int, shape: tuple[int, ...], dtype: str, box: Box) -> np.ndarray:
        wanted = range(shape[0])[box.top : box.top + box.height]  # as an array is cut, if the box juts out
        rows = np.empty((len(wanted), *shape[1:]), dtype)
        if os.preadv(self.descriptor, [rows], start + wanted.start * rows.strides[0]) != rows.nbytes:  # type: ignore[list-item]
            raise OSError("the decoded images have gone from memory")
        return rows[:, box.left : box.left + box.width]

    def _reserve(self, length: int) -> int | None:
        with self._locked():
            start = os.fstat(self.descriptor).st_size
            end = start + length
            is_time_to_look = start // _LOOK_EVERY_BYTES != end // _LOOK_EVERY_BYTES
            is_tight = is_time_to_look and memory_now().free - length < self.spare_bytes
            if is_tight or end - self._pixels_at > self.room_bytes:
                return None
            os.ftruncate(self.descriptor, end)
            return start

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.lockf(self.descriptor, fcntl.LOCK_EX)  # which a killed process loses
        try:
            yield
        finally:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN)


@dataclass(frozen=True)
class ImageCache:
    """Of one source. An image is first decoded as it is without a cache, so the same ones are unreadable."""

    store: PixelStore
    entries_at: int
    holds_pixels: bool
    skips: bool
    """Whether to decode only the window of a JPEG that is not held. That is no gain if it is asked for several."""

    def __post_init__(self) -> None:
        if self.skips:
            _hash_of(b"")  # compiles it before the workers fork

    def picture(self, source: Source, index: int, read_deep: Callable[[], Picture] | None = None) -> Picture:
        """`read_deep` is for a run that keeps the depth of its pixels."""
        entry = os.pread(self.store.descriptor, ENTRY_BYTES, self.entries_at + ENTRY_BYTES * index)
        number, height, width, channels, kind = _ENTRY.unpack_from(entry)
        is_known = entry == _sealed(entry[: _ENTRY.size])
        if is_known and kind != _NOT_HELD:
            shape = (height, width, channels) if channels else (height, width)
            return Picture(height, width, partial(self.store.window, number, shape, kind.rstrip(b"\0").decode()))
        if read_deep:
            picture = read_deep()
            self._hold(index, picture.whole())
            return picture
        content = source.stored(index)
        assert content is not None
        if is_known and self.skips and number == _hash_of(content):
            return _picture_by_window(content, height, width, channels)
        plain = plain_jpeg(content)
        picture = decoded_picture(source, index, content) if plain is None else Picture.of(plain, content)
        if self._hold(index, picture.whole()) or not self.skips or plain is None:
            return picture
        if picture.height * picture.width >= _LEAST_PIXELS_TO_SKIP and can_skip(content):
            self._note(index, _hash_of(content), plain.shape, _NOT_HELD)
        return picture

    def lacking(self, indices: np.ndarray) -> np.ndarray:
        """Those whose files are still to be read."""
        if not self.holds_pixels:
            return indices
        kinds_at = self.entries_at + ENTRY_BYTES * indices + _ENTRY.size - len(_NOT_HELD)
        return indices[[os.pread(self.store.descriptor, 1, at) == b"\0" for at in kinds_at.tolist()]]

    def _hold(self, index: int, pixels: np.ndarray) -> bool:
        if start := self.holds_pixels and self.store.add(pixels):
            self._note(index, start, pixels.shape, pixels.dtype.str.encode())
        return bool(start)

    def _note(self, index: int, number: int, shape: tuple[int, ...], kind: bytes) -> None:
        entry = _sealed(_ENTRY.pack(number, *(*shape, 0)[:3], kind))
        with suppress(OSError):
            os.pwrite(self.store.descriptor, entry, self.entries_at + ENTRY_BYTES * index)


class _ReadsItsFile(Picture):
    """In the place of the file it holds a way to read it, since hardly any views ask."""

    @property
    def file(self) -> bytes | None:
        file: Any = super().file
        return file() if callable(file) else file


def as_if_just_decoded(picture: Picture, source: Source, index: int, is_deep: bool) -> Picture:
    """For a user's views, which may write into one window and then read another, or look at the file."""
    window = picture.window if is_deep else Picture.of(picture.whole()).window  # a deep one is always a copy
    file: Any = picture.file or partial(source.stored, index)
    return _ReadsItsFile(picture.height, picture.width, window, file=file)


def _sealed(entry: bytes) -> bytes:
    return entry + zlib.crc32(entry).to_bytes(4)


def _picture_by_window(jpeg: bytes, height: int, width: int, channels: int) -> Picture:
    """Views that ask for a second window get it, and any more, from the whole image."""
    whole: list[np.ndarray] = []
    is_first = True

    def window(box: Box) -> np.ndarray:
        nonlocal is_first
        is_inside = 0 <= box.top < box.top + box.height <= height and 0 <= box.left < box.left + box.width <= width
        if is_first and is_inside and (box.height, box.width) != (height, width):
            is_first = False
            return decode_window(jpeg, width, channels, box)
        if not whole:
            whole.append(decode_window(jpeg, width, channels, Box(0, 0, height, width)))
        return whole[0][box.slices]

    return Picture(height, width, window, file=jpeg)


def _hash_of(content: bytes) -> int:
    """zlib's checksums would take a twentieth of the time that decoding does."""
    words = np.frombuffer(content, np.uint64, len(content) // 8)
    return (_mixed_sum(words) + zlib.crc32(content[words.nbytes :], len(content))) % 2**64


@late_kernel(array(uint64, 1))
def _mixed_sum(words: np.ndarray) -> np.uint64:
    total = np.uint64(0)
    for at in range(len(words)):
        total += random_bits(words[at], at)
    return total
