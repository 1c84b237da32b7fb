"""One writer for a run folder, on a file system whose locks may not cross nodes.

Each holder creates the next numbered file, which only one process can do, and keeps touching it.
The highest number holds the lease.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pretrain.errors import InputError, RunError
from pretrain.host.process import process_stat
from pretrain.runs.files import make_folder, safe_write, write_new

RENEW_SECONDS = 2.0
EXPIRY_SECONDS = 60.0


class LeaseLostError(RunError):
    pass


@dataclass(frozen=True)
class Holder:
    host: str = "an unknown host"
    pid: int = 0
    pid_space: str = ""
    """Within which boot and which container the pid means something."""
    started: str = ""
    released: bool = False

    @classmethod
    def of(cls, pid: int) -> "Holder":
        return cls(socket.gethostname(), pid, _pid_space(), _start_time(pid))

    def as_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    def is_provably_gone(self) -> bool:
        if self.released:
            return True
        if not self.pid_space or self.pid_space != _pid_space():
            return False
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:  # a colleague's process, which /proc may hide
            return _start_time(self.pid) not in ("", self.started)
        return _start_time(self.pid) != self.started


@dataclass(frozen=True)
class LeaseFile:
    """As it was at one moment."""

    number: int
    holder: Holder
    renewed: float

    def is_live(self, expiry_seconds: float = EXPIRY_SECONDS) -> bool:
        return not self.holder.is_provably_gone() and time.time() - self.renewed < expiry_seconds


def newest_lease(folder: Path) -> LeaseFile | None:
    while number := max(_numbers(folder), default=0):
        with suppress(FileNotFoundError):
            return read_lease(folder / str(number), number)
    return None


def read_lease(path: Path, number: int = 0) -> LeaseFile:
    # Opening makes NFS ask the server, where a bare stat may answer from its cache.
    with open(path, "rb") as file:
        renewed, text = os.fstat(file.fileno()).st_mtime, file.read()
    try:
        return LeaseFile(number, Holder(**json.loads(text)), renewed)
    except (ValueError, TypeError):  # not written yet
        return LeaseFile(number, Holder(), renewed)


def live_holder(folder: Path) -> Holder | None:
    seen = newest_lease(folder)
    return seen.holder if seen and seen.is_live() else None


def is_held_by(folder: Path, pid: int) -> bool:
    seen = newest_lease(folder)
    return bool(seen and seen.holder == Holder.of(pid))


def keep_renewing(path: Path, seconds: float = RENEW_SECONDS) -> threading.Event:
    """Until the event is set."""

    def renew() -> None:
        while not done.wait(seconds):
            with suppress(OSError):  # Lease.check reports a lost lease where it matters
                os.utime(path)

    done = threading.Event()
    threading.Thread(target=renew, name="lease", daemon=True).start()
    return done


class Lease:
    def __init__(
        self,
        folder: Path,
        renew_seconds: float = RENEW_SECONDS,
        expiry_seconds: float = EXPIRY_SECONDS,
        owner: int | None = None,
    ) -> None:
        """Take the lease, or refuse if its holder is alive. Processes that name the same owner's pid share it."""
        self.folder = folder
        self._holder = Holder.of(owner or os.getpid())
        self._renew_seconds, self._expiry_seconds = renew_seconds, expiry_seconds
        make_folder(folder)
        if owner and (seen := newest_lease(folder)) and seen.holder == self._holder:
            self._number = seen.number
        else:
            while not self._try_to_take(self._wait_until_free() + 1):
                pass
        self._released = keep_renewing(self._path, renew_seconds)

    def check(self) -> None:
        if max(_numbers(self.folder), default=0) != self._number:
            raise LeaseLostError(
                f"{self.folder.parent} was removed, or taken over while this process did not answer. "
                "This process stops without writing to it."
            )

    def release(self) -> None:
        self._released.set()
        with suppress(OSError, LeaseLostError), safe_write(self._path, self.check) as file:
            file.write(replace(self._holder, released=True).as_bytes())

    @property
    def _path(self) -> Path:
        return self.folder / str(self._number)

    def _wait_until_free(self) -> int:
        """A holder elsewhere shows that it lives by renewing, so watch it. That needs no common clock."""
        first, since, announced = newest_lease(self.folder), time.monotonic(), False
        while (seen := newest_lease(self.folder)) and not seen.holder.is_provably_gone():
            if first and seen.number != first.number:
                first, since = seen, time.monotonic()
            holder, watched = seen.holder, time.monotonic() - since
            if not first or seen.renewed != first.renewed:
                raise InputError(
                    f"{self.folder.parent} is in use by process {holder.pid} on {holder.host}. "
                    "Stop that run, or choose another run_dir."
                )
            silent = watched > 3 * self._renew_seconds
            if watched > self._expiry_seconds or (silent and not seen.is_live(self._expiry_seconds)):
                break
            if silent and not announced:
                announced = True
                wait = f"waiting up to {self._expiry_seconds:.0f} s to take over"
                print(f"process {holder.pid} on {holder.host} held this folder and is silent; {wait}", flush=True)
            time.sleep(self._renew_seconds / 10)
        return seen.number if seen else 0

    def _try_to_take(self, number: int) -> bool:
        self._number = number
        try:
            write_new(self._path, self._holder.as_bytes())
        except FileExistsError:
            return False
        numbers = _numbers(self.folder)
        if max(numbers) != number:
            return False
        for older in set(numbers) - {number}:
            with suppress(OSError):
                path = self.folder / str(older)
                if read_lease(path).holder.pid or not path.stat().st_size:  # or it is no lease
                    path.unlink()
        return True


def _numbers(folder: Path) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdecimal()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _pid_space() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def _start_time(pid: int) -> str:
    """Tells a process from a later one with the same pid. A zombie counts as another."""
    if not (fields := process_stat(pid)):
        return ""
    return "zombie" if fields[0] == "Z" else fields[19]
