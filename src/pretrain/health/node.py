"""Checks of a node that need no torch. Each failure comes with its fix."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

_PROBE_BYTES = 1 << 20
_SHARED_MEMORY_BYTES = {"cpu": 32 << 20, "gpu": 1 << 30}


class Finding(NamedTuple):
    topic: str
    state: Literal["ok", "warning", "failed"]
    text: str


def check_shared_memory(has_gpus: bool) -> Finding:
    needed = _SHARED_MEMORY_BYTES["gpu" if has_gpus else "cpu"]
    fix = "Loader workers need it: enlarge it (docker's --shm-size), or have the files in it removed."
    return check_writable("shared memory", Path("/dev/shm"), needed, fix)


def check_writable(topic: str, folder: Path, needed_bytes: int, fix: str) -> Finding:
    try:
        if (free := shutil.disk_usage(folder).free) < needed_bytes:
            lack = f"{folder} has {free >> 20:,} MB free, and {needed_bytes >> 20:,} MB are needed"
            return Finding(topic, "failed", f"{lack}. {fix}")
        with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
            file.write(bytes(_PROBE_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return Finding(topic, "failed", f"cannot write to {folder}: {error.strerror}. {fix}")
    return Finding(topic, "ok", f"{folder}, {free / 1e9:,.1f} GB free")


def check_readable(key: str, path: str, matches: Sequence[str]) -> Finding:
    fix = "Correct the path, or put it on a disk that all nodes share. In a container it needs a --bind."
    if not matches:
        return Finding(key, "failed", f"{path} does not exist here. {fix}")
    try:
        for match in (matches[0], matches[-1]):
            if not os.path.isdir(match):
                with open(match, "rb") as file:
                    file.read(1)
            elif not os.listdir(match):
                return Finding(key, "failed", f"{match} is empty here, like a disk that is not mounted. {fix}")
    except OSError as error:
        return Finding(key, "failed", f"cannot read {error.filename or path}: {error.strerror}. Get access to it.")
    return Finding(key, "ok", path)
