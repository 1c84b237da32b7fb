"""Copies a run's data to a node's own disk."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pretrain.data.files.outputs import is_output
from pretrain.host.paths import copy_of, mark_as_staged, staged_path
from pretrain.jobs.paths import input_paths, matches_of
from pretrain.settings.schema import Settings

_THREADS = 16
_USABLE_SHARE = 0.9


def stage(settings: Settings, scratch: Path) -> Iterator[str]:
    """Says what it did. A source that cannot be copied is read where it lies."""
    for key, path in input_paths(settings).items():
        if not key.startswith("data.") or staged_path(path) != path:
            continue
        began = time.monotonic()
        try:
            files = [file for match in matches_of(path) for file in _files_of(Path(match))]
            size, free = sum(file.stat().st_size for file in files), shutil.disk_usage(scratch).free
            if size > _USABLE_SHARE * free:
                yield f"warning: {key} is not staged: it has {size >> 20:,} MB, and {scratch} room for {free >> 20:,}"
                continue
            with ThreadPoolExecutor(_THREADS) as pool:
                list(pool.map(lambda file: _copy(file, copy_of(str(file), scratch)), files))
            mark_as_staged(path, scratch)
            yield f"staged {key}, {size >> 20:,} MB, in {time.monotonic() - began:.0f} s"
        except OSError as error:
            yield f"warning: {key} is not staged, and is read from where it is: {error}"


def _files_of(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for folder, below, names in os.walk(path, onerror=_refuse_to_lose, followlinks=True):
            below[:] = [name for name in below if not is_output(Path(folder, name))]
            yield from (Path(folder, name) for name in names)
        return
    yield path
    # What is read beside it: an IDX file's labels, and a shard's index.
    yield from path.parent.glob("*labels*idx1*") if "idx3" in path.name else ()
    yield from (path.parent / ".pretrain-index").glob(f"{path.name}.v*") if path.suffix == ".tar" else ()


def _refuse_to_lose(error: OSError) -> None:
    """The copy would lack a class, and pass for whole."""
    name = os.path.basename(error.filename)
    if not (name.startswith(".") or name == "lost+found"):
        raise error


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)
    times = file.stat()
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))  # a shard's index depends on it
