"""From the bytes of an image file to pixels. The content decides the format, not the name."""

import io
from contextlib import suppress

import numpy as np
import simplejpeg
from PIL import Image

from pretrain.errors import InputError

IMAGE_EXTENSIONS = frozenset(("jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm"))
_MOST_PIXELS = 89_000_000  # past this, Pillow's guard against decompression bombs decides
_FAST_JPEGS = {"YCbCr": "RGB", "Gray": "GRAY"}


def decode(content: bytes, name: str) -> np.ndarray:
    """uint8: (height, width) for a grey image, else (height, width, 3)."""
    if content.startswith(b"\xff\xd8"):
        with suppress(ValueError, KeyError):  # Pillow is more lenient, and knows CMYK
            height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
            if height * width < _MOST_PIXELS:
                pixels = simplejpeg.decode_jpeg(content, _FAST_JPEGS[colours])
                return pixels[..., 0] if colours == "Gray" else pixels
    try:
        return _pixels_of(Image.open(io.BytesIO(content)))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = "it is in no known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"cannot read the image {name}: {cause}. Put a good copy in its place.") from None


def _pixels_of(image: Image.Image) -> np.ndarray:
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("its 32-bit pixels have no fixed range")
    if image.mode.startswith("I"):  # Pillow's convert() would clip 16 bits to white
        return (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))
