"""From the bytes of an image file to the pixels that a viewer shows. The content decides the format, not the name."""

import io
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

import numpy as np
import simplejpeg
from PIL import AvifImagePlugin, ExifTags, Image

from pretrain.data.files.arrays import NoTiffError, format_of, read_array
from pretrain.data.limits import MOST_PIXELS
from pretrain.errors import UnreadableImageError, counted

FIRST_EXTENSIONS = frozenset(("jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm"))
"""Those of release 0.1.0, whose runs left out all others."""
HEIC_EXTENSIONS = frozenset(("heic", "heif", "hif"))
_READS_HEIC = find_spec("pillow_heif") is not None
IMAGE_EXTENSIONS = FIRST_EXTENSIONS | {"avif", *(HEIC_EXTENSIONS if _READS_HEIC else ())}
ARRAY_EXTENSIONS = frozenset(("npy",))
"""Images only where there are no others. Beside those, arrays are masks, labels or features."""
_NEEDS_PLUGIN = "HEIC images are read only after `pip install pillow-heif`"
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
# Not all of Pillow's: EPS would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_COMMON_EXTENSIONS = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp"}
_FAST_JPEGS = {"YCbCr": "RGB", "Gray": "GRAY"}
_LOST_PIXELS = ("premature end of data segment", "bad huffman code", "0xd9 instead of rst")
_START_OF_SCAN, _END_OF_JPEG = b"\xff\xda", b"\xff\xd9"
_UNKNOWN = "it is in no known format"
_TOO_LARGE = f"it has over {MOST_PIXELS:,} pixels"


class NeedsRangeError(UnreadableImageError):
    """It is sound, but cannot be read as 8-bit grey or RGB."""


def is_image_name(name: str) -> bool:
    return extension_of(name) in IMAGE_EXTENSIONS


def is_array_name(name: str) -> bool:
    return extension_of(name) in ARRAY_EXTENSIONS


def extension_of(name: str) -> str:
    return name.rpartition(".")[2].lower()


def plugin_notes(left_out: Iterable[str]) -> list[str]:
    lacks_it = not _READS_HEIC and any(extension_of(name) in HEIC_EXTENSIONS for name in left_out)
    return [f"warning: {_NEEDS_PLUGIN}"] * lacks_it


def opened(content: bytes) -> Image.Image:
    """With its header read, and no pixel yet."""
    return Image.open(io.BytesIO(content), formats=_formats())


def decode(content: bytes, name: str) -> np.ndarray:
    """uint8: (height, width) for a grey image, else (height, width, 3)."""
    if content.startswith(b"\xff\xd8"):
        try:
            return _upright(_sound_jpeg(content), _jpeg_orientation(content))
        except (ValueError, KeyError) as error:  # Pillow knows CMYK, and forgives more: even lost pixels
            if any(sign in str(error).lower() for sign in _LOST_PIXELS):
                raise UnreadableImageError(f"{name}: {error}") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            image = opened(content)
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(_TOO_LARGE)
            pixels = _pixels_of(image)
            if image.format in ("JPEG", "MPO") and _ends_early(content, pixels):
                raise ValueError("its JPEG data ends early")
            return _upright(pixels, _orientation(image))
    except MemoryError:
        raise
    except Image.DecompressionBombError:
        cause = _TOO_LARGE
    except Image.UnidentifiedImageError:
        cause = _UNKNOWN if content else "it is empty"
        if not _READS_HEIC and content.startswith(_HEIC_BRANDS, 4):
            cause = _NEEDS_PLUGIN
    except Exception as error:  # on damaged files Pillow raises anything from OSError to KeyError
        cause = str(error) or "it is damaged"
    try:
        if cause != _TOO_LARGE and (array := read_array(content)):
            kind = f"{counted(array.pixels.shape[2], 'channel')} of {array.pixels.dtype}"
            raise NeedsRangeError(f"{name}: it holds {kind}, and is read only with data.value_range. Set it to auto")
    except NoTiffError:
        cause += ". More kinds of TIFF are read with data.value_range, after `pip install tifffile imagecodecs`"
    except ValueError as error:
        cause = str(error) if format_of(content) == "npy" or cause == _UNKNOWN else cause
    raise UnreadableImageError(f"{name}: {cause}")


