"""What `shard` and `render` share: a folder marked as unfinished, and image files that every reader shows alike."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from pretrain.augment.resize import resize
from pretrain.data.depth import fullest, is_valid
from pretrain.data.files.arrays import format_of, write_array
from pretrain.data.files.decode import plain_extension
from pretrain.data.source import Source, checksum, most_unreadable
from pretrain.data.sources.image_files import when_present
from pretrain.errors import InputError, some_of
from pretrain.host.process import usable_cores
from pretrain.runs.files import make_folder, safe_write
from pretrain.settings.data import DataSettings

MARKER_FORMAT = 1
EXTENSIONS = ("png", "jpg", "webp", "tif", "npy", "ppm")
"""Those that `file_of` gives."""
_JPEG_QUALITY = 95
_LONGEST_JPEG_SIDE = 65_500


@dataclass(frozen=True)
class Output:
    folder: Path
    short_side: int | None = None
    max_unreadable: float = DataSettings.max_unreadable
    workers: int = usable_cores()

    def description(self, source: Source, *options: object) -> str:
        """The same for two commands that write the same files."""
        made_of = checksum(source.fingerprint(), list(source.classes), self.short_side, *options)
        return f"{len(source):,} images, {made_of}"

    def names(self) -> list[str]:
        """What is in the folder already, hidden files aside."""
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file. Choose a new folder.")
        return sorted(path.name for path in self.folder.glob("[!.]*"))

    @contextmanager
    def unfinished(self, marker: Path, description: str) -> Iterator[None]:
        """What an earlier command left is only continued if it was writing the same."""
        text = f"pretrain has not finished writing here.\nformat {MARKER_FORMAT}: {description}\n"
        if marker.exists() and marker.read_text(errors="replace") != text:
            raise InputError(
                f"{self.folder} is partly written, from other images or with other options. "
                "Repeat the first command, or choose a new folder."
            )
        make_folder(self.folder)
        with safe_write(marker) as file:
            file.write(text.encode())
        yield
        marker.unlink()

    def refuse_too_many(self, left_out: Sequence[str], images: int) -> None:
        if len(left_out) > min(images - 1, most_unreadable(self.max_unreadable, images)):
            raise InputError(
                f"{len(left_out):,} of the {images:,} images are unreadable, such as {some_of(left_out)}. "
                "Put good copies in their places, or raise --max_unreadable; the same command then continues."
            )


def file_of(source: Source, index: int, short_side: int | None = None) -> tuple[str, bytes]:
    """The extension and the content. An ordinary or a deep file that is small enough is kept byte for byte."""
    stored = when_present(source, source.stored, index)
    pixels, flaws = when_present(source, partial(fullest, source, content=stored), index)
    deep_format = (format_of(stored) if stored else "npy") if flaws else None
    if short_side and short_side < (side := min(pixels.shape[:2])):
        height, width = (round(length * short_side / side) for length in pixels.shape[:2])
        pixels = _resized_at_depth(pixels, height, width) if deep_format else resize(pixels, height, width, cubic=True)
    elif stored and (extension := deep_format or plain_extension(stored)):
        return extension, stored
    if deep_format:
        return write_array(pixels, deep_format)
    file = io.BytesIO()
    is_photo = stored and (stored.startswith(b"\xff\xd8") or stored.startswith(b"ftyp", 4))  # or AVIF, or HEIC
    if is_photo and max(pixels.shape) <= _LONGEST_JPEG_SIDE:
        Image.fromarray(pixels).save(file, "JPEG", quality=_JPEG_QUALITY)
        return "jpg", file.getvalue()
    Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    return "png", file.getvalue()


def _resized_at_depth(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """In the same type of number. What touches a missing value is missing too."""
    values = np.atleast_3d(pixels).astype(np.result_type(pixels.dtype, np.float32))
    values = resize(np.where(is_valid(values), values, np.nan), height, width, cubic=True)
    if pixels.dtype.kind in "iu":
        values = values.round().clip(np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
    return (values > 0.5 if pixels.dtype == bool else values).astype(pixels.dtype)
