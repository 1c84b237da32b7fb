"""Decodes a window of a JPEG and skips the rest, with the libjpeg-turbo that Pillow has loaded.

Give it only what `can_skip` accepts and has been decoded whole without a warning. It cannot see damage in what it
skips, and libjpeg's answer to an error is to end the process.
"""

import ctypes
from functools import cache

import numpy as np
from llvmlite.binding import add_symbol  # type: ignore[import-untyped]  # numba's compiler
from numba import int64, types, uint8
from PIL import Image, features

from pretrain.augment.boxes import Box
from pretrain.host.jit import array, late_kernel

# sizeof(struct jpeg_decompress_struct) with 64-bit pointers, which each version of libjpeg's ABI fixes.
_DECODER_BYTES = {62: 632, 80: 656}
_ERRORS_BYTES = 168
_SEQUENTIAL = (0xC0, 0xC1)
_TABLES_AND_NOTES = frozenset((0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)))
# Colour is stored at as little as a quarter of the width. It is blended from its neighbours, which a cut edge lacks.
_MARGIN = 8
_FUNCTIONS: list[str] = []


def _function(name: str, *arguments: types.Type) -> types.ExternalFunction:
    """Called by name, since numba cannot cache a kernel that holds an address."""
    _FUNCTIONS.append(name)
    return types.ExternalFunction(f"pretrain_{name}", types.uint32(types.intp, *arguments))


_set_up_errors = _function("jpeg_std_error")
_create = _function("jpeg_CreateDecompress", types.intc, types.intp)
_set_source = _function("jpeg_mem_src", types.intp, types.intp)
_read_header = _function("jpeg_read_header", types.intc)
_start = _function("jpeg_start_decompress")
_crop = _function("jpeg_crop_scanline", types.intp, types.intp)
_skip = _function("jpeg_skip_scanlines", types.uint32)
_read = _function("jpeg_read_scanlines", types.intp, types.uint32)
_destroy = _function("jpeg_destroy_decompress")


@cache
def library() -> str | None:
    """Its name and version, if it can skip. Pillow's wheels have one. Ask before the workers fork."""
    version = features.version_feature("libjpeg_turbo")
    if not version or int(version.partition(".")[0]) < 3 or _abi() not in _DECODER_BYTES:
        return None
    try:
        pillow = ctypes.CDLL(Image.core.__file__)  # a search in it includes the libraries that it is linked to
        for name in _FUNCTIONS:
            add_symbol(f"pretrain_{name}", ctypes.cast(getattr(pillow, name), ctypes.c_void_p).value)
    except (OSError, AttributeError):
        return None
    _decode(np.empty(0, np.uint8), 0, 0, 0, np.empty(0, np.uint32), np.empty((0, 0), np.uint8))  # compiles it
    return f"libjpeg-turbo {version}"


def can_skip(jpeg: bytes) -> bool:
    """Not in a progressive one, of which each scan covers the whole image."""
    at = 2
    while at + 1 < len(jpeg) and jpeg[at] == 0xFF:
        if jpeg[at + 1] not in _TABLES_AND_NOTES:
            return jpeg[at + 1] in _SEQUENTIAL and library() is not None
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return False


def decode_window(jpeg: bytes, width: int, channels: int, box: Box) -> np.ndarray:
    """The same pixels as that box of the whole image has. `width` and `channels` are the image's."""
    assert library()
    left = max(0, box.left - _MARGIN)
    span = np.array([left, min(width, box.left + box.width + _MARGIN) - left], np.uint32)
    rows = np.empty((box.height, width, 3) if channels == 3 else (box.height, width), np.uint8)
    abi = _abi()
    _decode(np.frombuffer(jpeg, np.uint8), abi, _DECODER_BYTES[abi], box.top, span, rows.reshape(box.height, -1))
    first = box.left - int(span[0])
    return rows[:, first : first + box.width]


@cache
def _abi() -> int:
    return round(10 * float(Image.core.jpeglib_version)) * (ctypes.sizeof(ctypes.c_void_p) == 8)


@late_kernel(array(uint8, 1), *[int64] * 3, array(types.uint32, 1, writable=True), array(uint8, 2, writable=True))
def _decode(jpeg: np.ndarray, abi: int, decoder_bytes: int, top: int, span: np.ndarray, rows: np.ndarray) -> None:
    """libjpeg widens `span`, the first column and the width, to begin at a block."""
    if not len(rows):
        return
    # One array holds the decoder, its error handlers and a row's address. Its use in the last line keeps it alive.
    state = np.zeros((decoder_bytes + _ERRORS_BYTES) // 8 + 1, np.int64)
    decoder = np.int64(state.ctypes.data)
    state[0] = decoder + decoder_bytes
    _set_up_errors(state[0])
    _create(decoder, abi, decoder_bytes)
    _set_source(decoder, jpeg.ctypes.data, len(jpeg))
    _read_header(decoder, 1)
    _start(decoder)
    _crop(decoder, span.ctypes.data, span.ctypes.data + 4)
    _skip(decoder, top)
    for row in range(len(rows)):
        state[-1] = rows[row].ctypes.data
        _read(decoder, decoder + 8 * (len(state) - 1), 1)
    _destroy(state.ctypes.data)
    state[0] = 0