def plain_jpeg(content: bytes) -> np.ndarray | None:
    """What `decode` gives, if it is a grey or colour JPEG that is stored upright and draws no warning."""
    with suppress(ValueError, KeyError):
        if content.startswith(b"\xff\xd8") and _jpeg_orientation(content) not in range(2, 9):
            return _sound_jpeg(content)
    return None


def _sound_jpeg(content: bytes) -> np.ndarray:
    height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
    if height * width > MOST_PIXELS:
        raise ValueError(_TOO_LARGE)
    pixels = simplejpeg.decode_jpeg(content, _FAST_JPEGS[colours])
    return pixels[..., 0] if colours == "Gray" else pixels


def plain_extension(content: bytes) -> str | None:
    """For a readable file from which Pillow's `convert("RGB")` gets the same pixels as `decode` does."""
    with warnings.catch_warnings(action="ignore"), suppress(OSError):
        image = Image.open(io.BytesIO(content), formats=tuple(_COMMON_EXTENSIONS))
        if image.mode in ("L", "RGB") and not image.has_transparency_data and _orientation(image) == 1:
            return _COMMON_EXTENSIONS.get(str(image.format), "jpg")  # a camera's JPEG may count as MPO
    return None


@cache
def _formats() -> tuple[str, ...]:
    AvifImagePlugin.DEFAULT_MAX_THREADS = 1  # the loader's workers are the parallelism
    if not _READS_HEIC:
        return _FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener(decode_threads=1)
    return (*_FORMATS, "HEIF")


def _ends_early(jpeg: bytes, pixels: np.ndarray) -> bool:
    """Pillow fills in what is missing without a word. But more data changes only an image that still wanted some."""
    end = jpeg.rfind(_END_OF_JPEG)
    if end < jpeg.rfind(_START_OF_SCAN):
        return False
    return not np.array_equal(pixels, _pixels_of(opened(jpeg[:end] + bytes(256) + jpeg[end:])))


def _pixels_of(image: Image.Image) -> np.ndarray:
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("its signed or 32-bit pixels have no fixed range")
    if image.mode.startswith("I"):  # Pillow's convert() would clip 16 bits to white
        pixels = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        white_is_zero = image.format == "TIFF" and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
        return ~pixels if white_is_zero else pixels
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:  # what lies under a transparent pixel is arbitrary, and often black like the ink
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _orientation(image: Image.Image) -> int:
    """Ask after loading: Pillow turns a TIFF by itself, and then drops the tag."""
    if image.format in ("JPEG", "MPO"):
        return _orientation_in(image.info.get("exif", b""))
    with suppress(Exception):  # damaged metadata does not spoil the pixels
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _jpeg_orientation(content: bytes) -> int:
    """Pillow would take longer to open a small JPEG than it takes to decode it."""
    at = 2
    while content[at : at + 1] == b"\xff" and content[at + 1 : at + 2] != b"\xda":  # the segments before the pixels
        end = at + 2 + int.from_bytes(content[at + 2 : at + 4])
        if content.startswith(b"Exif\0\0", at + 4):
            return _orientation_in(content[at + 4 : end])
        at = end
    return 1


def _orientation_in(segment: bytes) -> int:
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        exif = Image.Exif()
        exif.load(segment)
        return int(exif.get(ExifTags.Base.Orientation, 1))
    return 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation not in range(2, 9):
        return pixels
    rows, columns = -1 if orientation in (3, 4, 6, 7) else 1, -1 if orientation in (2, 3, 7, 8) else 1
    flipped = pixels[::rows, ::columns]
    return np.ascontiguousarray(flipped.swapaxes(0, 1) if orientation > 4 else flipped)
