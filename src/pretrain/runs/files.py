"""Writes that no kill can damage: beside the target, synced, then renamed."""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

T = TypeVar("T")

_PARTIAL = ".partial"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_PATIENCE_SECONDS = 10
_TAIL_BYTES = 1 << 16


def _unchecked() -> None:
    pass


def _group_bits(folder: Path) -> int:
    return folder.stat().st_mode & 0o070


def make_folder(folder: Path) -> None:
    """Like `mkdir -p`, but a group that may use the parent may use the new folders too."""
    if folder.is_dir():
        return
    make_folder(folder.parent)
    try:
        folder.mkdir()
    except FileExistsError:
        if not folder.is_dir():
            raise
    else:
        share_folder(folder)


def share_folder(folder: Path) -> None:
    _share(folder, _group_bits(folder.parent))


def _share(path: Path, group_bits: int) -> None:
    """In a group's folder the umask must not lock colleagues out."""
    parent = path.parent.stat()
    # A folder that everyone can write to, such as /tmp, is no group's folder.
    if parent.st_mode & 0o020 and (parent.st_mode & 0o2000 or not parent.st_mode & 0o002):
        with suppress(OSError):  # not our group, or a file system without modes
            if path.stat().st_gid != parent.st_gid:
                os.chown(path, -1, parent.st_gid)
            path.chmod(path.stat().st_mode | group_bits)


def create(path: Path, mode: str = "xb") -> BinaryIO:
    """Open a file that may be new, and share it like its folder."""
    file = open(path, mode)  # noqa: SIM115
    share_file(path)
    return file  # type: ignore[return-value]


def write_new(path: Path, content: bytes) -> None:
    """Only one process can. On a full disk it leaves no empty file, which others would wait for."""
    file = create(path)
    try:
        with file:
            file.write(content)
    except OSError:
        path.unlink()
        raise


class Appender:
    """A file that grows by whole records. Those that could not be written go out with the next."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._unwritten = bytearray()

    def write(self, record: bytes) -> None:
        self._unwritten += record

    def flush(self, sync: bool = False) -> None:
        if not self._unwritten:
            return
        length = None
        try:
            with create(self.path, "ab") as file:
                length = file.tell()
                file.write(self._unwritten)
                file.flush()
                if sync:
                    os.fsync(file.fileno())
        except OSError as error:
            if length is not None:
                os.truncate(self.path, length)
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        self._unwritten.clear()


def patiently(write: Callable[[], T]) -> T:
    """For a write that cannot be left out. A disk that many share is often full only for moments."""
    for _ in range(_PATIENCE_SECONDS):
        try:
            return write()
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
        time.sleep(1)
    return write()


def share_file(path: Path) -> None:
    _share(path, _group_bits(path.parent) & 0o060)


@contextmanager
def staged(target: Path, check: Callable[[], None] = _unchecked) -> Iterator[Path]:
    """A free name beside the target. What is made there replaces the target, if `check` does not raise."""
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}{_PARTIAL}")
    try:
        yield partial
        check()
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(target.parent)


@contextmanager
def safe_write(target: Path, check: Callable[[], None] = _unchecked) -> Iterator[BinaryIO]:
    with staged(target, check) as partial, create(partial) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def safe_link(existing: Path, target: Path, check: Callable[[], None] = _unchecked) -> None:
    """Give a file a second name, or a copy where the file system has no hard links."""
    try:
        with staged(target, check) as partial:
            os.link(existing, partial)
    except OSError:
        with existing.open("rb") as source, safe_write(target, check) as file:
            shutil.copyfileobj(source, file)


def tail_of(path: Path) -> bytes:
    """The end of a log, which may not be there yet."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return file.read()
    return b""


def remove_partials(folder: Path) -> None:
    """What killed writers left behind."""
    for path in folder.glob(f".*.{'[0-9a-f]' * 8}{_PARTIAL}"):
        path.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
