"""Reads a few images, spread over a source: to warn of their flaws, and to know them again when a run continues."""

import signal
from functools import partial
from typing import NamedTuple

import numpy as np

from pretrain.data.files.flaws import flaw_warnings, flaws_of
from pretrain.data.parallel import Advance, in_parallel
from pretrain.data.source import Source, checksum
from pretrain.data.sources.formula import DrawnSource
from pretrain.errors import UnreadableImageError

_MOST_IMAGES = 128
_MOST_PIXELS = 64_000_000  # some seconds, for large photos
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_PATIENCE_SECONDS = 30


class _Stalled(BaseException):
    """Nothing watches for a hang yet. Not an Exception, which a decoder would take for a bad image."""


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
    checksums, flawed, read, area, is_random = {}, [], 0, 0, False
    stalls: list[str] = []
    signal.signal(signal.SIGALRM, _give_up)
    for index in indices:
        if area > _MOST_PIXELS or stalls:
            break
        advance(1)
        signal.alarm(_PATIENCE_SECONDS)
        try:
            pixels = (picture := source.picture(index)).whole()
            checksums[str(index)] = " ".join(map(checksum, filter(None, [pixels.tobytes(), picture.file])))
            is_random |= not (picture.file or np.array_equal(pixels.copy(), source.picture(index).whole()))
            flawed += [(flaw, index) for flaw in flaws_of(picture.file, pixels)]
            read, area = read + 1, area + picture.height * picture.width
        except UnreadableImageError:
            pass
        except _Stalled:
            stalls.append(f"{source.name_of(index)} took over {_PATIENCE_SECONDS} s to read, so {name} was not checked")
        finally:
            signal.alarm(0)
    warnings = flaw_warnings(source, flawed, f"{read:,} sampled images of {name}")
    return Survey({} if is_random else checksums, warnings + stalls)  # a user's source may augment


def _give_up(*_: object) -> None:
    raise _Stalled
