"""Walks through the headers of a tar file.

The standard library's tarfile is slower at this, and takes a file cut between members for whole.
"""

import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

BLOCK = 512
_LONGEST_HEADER = 1 << 20
_PAX_FIELD = re.compile(rb"\d+ (path|size)=([^\n]*)\n")
_FOLDER, _GLOBAL_HEADER = b"5", b"g"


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
            _check_end(file, end)
            return
        kind, size = header[156:157], size_in(header, extended)
        offset = position + BLOCK
        position = offset + -(-size // BLOCK) * BLOCK
        if position > end:
            raise DamagedTarError("ends inside a file")
        if kind == b"x":
            extended = dict(_PAX_FIELD.findall(file.read(min(size, _LONGEST_HEADER))))
        elif kind == b"L":  # GNU's long name of a file; K is that of a link
            extended[b"path"] = file.read(min(size, _LONGEST_HEADER))
        elif kind != b"K":
            name, extended = name_in(header, extended), {}
            if kind not in (_FOLDER, _GLOBAL_HEADER):
                yield Member(name, offset, size, kind in (b"0", b"\0"))


def size_in(header: bytes, extended: dict[bytes, bytes]) -> int:
    try:
        if int(_text(header[148:156]), 8) == sum(header) - sum(header[148:156]) + 8 * ord(" "):
            size = int(extended[b"size"]) if b"size" in extended else int(_text(header[124:136]).strip() or "0", 8)
            if size >= 0:
                return size
    except ValueError:
        pass
    raise DamagedTarError("is damaged, or is no tar file,")


def name_in(header: bytes, extended: dict[bytes, bytes]) -> str:
    if b"path" in extended:
        return _text(extended[b"path"])
    prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else ""
    return f"{prefix}/{_text(header[:100])}" if prefix else _text(header[:100])


def name_at(file: BinaryIO, offset: int) -> str:
    """The name of the member whose content is there. A long one, or one beyond ASCII, has a block of its own."""
    file.seek(max(0, offset - 3 * BLOCK))
    before = file.read(min(offset, 3 * BLOCK))
    extra, content, header = (before[-3 * BLOCK : -2 * BLOCK], before[-2 * BLOCK : -BLOCK], before[-BLOCK:])
    kind = extra[156:157] if extra[257:262] == b"ustar" else b""
    return name_in(header, {b"x": dict(_PAX_FIELD.findall(content)), b"L": {b"path": content}}.get(kind, {}))


def _check_end(file: BinaryIO, end: int) -> None:
    """Data after the marker means joined tars or a zeroed stretch: samples that would go missing."""
    while rest := file.read(min(1 << 20, end - file.tell())):
        if rest.strip(b"\0"):
            raise DamagedTarError("goes on past its end marker")


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="backslashreplace")
