"""Reads a few images, spread over a source: to warn of their flaws, and to know them again when a run continues."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pretrain.data.drawn import DrawnSource
from pretrain.data.flaws import flaw_warnings, flaws_of
from pretrain.data.source import Source, checksum
from pretrain.data.tools.parallel import Advance, in_parallel
from pretrain.errors import UnreadableImageError

_MOST_IMAGES = 128
_MOST_PIXELS = 64_000_000  # some seconds, for large photos
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Survey(NamedTuple):
    checksums: dict[str, str]
    """By the index of each readable image: that of its pixels and, after a space, that of its file."""
    warnings: list[str]


def survey(source: Source, name: str, images: int | None = None) -> Survey:
    """Of the first `images`. A fork reads them, or the loader's workers would share what a user's source opens."""
    if isinstance(source, DrawnSource):  # it has no files, and its fingerprint holds pixels
        return Survey({}, [])
    indices = _spread(images or len(source))
    return in_parallel(partial(_survey, source, name), [indices], f"looking at {name}", len(indices), workers=1)[0]


def _spread(images: int) -> list[int]:
    """In an order of which each beginning is spread too."""
    count = min(images, _MOST_IMAGES)
    return [place * images // count for place in sorted(range(count), key=lambda place: place * _GOLDEN_RATIO % 1)]


def _survey(source: Source, name: str, indices: list[int], advance: Advance) -> Survey:
    checksums, flawed, read, area = {}, [], 0, 0
    for index in indices:
        if area > _MOST_PIXELS:
            break
        advance(1)
        try:
            pixels = (picture := source.picture(index)).whole()
            if picture.file or np.array_equal(pixels.copy(), source.picture(index).whole()):  # a user's may be random
                checksums[str(index)] = " ".join(map(checksum, filter(None, [pixels.tobytes(), picture.file])))
        except UnreadableImageError:
            continue
        flawed += [(flaw, index) for flaw in flaws_of(picture.file, pixels)]
        read, area = read + 1, area + picture.height * picture.width
    return Survey(checksums, flaw_warnings(source, flawed, f"{read:,} sampled images of {name}"))
