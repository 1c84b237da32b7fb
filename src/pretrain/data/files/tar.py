"""Lists the members of a tar file with `tarfile`, and refuses what that would misread in silence."""

import io
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pretrain.data.files.contents import content_of
from pretrain.data.limits import MOST_TAR_HEADER_BYTES, MOST_TAR_PADDING_BYTES
from pretrain.errors import InputError

BLOCK = tarfile.BLOCKSIZE
_PAX = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE)
_EXTENSIONS = (*_PAX, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_PAX_RECORD = re.compile(rb"(\d{1,9}) [^=\n]+=")
_TOO_LARGE_FOR_A_HEADER = 8**11
_DAMAGE = (tarfile.TarError, ValueError, IndexError, RecursionError)


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    is_plain_file: bool


class DamagedTarError(Exception):
    """The message continues a sentence that begins with the file's name."""


def members_of(file: BinaryIO, start: int, end: int) -> Iterator[Member]:
    """All but the folders, of the tar that lies between these offsets."""
    try:
        file.seek(start)
        for member in iter((tar := _opened(file)).next, None):
            tar.members.clear()  # type: ignore[attr-defined]
            if tar.offset > end:
                raise DamagedTarError("ends inside a file")
            if member.issparse() or any(key.startswith("GNU.sparse.") for key in member.pax_headers):
                raise DamagedTarError(f"has the sparse file {member.name:.200}, which only `tar` can read,")
            if not member.isdir():
                is_plain_file = member.type in (tarfile.REGTYPE, tarfile.AREGTYPE)
                yield Member(member.name, member.offset_data, member.size, is_plain_file)
        file.seek(tar.offset)  # tarfile stops at a cut or a damaged header as it does at the end marker
        if file.read(BLOCK) != bytes(BLOCK) or file.tell() > end:
            raise ValueError
    except _DAMAGE:
        is_cut = file.tell() >= end
        raise DamagedTarError(
            "ends without its end marker" if is_cut else "is damaged, or is not a tar file,"
        ) from None
    # More after the marker means joined tars, a zeroed stretch or an unfinished copy: files that would go missing.
    if (left := end - file.tell()) > MOST_TAR_PADDING_BYTES or file.read(left).count(0) < left:
        raise DamagedTarError("goes on past its end marker")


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


def name_at(descriptor: int, offset: int) -> str:
    """The name of the member whose content is there. A long one, or one beyond ASCII, takes two more blocks."""
    for length in (min(offset, 3 * BLOCK), BLOCK):
        with suppress(DamagedTarError, *_DAMAGE):
            member = _opened(io.BytesIO(os.pread(descriptor, length, offset - length))).next()
            if member and member.offset_data == length:
                return member.name
    return f"the file at byte {offset:,}"


def _opened(file: BinaryIO) -> tarfile.TarFile:
    return tarfile.TarFile(fileobj=file, tarinfo=_CheckedHeader, encoding="utf-8", errors="backslashreplace")


class _CheckedHeader(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses, called before it reads as much as this header claims."""
        self.stated_size = self.size
        if self.size < 0:
            raise ValueError
        if self.type in _EXTENSIONS and self.size > MOST_TAR_HEADER_BYTES:
            raise DamagedTarError(f"has a header of over {MOST_TAR_HEADER_BYTES:,} bytes")
        if self.type in _PAX:
            _check_pax_records(tar.fileobj.read(self.size).rstrip(b"\0"))
            tar.fileobj.seek(self.offset + BLOCK)
        member = super()._proc_member(tar)  # type: ignore[misc]
        is_resized = member.size != member.stated_size and member.size < _TOO_LARGE_FOR_A_HEADER
        if (is_resized and not member.issparse()) or "path" in tar.pax_headers:  # which would name all members alike
            raise ValueError
        return member


def _check_pax_records(content: bytes) -> None:
    """Before Python 3.11.10 tarfile does not: it misreads damaged ones, or takes hours over them."""
    at = 0
    while at < len(content):
        record = _PAX_RECORD.match(content, at)
        if not record or (at := at + int(record[1])) <= record.end() or content[at - 1 : at] != b"\n":
            raise ValueError
