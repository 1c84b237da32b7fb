"""Between the bytes of a TIFF, PNG, PPM or .npy file and the numbers that it stores, with all bits and channels."""

import io
import logging
import math
import warnings
from importlib.util import find_spec
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from pretrain.data.limits import MOST_PIXELS
from pretrain.errors import InputError
from pretrain.settings.data import MOST_CHANNELS

MOST_VALUES = 256_000_000
"""Of one image: its height times its width times its channels."""
_STARTS = {
    "npy": (b"\x93NUMPY",),
    "tif": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "png": (b"\x89PNG",),
    "ppm": (b"P5", b"P6"),
}
# Where the bands of each of PNG's colour types are in what OpenCV gives. Type 3 has a palette.
_PNG_BANDS = {0: [0], 2: [2, 1, 0], 4: [0, 3], 6: [2, 1, 0, 3]}
_TIFF_AXES = {"Z": "slices", "T": "frames"}


class NoTiffError(InputError):
    """The extra is not installed."""


class Array(NamedTuple):
    pixels: np.ndarray
    """(height, width, channels), in the file's own type."""
    doubts: tuple[str, ...] = ()
    """What was guessed or left. Each continues "these images have"."""


def format_of(content: bytes) -> str | None:
    """The usual extension, if it is one of these formats."""
    return next((name for name, starts in _STARTS.items() if content.startswith(starts)), None)


