"""The bytes of a file that may be compressed, within limits."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pretrain.data.limits import FREELY_EXPANDED_BYTES, MOST_EXPANSION
from pretrain.errors import InputError

_MAGIC = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
DECOMPRESSORS: dict[str | None, Callable[..., Any]] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_CHUNK_BYTES = 1 << 20


def refuse_special(path: Path) -> None:
    """A pipe would be waited for, and a device read, forever."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder, a pipe or a device. Give an ordinary file.")


def compression_of(path: Path) -> str | None:
    refuse_special(path)
    with open(path, "rb") as file:
        start = file.read(263)
    named = (name for magic, name in _MAGIC.items() if start.startswith(magic))
    return None if start[257:262] == b"ustar" else next(named, None)


def chunks_of(path: Path, decompress: bool = True) -> Iterator[bytes]:
    """A compressed file's checksum is compared only after the last of them."""
    refuse_special(path)
    compression = compression_of(path) if decompress else None
    with open(path, "rb") as raw:
        stream, given = DECOMPRESSORS[compression](raw) if compression in DECOMPRESSORS else raw, 0
        while chunk := _next_chunk(stream, path):
            given += len(chunk)
            if given > max(FREELY_EXPANDED_BYTES, MOST_EXPANSION * raw.tell()):
                raise InputError(
                    f"{path} expands to over {MOST_EXPANSION} times its size. "
                    f"If that is as it should be, unpack it with `{compression} -d`."
                )
            yield chunk


def content_of(path: Path, most_bytes: int, what: str, decompress: bool = False) -> bytes:
    """`what` is what the file should be, such as "a manifest"."""
    if path.stat().st_size <= most_bytes:
        content = joined(path, chunks_of(path, decompress), most_bytes)
        if len(content) <= most_bytes:
            return content
    raise InputError(f"{path} holds over {most_bytes:,} bytes, too many for {what}. Copy it again.")


def joined(path: Path, chunks: Iterable[bytes], most_bytes: int) -> bytes:
    """It stops with the chunk that passes `most_bytes`."""
    content = io.BytesIO()  # unlike bytes.join, it never holds them twice
    try:
        for chunk in chunks:
            content.write(chunk)
            if content.tell() > most_bytes:
                break
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Copy it again, or give the job more memory.") from None
    return content.getvalue()


def _next_chunk(stream: io.BufferedIOBase, path: Path) -> bytes:
    try:
        return stream.read(_CHUNK_BYTES)
    except (EOFError, OSError, zlib.error, lzma.LZMAError, MemoryError) as error:  # xz states the memory that it wants
        if getattr(error, "errno", None):  # of the disk, not of the content
            raise
        raise InputError(f"{path} is damaged: {str(error) or 'it asks for too much memory'}. Copy it again.") from None
