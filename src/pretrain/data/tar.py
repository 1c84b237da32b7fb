"""Walks through the headers of a tar file.

The standard library's tarfile is slower at this, takes a file cut between members for whole, and reads as much as a
header claims.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pretrain.data.contents import content_of
from pretrain.data.limits import MOST_TAR_HEADER_BYTES, MOST_TAR_PADDING_BYTES
from pretrain.errors import InputError

BLOCK = 512
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=\n]+)=")
_PLAIN_FILES, _FOLDER = (b"0", b"\0"), b"5"
_WITHOUT_CONTENT = (b"1", b"2", b"3", b"4", _FOLDER, b"6")  # whatever size they state
_PAX, _GLOBAL_PAX, _LONG_NAME, _LONG_LINK, _OLD_SPARSE = (b"x", b"X"), b"g", b"L", b"K", b"S"
_EXTENSIONS = (*_PAX, _GLOBAL_PAX, _LONG_NAME, _LONG_LINK)
_TOO_LARGE_FOR_A_HEADER = 8**11
_DAMAGED = "is damaged, or is no tar file,"


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    is_plain_file: bool


class DamagedTarError(Exception):
    """The message continues a sentence that begins with the file's name."""


def members_of(file: BinaryIO, start: int, end: int) -> Iterator[Member]:
    """All but the folders, of the tar that lies between these offsets."""
    position = start
    extended: dict[bytes, bytes] = {}
    while True:
        file.seek(position)
        header = file.read(min(BLOCK, end - position))
        if len(header) < BLOCK:
            raise DamagedTarError("ends without its end marker")
        if not any(header):
            if extended:
                raise DamagedTarError(_DAMAGED)
            _check_end(file, end)
            return
        kind, size, offset = header[156:157], _checked_size(header), position + BLOCK
        if kind in _EXTENSIONS:
            if size > MOST_TAR_HEADER_BYTES:
                raise DamagedTarError(f"has a header of over {MOST_TAR_HEADER_BYTES:,} bytes")
            position = _after(offset, size, end)
            extended = _extension(kind, file.read(size)) | extended
            continue
        name = _name(header, extended)
        if kind == _OLD_SPARSE or b"sparse" in extended:
            raise DamagedTarError(f"has the sparse file {name:.200}, which only `tar` can read,")
        if kind in _WITHOUT_CONTENT or (kind == b"\0" and _text(header[:100]).endswith("/")):
            size, kind = 0, _FOLDER if kind == b"\0" else kind
        elif b"size" in extended:
            size = _extended_size(extended[b"size"], size)
        position, extended = _after(offset, size, end), {}
        if kind != _FOLDER:
            yield Member(name, offset, size, kind in _PLAIN_FILES)


def files_in(archive: Path, most_bytes: int, what: str) -> dict[str, memoryview]:
    """Of a small archive, compressed or not, by their names without the folders."""
    content = content_of(archive, most_bytes, what, decompress=True)
    try:
        return {
            name.rpartition("/")[2]: memoryview(content)[offset : offset + size]
            for name, offset, size, is_plain_file in members_of(io.BytesIO(content), 0, len(content))
            if is_plain_file
        }
    except DamagedTarError as error:
        raise InputError(f"{archive} {str(error).rstrip(',')}. Copy it again.") from None


def size_in(header: bytes) -> int:
    """Raises ValueError if it states none."""
    if header[124] == 0x80:  # GNU's form for 8 GB and more
        return int.from_bytes(header[125:136])
    return int(header[124:136].partition(b"\0")[0].strip() or b"0", 8)


def name_at(descriptor: int, offset: int) -> str:
    """The name of the member whose content is there. A long one, or one beyond ASCII, has a block of its own."""
    before = os.pread(descriptor, min(offset, 3 * BLOCK), max(0, offset - 3 * BLOCK))
    extra, content, header = (before[-3 * BLOCK : -2 * BLOCK], before[-2 * BLOCK : -BLOCK], before[-BLOCK:])
    with suppress(DamagedTarError):
        if extra[257:262] == b"ustar" and (kind := extra[156:157]) in _EXTENSIONS:
            return _name(header, _extension(kind, content))
    return _name(header, {})


def _checked_size(header: bytes) -> int:
    try:
        is_sound = int(_text(header[148:156]), 8) == sum(header) - sum(header[148:156]) + 8 * ord(" ")
        if is_sound and (size := size_in(header)) >= 0:
            return size
    except ValueError:
        pass
    raise DamagedTarError(_DAMAGED)


def _extended_size(text: bytes, stated: int) -> int:
    """It may differ from the header's only where that has no room for it."""
    if not (text.isdigit() and len(text) < 20 and (int(text) == stated or int(text) >= _TOO_LARGE_FOR_A_HEADER)):
        raise DamagedTarError(_DAMAGED)
    return int(text)


def _after(offset: int, size: int, end: int) -> int:
    if (position := offset + -(-size // BLOCK) * BLOCK) > end:
        raise DamagedTarError("ends inside a file")
    return position


def _extension(kind: bytes, content: bytes) -> dict[bytes, bytes]:
    """What it says of the next member's path, size and holes."""
    if kind in (_LONG_NAME, _LONG_LINK):
        return {b"path": content} if kind == _LONG_NAME else {}
    fields, at, content = {}, 0, content.rstrip(b"\0")
    while at < len(content):
        record = _PAX_RECORD.match(content, at)
        if not record or (at := at + int(record[1])) <= record.end() or content[at - 1 : at] != b"\n":
            raise DamagedTarError(_DAMAGED)
        key = b"sparse" if record[2].startswith(b"GNU.sparse.") else record[2]
        if key in (b"path", b"size", b"sparse"):
            fields[key] = content[record.end() : at - 1]
    if b"\0" in fields.get(b"path", b"") or (fields and kind == _GLOBAL_PAX):
        raise DamagedTarError(_DAMAGED)
    return fields


def _name(header: bytes, extended: dict[bytes, bytes]) -> str:
    if b"path" in extended:
        return _text(extended[b"path"])
    prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else ""
    return f"{prefix}/{_text(header[:100])}" if prefix else _text(header[:100])


def _check_end(file: BinaryIO, end: int) -> None:
    """More after the marker means joined tars, a zeroed stretch or an unfinished copy: files that would go missing."""
    left = end - file.tell()
    if left > MOST_TAR_PADDING_BYTES or file.read(left).count(0) < left:
        raise DamagedTarError("goes on past its end marker")


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="backslashreplace")
