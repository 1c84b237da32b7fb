"""The cached offset index of one shard: a header, then one record for each sample."""

import hashlib
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pretrain.cache import cache_folders
from pretrain.data.tar_scan import SAMPLE, scan_shard
from pretrain.errors import InputError
from pretrain.runs.files import make_folder, safe_write

INDEX_FORMAT = 1
_MAGIC = b"PTRAINIX"
# Magic, format, the shard's size and time, samples, highest label, and a CRC of the labels.
_HEADER = struct.Struct("<8sIQqQiI4x")


class ShardIndex(NamedTuple):
    shard: Path
    path: Path
    shard_bytes: int
    samples: int
    highest_label: int
    crc: int

    def records(self) -> np.ndarray:
        """Memory-mapped, so that all processes on a node share one copy."""
        return np.asarray(np.memmap(self.path, SAMPLE, "r", offset=_HEADER.size, shape=(self.samples,)))


def cached_index(shard: Path) -> ShardIndex | None:
    """None if there is none, or if the shard has changed since."""
    stat = shard.stat()
    for path in _places(shard):
        with suppress(OSError, struct.error), path.open("rb", buffering=0) as file:
            magic, version, size, changed, samples, *labels = _HEADER.unpack(file.read(_HEADER.size))
            whole = os.fstat(file.fileno()).st_size == _HEADER.size + samples * SAMPLE.itemsize
            if whole and (magic, version, size, changed) == (
                _MAGIC,
                INDEX_FORMAT,
                stat.st_size,
                stat.st_mtime_ns,
            ):
                return ShardIndex(shard, path, size, samples, *labels)
    return None


def build_index(shard: Path) -> ShardIndex:
    stat = shard.stat()
    records = scan_shard(shard)
    crc = zlib.crc32(records["label"].tobytes())
    summary = (len(records), int(records["label"].max(initial=-1)), crc)
    header = _HEADER.pack(_MAGIC, INDEX_FORMAT, stat.st_size, stat.st_mtime_ns, *summary)
    for path in _places(shard):
        with suppress(OSError):
            make_folder(path.parent)
            with safe_write(path) as file:
                file.write(header + records.tobytes())
            return ShardIndex(shard, path, stat.st_size, *summary)
    raise InputError(f"found nowhere to keep the index of {shard}. Set PRETRAIN_CACHE to a writable folder.")


def _places(shard: Path) -> list[Path]:
    # The format is in the name, so that two releases can share a data set.
    name = f"{shard.name}.v{INDEX_FORMAT}"
    folder = hashlib.sha256(os.fsencode(shard.parent.resolve())).hexdigest()[:16]
    return [
        shard.parent / ".pretrain-index" / name,
        *(cache / "index" / folder / name for cache in cache_folders()),
    ]
