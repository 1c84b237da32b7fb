"""Finds each sample's image and label in a WebDataset shard.

The standard library's tarfile is 2.5 times slower at this, and takes a file cut between members for whole.
"""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pretrain.data.decode import IMAGE_EXTENSIONS
from pretrain.errors import InputError

SAMPLE = np.dtype([("offset", "<u8"), ("size", "<u4"), ("label", "<i4")])
MOST_CLASSES = 1_000_000
_BLOCK = 512
_LONGEST_HEADER = 1 << 20
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_PAX_FIELD = re.compile(rb"\d+ (path|size)=([^\n]*)\n")


class Member(NamedTuple):
    key: str
    extension: str
    offset: int
    size: int
    start: bytes
    """Enough of the content to hold a label."""


class _DamagedError(Exception):
    pass


def scan_shard(path: Path) -> np.ndarray:
    samples: list[tuple[int, int, int]] = []
    try:
        with open(path, "rb", buffering=1 << 20) as file:
            if file.read(6).startswith(_COMPRESSED):
                raise InputError(f"{path} is compressed, so it cannot be read by offset. Unpack it to a plain tar.")
            for key, members in groupby(_members(file), lambda member: member.key):
                samples.append(_sample(f"sample {key} in {path}", list(members)))
    except _DamagedError as error:
        raise InputError(f"{path} {error} after {len(samples):,} samples. Copy it again.") from None
    return np.array(samples, SAMPLE)


def key_at(path: Path, offset: int) -> str:
    """The name in the header before a member's content."""
    with open(path, "rb") as file:
        return _text(os.pread(file.fileno(), 100, offset - _BLOCK))


def _sample(name: str, members: list[Member]) -> tuple[int, int, int]:
    images = [member for member in members if member.extension in IMAGE_EXTENSIONS]
    labels = [member for member in members if member.extension == "cls"]
    if len(images) != 1 or len(labels) != 1:
        found = ", ".join(member.extension for member in members[:8])
        dotted = (
            " A key ends at its first dot, so write KEY.jpg and KEY.cls, with no dot in KEY." if "." in found else ""
        )
        raise InputError(f"{name} needs one image (such as jpg or png) and one cls, but has: {found}.{dotted}")
    text = labels[0].start.strip()
    if not text.isdigit() or int(text) >= MOST_CLASSES:
        raise InputError(
            f"{name} has the label {text.decode(errors='replace')!r}, which is out of range. "
            f"A label is a whole number from 0 to {MOST_CLASSES - 1:,}."
        )
    if images[0].size >= 2**32:
        raise InputError(f"{name} has an image of over 4 GB. Remove it.")
    return images[0].offset, images[0].size, int(text)


def _members(file: BinaryIO) -> Iterator[Member]:
    position, length = 0, os.fstat(file.fileno()).st_size
    extended: dict[bytes, bytes] = {}
    while True:
        file.seek(position)
        header = file.read(_BLOCK)
        if len(header) < _BLOCK:
            raise _DamagedError("ends without its end marker")
        if not any(header):
            _check_end(file)
            return
        kind, size = header[156:157], _size(header, extended)
        offset = position + _BLOCK
        position = offset + -(-size // _BLOCK) * _BLOCK
        if position > length:
            raise _DamagedError("ends inside a file")
        if kind == b"x":
            extended = dict(_PAX_FIELD.findall(file.read(min(size, _LONGEST_HEADER))))
            continue
        if kind in (b"L", b"K"):  # GNU's long names of files and of links
            if kind == b"L":
                extended[b"path"] = file.read(min(size, _LONGEST_HEADER))
            continue
        name, extended = _name(header, extended), {}
        folder, slash, base = name.rpartition("/")
        stem, dot, extension = base.partition(".")
        # Like webdataset, pass over folders, hidden files, names without an extension and __meta__ entries.
        if kind in (b"5", b"g") or not (stem and dot) or re.match(r"__[^/]*__($|/)", name):
            continue
        if kind not in (b"0", b"\0"):
            raise InputError(
                f"{name} in {file.name} is a link or a special file. Pack it with `tar -h --hard-dereference`."
            )
        start = file.read(min(size, 32)) if extension.lower() == "cls" else b""
        yield Member(folder + slash + stem, extension.lower(), offset, size, start)


def _check_end(file: BinaryIO) -> None:
    """Data after the marker means joined tars or a zeroed stretch: samples that would go missing."""
    while rest := file.read(1 << 20):
        if rest.strip(b"\0"):
            raise _DamagedError("goes on past its end marker")


def _size(header: bytes, extended: dict[bytes, bytes]) -> int:
    try:
        if int(_text(header[148:156]), 8) == sum(header) - sum(header[148:156]) + 8 * ord(" "):
            size = int(extended[b"size"]) if b"size" in extended else int(_text(header[124:136]).strip() or "0", 8)
            if size >= 0:
                return size
    except ValueError:
        pass
    raise _DamagedError("is damaged, or is no tar file,")


def _name(header: bytes, extended: dict[bytes, bytes]) -> str:
    if b"path" in extended:
        return _text(extended[b"path"])
    prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else ""
    return f"{prefix}/{_text(header[:100])}" if prefix else _text(header[:100])


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="backslashreplace")
