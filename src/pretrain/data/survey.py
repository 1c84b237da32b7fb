"""Reads a few images, spread over a source: to warn of their flaws, and to know them again when a run continues."""

import signal
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pretrain.augment.boxes import Box
from pretrain.augment.views import Picture
from pretrain.data.depth import at_depth, doubts_about, fits_channels, is_deep, is_valid
from pretrain.data.files.decode import NeedsRangeError
from pretrain.data.files.flaws import NEEDS_RANGE, flaw_warnings, flaws_of
from pretrain.data.parallel import Advance, in_parallel
from pretrain.data.source import Source, checksum
from pretrain.data.sources.formula import DrawnSource
from pretrain.errors import UnreadableImageError, counted
from pretrain.settings.data import DataSettings

_MOST_IMAGES = 128
_MOST_PIXELS = 64_000_000  # some seconds, for large photos
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_PATIENCE_SECONDS = 30
_IN_8_BITS = DataSettings()


class _Stalled(BaseException):
    """Nothing watches for a hang yet. Not an Exception, which a decoder would take for a bad image."""


class Survey(NamedTuple):
    checksums: dict[str, str]
    """By the index of each readable image: that of its pixels and, after a space, that of its file."""
    warnings: list[str]


def survey(source: Source, name: str, images: int | None = None, data: DataSettings | None = _IN_8_BITS) -> Survey:
    """Of the first `images`. A fork reads them, or the loader's workers would share what a user's source opens.

    Without `data` it is for a tool, which takes images of any depth.
    """
    if isinstance(source, DrawnSource):  # it has no files, and its fingerprint holds pixels
        return Survey({}, [])
    indices = spread(images or len(source), _MOST_IMAGES)
    look = partial(_survey, source, name, data)
    return in_parallel(look, [indices], f"looking at {name}", len(indices), workers=1)[0]


def spread(images: int, most: int) -> list[int]:
    """In an order of which each beginning is spread too."""
    count = min(images, most)
    return [place * images // count for place in sorted(range(count), key=lambda place: place * _GOLDEN_RATIO % 1)]


def _survey(source: Source, name: str, data: DataSettings | None, indices: list[int], advance: Advance) -> Survey:
    checksums, flawed, read, area, is_random = {}, [], 0, 0, False
    stalls: list[str] = []
    read_picture = partial(at_depth, source, channels=data.channels) if data and data.value_range else source.picture
    signal.signal(signal.SIGALRM, _give_up)
    for index in indices:
        if area > _MOST_PIXELS or stalls:
            break
        advance(1)
        signal.alarm(_PATIENCE_SECONDS)
        try:
            picture = read_picture(index)
            if not data and picture.deep_window and is_deep(picture.deep_window(Box(0, 0, 1, 1))):
                raise NeedsRangeError
            pixels = picture.whole()
            checksums[str(index)] = " ".join(map(checksum, filter(None, [pixels.tobytes(), picture.file])))
            is_random |= not (
                picture.file or np.array_equal(pixels.copy(), read_picture(index).whole(), equal_nan=True)
            )
            flaws = _deep_flaws(picture, pixels, data) if data and data.value_range else flaws_of(picture.file, pixels)
            flawed += [(flaw, index) for flaw in flaws]
            read, area = read + 1, area + max(picture.height * picture.width, pixels.size // 3)
        except NeedsRangeError:
            flawed.append((NEEDS_RANGE, index))
            read += 1
        except UnreadableImageError:
            pass
        except _Stalled:
            stalls.append(f"{source.name_of(index)} took over {_PATIENCE_SECONDS} s to read, so {name} was not checked")
        finally:
            signal.alarm(0)
    warnings = flaw_warnings(source, flawed, f"{read:,} sampled images of {name}")
    return Survey({} if is_random else checksums, warnings + stalls)  # a user's source may augment


def _deep_flaws(picture: Picture, pixels: np.ndarray, data: DataSettings) -> Iterator[str]:
    yield from doubts_about(picture, pixels)
    channels = (pixels := np.atleast_3d(pixels)).shape[2]
    if not fits_channels(channels, data.channels):
        yield f"{counted(channels, 'channel')} where data.mean has {data.channels}, so they count as unreadable"
        return
    low, high = np.array(data.value_range).T
    if pixels.dtype == np.uint8 and np.max(high) > 1000:
        yield "8 bits, but data.value_range is for more bits. Set it to auto"
    elif np.mean(is_valid(pixels) & ((pixels < 2 * low - high) | (pixels > 2 * high - low))) > 0.5:
        yield "values far outside data.value_range. Are they in another unit?"


def _give_up(*_: object) -> None:
    raise _Stalled
