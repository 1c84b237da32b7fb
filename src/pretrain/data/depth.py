"""Reads a source's images at their own depth, which is what data.value_range asks for."""

from functools import partial

import numpy as np

from pretrain.augment.boxes import Box
from pretrain.augment.views import Picture
from pretrain.data.files.arrays import NoTiffError, read_array
from pretrain.data.files.decode import NeedsRangeError, decode
from pretrain.data.files.flaws import NEEDS_RANGE, flaws_of
from pretrain.data.source import Source
from pretrain.errors import UnreadableImageError, counted
from pretrain.settings.data import DataSettings

NO_DATA = 1e30
"""Values of this size mark missing data, as in GeoTIFF and netCDF. So do NaN and infinity."""
_CORNER = Box(0, 0, 1, 1)
_MISSING = "NaN, infinity or values beyond 1e30. Each counts as missing, and becomes its channel's mean"
_PLANES = "more channels than rows. If their channels come first, give pixels.transpose(1, 2, 0)"


def picture_for(data: DataSettings, source: Source, index: int) -> Picture:
    """What the views get. With a range, float32 of (height, width, channels), in which that range is 0 to 1."""
    cache = source.node_cache
    if data.value_range is None:
        return cache.picture(source, index) if cache else source.picture(index)
    read = partial(at_depth, source, index, data.channels)
    picture = cache.picture(source, index, read) if cache else read()
    found = picture.window(_CORNER).size
    if not fits_channels(found, data.channels):
        raise UnreadableImageError(
            f"{source.name_of(index)}: it has {counted(found, 'channel')}, and data.mean has {data.channels}"
        )
    return _scaled(data, picture)


def fits_channels(found: int, wanted: int) -> bool:
    """Grey photos are common among coloured ones."""
    return found == wanted or (found, wanted) == (1, 3)


def at_depth(source: Source, index: int, channels: int | None = None) -> Picture:
    """With the numbers that are stored."""
    if (content := source.stored(index)) is None:
        picture = source.picture(index)
        return picture._replace(window=picture.deep_window or picture.window)
    try:
        if array := read_array(content, channels):
            return Picture.of(array.pixels, content)._replace(doubts=array.doubts)
        return Picture.of(decode(content, ""), content)
    except (ValueError, UnreadableImageError) as error:
        raise UnreadableImageError(f"{source.name_of(index)}: {str(error).removeprefix(': ')}") from None


def is_valid(pixels: np.ndarray) -> np.ndarray:
    return np.abs(pixels) < np.float32(NO_DATA)


def valid_values(pixels: np.ndarray) -> np.ndarray:
    return pixels[is_valid(pixels)] if pixels.dtype.kind == "f" else pixels


def _scaled(data: DataSettings, picture: Picture) -> Picture:
    vary, scaled = picture.vary, picture._replace(window=partial(_scaled_window, data, picture))
    return scaled._replace(vary=lambda draws: _scaled(data, vary(draws))) if vary else scaled


def _scaled_window(data: DataSettings, picture: Picture, box: Box) -> np.ndarray:
    """Nothing is clipped."""
    pixels = np.atleast_3d(picture.window(box))
    exact = np.result_type(pixels.dtype, np.float32)  # float64 for what float32 cannot hold
    low, high = np.array(data.value_range).T
    with np.errstate(all="ignore"):
        scaled = (pixels.astype(exact) - low.astype(exact)) / (high - low).astype(exact)
    if pixels.dtype.kind == "f":
        scaled = np.where(is_valid(pixels), scaled, np.array(data.mean, exact))
    return np.broadcast_to(scaled, (*pixels.shape[:2], data.channels)).astype(np.float32)


def fullest(source: Source, index: int, content: bytes | None = None) -> tuple[np.ndarray, list[str]]:
    """For the tools: the pixels, as stored if 8 bits would lose something, and what is lost without a range.

    `content` is the image's file, if that has been read already.
    """
    try:
        picture = source.picture(index) if content is None else Picture.of(decode(content, ""), content)
    except NeedsRangeError:
        return at_depth(source, index).whole(), [NEEDS_RANGE]
    except UnreadableImageError:
        if content is None:
            raise
        return fullest(source, index)  # fails with the image's name
    pixels = picture._replace(window=picture.deep_window or picture.window).whole()
    flaws = [NEEDS_RANGE] if is_deep(pixels) else flaws_of(picture.file, pixels)
    if flaws and picture.file:
        try:
            array = read_array(picture.file)
            if array and (is_deep(array.pixels) or array.pixels.size > pixels.size):  # as of three 8-bit pages
                pixels = array.pixels
        except (ValueError, NoTiffError) as error:
            flaws.append(f"a part that data.value_range cannot read either: {error}")
    return pixels, flaws


def is_deep(pixels: np.ndarray) -> bool:
    return pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (1,), (3,))


def doubts_about(picture: Picture, pixels: np.ndarray) -> list[str]:
    """Of a picture at its own depth, whatever the range is. Each continues "these images have"."""
    has_gaps = pixels.dtype.kind == "f" and not is_valid(pixels).all()
    may_be_planes = not picture.file and pixels.ndim == 3 and pixels.shape[2] > max(len(pixels), 3)
    return [*picture.doubts, *[_MISSING] * has_gaps, *[_PLANES] * may_be_planes]
