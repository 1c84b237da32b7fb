"""Tells an image file that was never there from one that has gone away, and may be back in a moment.

The first kind is unreadable, like a damaged image. The second must not be replaced or left out, since the result would
then depend on when it was away. A file alone does not show its kind, so the work begins with a look at each.
"""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pretrain.data.files import AbsentImageError, read_image_file
from pretrain.data.source import Source
from pretrain.errors import InputError, UnreadableImageError

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
_THREADS = 16  # on a network each look is a round trip
_AT_A_TIME = 256


def absent_among(source: Source, indices: Sequence[int]) -> frozenset[int]:
    """Those whose files cannot be opened now."""

    def look(first: int) -> list[int]:
        return [index for index in indices[first : first + _AT_A_TIME] if _is_absent(source.name_of(index))]

    with ThreadPoolExecutor(_THREADS) as pool:
        parts = pool.map(look, range(0, len(indices) * source.has_image_files, _AT_A_TIME))
        return frozenset(index for part in parts for index in part)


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
                    f"an image that was there at the start is gone: {error}. Was a folder renamed, unmounted or "
                    "closed? Bring it back, and the same command continues. If it is lost for good, put an empty "
                    "file in its place."
                ) from None
        time.sleep(PATIENCE_SECONDS / 60)


def _is_absent(path: str) -> bool:
    try:
        if not os.access(path, os.R_OK):  # far cheaper than reading, but reading has the last word
            read_image_file(path)
    except UnreadableImageError as error:
        return isinstance(error, AbsentImageError)
    return False
