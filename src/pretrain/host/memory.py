"""The node's memory: how much of it this job may take, and a file in it that processes share."""

import ctypes
import math
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pretrain.host.process import cgroups

# In each version of cgroups: the folder, the files with limits, and the uses that the kernel cannot take back.
_CGROUP_FILES = (
    ("", ("memory.max", "memory.high"), ("anon", "shmem")),
    ("memory", ("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
)


class Memory(NamedTuple):
    """In bytes."""

    available: float
    """On the node, whoever else is using it."""
    limit: float
    """Of the job or the container. Infinite without one."""
    free: float
    """What may still be taken, under both."""


def memory_now(root: Path = Path("/")) -> Memory:
    available = 1024 * _counts_in(root / "proc/meminfo").get("MemAvailable", 0)
    limit, free = math.inf, available
    for group in cgroups("memory", root):
        for version, names, uses in _CGROUP_FILES:
            folder = root / f"sys/fs/cgroup/{version}{group}"
            for name in names:
                with suppress(OSError, ValueError):  # no such file, or "max"
                    most, counts = int((folder / name).read_text()), _counts_in(folder / "memory.stat")
                    limit, free = min(limit, most), min(free, most - sum(counts.get(use, 0) for use in uses))
    return Memory(available, limit, free)


def _counts_in(file: Path) -> dict[str, int]:
    with suppress(OSError):
        return {name: int(count) for name, count in re.findall(r"^(\w+):? +(\d+)", file.read_text(), re.MULTILINE)}
    return {}


class SharedFile(NamedTuple):
    """A file in memory and in no folder, so it takes none of /dev/shm, and goes with the last process that has it."""

    process: int
    descriptor: int
    name: str

    @classmethod
    def new(cls) -> "SharedFile | None":
        name = f"pretrain-{secrets.token_hex(8)}"
        with suppress(AttributeError):  # conda's Python has no os.memfd_create, and an old libc none at all
            if (descriptor := ctypes.CDLL(None).memfd_create(name.encode(), 1)) >= 0:  # closed on exec
                return cls(os.getpid(), descriptor, name)
        return None

    def opened(self) -> int | None:
        """A descriptor for this process. None on another node, or in a container that hides the file's maker."""
        if self.process == os.getpid() and self._is_at(f"/proc/self/fd/{self.descriptor}"):
            return self.descriptor
        with suppress(OSError):
            if self._is_at(path := f"/proc/{self.process}/fd/{self.descriptor}"):
                return os.open(path, os.O_RDWR)
        return None

    def _is_at(self, path: str) -> bool:
        with suppress(OSError):
            return os.readlink(path).startswith(f"/memfd:{self.name}")
        return False
