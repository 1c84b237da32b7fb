"""Tells the image files that can be read, but not without losing what they hold."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from PIL import Image, ImageSequence
from PIL.ExifTags import Base as Tag

from pretrain.data.files.decode import opened
from pretrain.data.source import Source
from pretrain.errors import printable, some_of

_FEWEST_LEVELS = 64  # what 14 bits leave
_PREVIEW_OR_MASK = 0b101
_KEEP = "To keep them, set data.value_range to auto"
_DEEP = f"more than 8 bits, of which only the upper 8 reach the model. {_KEEP}"
_FEW_LEVELS = (
    f"more than 8 bits, of which the upper 8 are read, and those leave at most {_FEWEST_LEVELS} levels "
    f"(16 of 12-bit data). {_KEEP}"
)
_PAGES = (
    "several pages or frames, of which one is read. If they are a TIFF's channels, set data.value_range to auto; "
    "otherwise save each page that you want as its own file"
)
_BANDS = f"bands that are not read. {_KEEP}"
_ALPHA = "a last band that is taken for transparency, and turns them white. If it is data, set data.value_range to auto"
_MISREAD = "signed pixels or 16-bit planes, which Pillow misreads. Set data.value_range to auto"
NEEDS_RANGE = "pixels or channels that cannot be read as 8-bit grey or RGB. Set data.value_range to auto"


def flaws_of(file: bytes | None, pixels: np.ndarray) -> list[str]:
    """`pixels` is what the file was read as."""
    found: list[str] = []
    if file and not file.startswith(b"\xff\xd8"):  # the further frames of a camera's JPEG are previews
        with warnings.catch_warnings(action="ignore"), suppress(Exception):  # the rest of the file may be damaged
            for flaw in _flaws(file, pixels):
                found.append(flaw)
    return found


def flaw_warnings(source: Source, flawed: Iterable[tuple[str, int]], among: str) -> list[str]:
    """One for each kind of flaw, and the source's own."""
    images = defaultdict(list)
    for flaw, index in flawed:
        images[flaw].append(index)
    lines = [
        f"{len(own):,} of {among}, such as {some_of(map(source.name_of, own[:2]))}, have {flaw}"
        for flaw, own in images.items()
    ]
    return [printable(line) for line in [*lines, *source.reading_warnings()]]


def _flaws(file: bytes, pixels: np.ndarray) -> Iterator[str]:
    image = opened(file)
    tags = dict(getattr(image, "tag_v2", {}))
    is_deep = max(tags.get(Tag.BitsPerSample, [8])) > 8 or _is_deep_png_or_ppm(image)
    if has_few_levels := is_deep and np.ptp(pixels) < _FEWEST_LEVELS:
        yield _FEW_LEVELS
    elif is_deep:
        yield _DEEP
    is_in_raw_planes = tags.get(Tag.PlanarConfiguration) == 2 and tags.get(Tag.Compression, 1) == 1
    if 2 in tags.get(Tag.SampleFormat, ()) or (is_deep and is_in_raw_planes and pixels.ndim == 3):
        yield _MISREAD
    if tags.get(Tag.SamplesPerPixel, 1) > len(image.getbands()):
        yield _BANDS
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        # TIFF writers call any fourth band alpha. Elsewhere a cut-out is sound, and is half clear only at its edges.
        is_data = image.format == "TIFF" or np.mean((alpha > 0) & (alpha < 255)) > 0.5
        if alpha.min() < 255 and (is_data or (pixels.min() == 255 and not has_few_levels)):
            yield _ALPHA
    if _has_more_pages(image, str(tags.get(Tag.ImageDescription))):
        yield _PAGES


def _is_deep_png_or_ppm(image: Image.Image) -> bool:
    """Pillow shows 16-bit colour as 8-bit. Only the arguments of its decoder tell, until the image is loaded."""
    if image.format not in ("PNG", "PPM"):
        return False
    arguments = image.tile[0].args  # type: ignore[attr-defined]
    return ";16" in arguments if isinstance(arguments, str) else image.format == "PPM" and arguments[-1] > 255


def _has_more_pages(image: Image.Image, description: str) -> bool:
    if image.format != "TIFF":
        return getattr(image, "is_animated", False)
    if re.match(r"(?s)ImageJ=.*\nimages=(?!1\n)", description):  # a large stack has a header for its first page only
        return True
    pages = ImageSequence.Iterator(image)
    return any(page.tell() and not page.getexif().get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK for page in pages)
