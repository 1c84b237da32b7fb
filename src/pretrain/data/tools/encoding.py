"""A source's image as the bytes of a file that every reader shows alike."""

import io

from PIL import Image

from pretrain.augment.resize import resize
from pretrain.data.absence import when_present
from pretrain.data.decode import decode, plain_extension
from pretrain.data.source import Source
from pretrain.errors import UnreadableImageError

_JPEG_QUALITY = 95
_LONGEST_JPEG_SIDE = 65_500


def file_of(source: Source, index: int, short_side: int | None = None) -> tuple[str, bytes]:
    """The extension and the content. An ordinary file that is small enough is kept byte for byte."""
    stored = when_present(source, source.stored, index)
    try:
        pixels = source.picture(index).whole() if stored is None else decode(stored, "")
    except UnreadableImageError:
        pixels = when_present(source, source.picture, index).whole()  # fails with the image's name
    if short_side and short_side < (side := min(pixels.shape[:2])):
        height, width = (round(length * short_side / side) for length in pixels.shape[:2])
        pixels = resize(pixels, height, width, cubic=True)
    elif stored and (extension := plain_extension(stored)):
        return extension, stored
    file = io.BytesIO()
    is_photo = stored and (stored.startswith(b"\xff\xd8") or stored.startswith(b"ftyp", 4))  # or AVIF, or HEIC
    if is_photo and max(pixels.shape) <= _LONGEST_JPEG_SIDE:
        Image.fromarray(pixels).save(file, "JPEG", quality=_JPEG_QUALITY)
        return "jpg", file.getvalue()
    Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    return "png", file.getvalue()