def read_array(content: bytes, channels: int | None = None) -> Array | None:
    """None for a file that holds colours, not measurements, such as a JPEG. A ValueError says why it is unreadable.

    `channels` is how many are expected. It only settles which axis they are, where the file does not say.
    """
    if not (kind := format_of(content)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return {"npy": _npy, "tif": _tiff}.get(kind, _png_or_ppm)(content, channels)
    except (MemoryError, NoTiffError):
        raise
    except Exception as error:  # on damaged files the decoders raise anything
        raise ValueError(f"{error!s:.200}" or "it is damaged") from None


def write_array(pixels: np.ndarray, like: str) -> tuple[str, bytes]:
    """The extension and the content. The format is `like` where that can be, so that what read it before still does."""
    file, channels = io.BytesIO(), (pixels := np.atleast_3d(pixels)).shape[2]
    if like == "tif" and find_spec("tifffile"):  # without it, only 8 bits were read
        import tifffile

        kind, layout = "rgb" if channels in (3, 4) else "minisblack", "contig" if channels > 1 else None
        tifffile.imwrite(file, pixels if layout else pixels[..., 0], photometric=kind, planarconfig=layout)
    elif like != "npy" and channels != 2:  # OpenCV cannot write grey with transparency
        return "png", cv2.imencode(".png", pixels[..., [2, 1, 0, 3][:channels] if channels > 1 else 0])[1].tobytes()
    else:
        np.save(file, pixels)
    return "tif" if like == "tif" else "npy", file.getvalue()


def _npy(content: bytes, channels: int | None) -> Array:
    file, npy = io.BytesIO(content), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    _check(shape, dtype)
    if len(content) - file.tell() < math.prod(shape) * dtype.itemsize:
        raise ValueError("its array ends early")
    return _arranged(np.load(io.BytesIO(content), allow_pickle=False), "?" * len(shape), channels)


def _png_or_ppm(content: bytes, _: int | None) -> Array | None:
    """Pillow would cut 16-bit colour to 8 bits."""
    image = Image.open(io.BytesIO(content), formats=("PNG", "PPM"))
    bands = _PNG_BANDS.get(content[25] if image.format == "PNG" else 2 * (image.mode == "RGB"))
    if bands is None or (image.format == "PNG" and content[24] < 8):
        return None
    _check((image.height, image.width, len(bands)), np.dtype(np.uint16))
    doubts = ("several frames, of which one is read",) * getattr(image, "is_animated", False)
    image.verify()  # with a cause, where libpng would write to the terminal
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("it is damaged")
    return Array(np.atleast_3d(pixels)[..., bands], doubts)


def _tiff(content: bytes, channels: int | None) -> Array | None:
    try:
        import imagecodecs  # noqa: F401  # tifffile needs it for LZW
        import tifffile
    except ImportError:
        raise NoTiffError(
            "TIFFs need two more packages with data.value_range: `pip install tifffile imagecodecs`."
        ) from None
    logging.getLogger("tifffile").disabled = True  # a line for each odd tag of each image
    with tifffile.TiffFile(io.BytesIO(content), _multifile=False) as file:
        if not file.series:
            raise ValueError("it holds no image")
        first: Any = file.series[0]
        kind = tifffile.PHOTOMETRIC(first.keyframe.photometric).name
        # ImageJ stores a channel's display colours as a palette.
        if not (kind in ("MINISBLACK", "MINISWHITE", "RGB") or (kind == "PALETTE" and file.is_imagej)):
            return None
        # A writer that is called once for each channel makes a series of each.
        are_planes = all(
            (each.axes, each.shape, each.dtype) == ("YX", first.shape, first.dtype) for each in file.series
        )
        taken = file.series if are_planes else [first]
        _check((len(taken), *first.shape), first.dtype)
        for each in taken:
            _check(each.keyframe.chunks, first.dtype)  # a tile may claim to be larger than the image
            _refuse_lost_planes(each, len(content))
        planes = [each.asarray(maxworkers=1) for each in taken]
        # Given a bare array, tifffile takes the last two axes for the image, also if the channels are last.
        axes = "???" if first.axes in ("QYX", "QQYX") and len(taken) == 1 else "I" + first.axes
        pixels, doubts = _arranged(planes[0] if axes == "???" else np.stack(planes), axes, channels)
        doubts += ("0 for white. Their values are taken as stored, not inverted",) * (kind == "MINISWHITE")
        return Array(pixels, doubts + ("further images, which are not read",) * (len(file.series) > len(taken)))


def _refuse_lost_planes(series: Any, file_bytes: int) -> None:
    """tifffile would give zeros for them."""
    if series.dataoffset is None:
        for page in series.pages:
            if page is None:
                raise ValueError("some of its planes are missing, or in other files")
            if any(at + size > file_bytes for at, size in zip(page.dataoffsets, page.databytecounts, strict=True)):
                raise ValueError("its pixels end early")


def _check(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Before any memory is taken."""
    if dtype.kind not in "buif":
        raise ValueError(f"it holds {'Python objects' if dtype.hasobject else dtype}, not real numbers")
    if math.prod(shape) > MOST_VALUES:
        raise ValueError(f"it has over {MOST_VALUES:,} values")
    if math.prod(shape) < 1:
        raise ValueError("it is empty")


def _arranged(pixels: np.ndarray, axes: str, channels: int | None) -> Array:
    """`axes` has tifffile's letter for each axis, or ? for all."""
    shape, doubts = pixels.shape, []
    if "?" in axes:
        while pixels.ndim > 2 and 1 in (pixels.shape[0], pixels.shape[-1]):
            pixels = pixels[0] if pixels.shape[0] == 1 else pixels[..., 0]
        if pixels.ndim not in (2, 3):
            raise ValueError(f"its array of the shape {shape} is not one image")
        axes = "YX" if pixels.ndim == 2 else "CYX" if _has_channels_first(pixels.shape, channels) else "YXC"
        where = "first" if axes[0] == "C" else "last"
        doubts += [f"no names for their axes, so it is a guess that the channels come {where}"] * (pixels.ndim == 3)
    others = [axis for axis, length in zip(axes, pixels.shape, strict=True) if axis not in "YX" and length > 1]
    if len(others) > 1 or not {*"YX"} <= {*axes}:
        raise ValueError(f"it has the axes {axes[1:]} of {shape[1:]}. Save each slice or frame as a file of its own")
    if others and others[0] not in "CS":
        doubts.append(f"several {_TIFF_AXES.get(others[0], 'pages')}, so it is a guess that these are their channels")
    pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1))
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if axes[-1] == "X" and pixels.shape[2] > pixels.shape[1] < pixels.shape[0]:
        doubts.append("more channels than columns. If their channels come last, save them with those first")
    if pixels.shape[2] > MOST_CHANNELS or pixels.shape[0] * pixels.shape[1] > MOST_PIXELS:
        raise ValueError(f"it has over {MOST_CHANNELS:,} channels or {MOST_PIXELS:,} pixels")
    return Array(pixels, tuple(doubts))


def _has_channels_first(shape: tuple[int, ...], channels: int | None) -> bool:
    first, middle, last = shape
    if (first == channels) != (last == channels):
        return first == channels
    if (first == middle) != (last == middle):  # a square image, which may have more channels than rows
        return last == middle
    return first < last
