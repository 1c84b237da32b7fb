"""The cached offset index of one shard: a header, one record for each sample, then the rest as JSON."""

import json
import os
import struct
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pretrain.cache import cache_folders, name_for
from pretrain.data.shards.scan import SAMPLE, Scan, UnusableShardError, scan_shard
from pretrain.runs.once import Product, obtain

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
    names: list[str]
    distinct_labels: int
    label_changes: int
    """How many samples have another label than the one before them."""
    problem: str | None
    """Why the shard is of no use. It is kept, so that not every rank scans it to find out."""

    def records(self) -> np.ndarray:
        """Memory-mapped, so that all processes on a node share one copy."""
        return np.asarray(np.memmap(self.path, SAMPLE, "r", offset=_HEADER.size, shape=(self.samples,)))


def indexes_of(shards: Sequence[Path], workers: int | None = None) -> list[ShardIndex]:
    """Each shard that lacks one is scanned by one of the processes that ask."""
    hashed = {folder: name_for(folder.resolve()) for folder in {shard.parent for shard in shards}}
    products = []
    for shard in shards:
        name = f"{shard.name}.v{INDEX_FORMAT}"  # with the format, so that two releases can share a data set
        folders = [
            shard.parent / ".pretrain-index",
            *(each / "index" / hashed[shard.parent] for each in cache_folders()),
        ]
        products.append(Product([folder / name for folder in folders], partial(_read, shard), partial(_build, shard)))
    return obtain(products, "indexing shards", workers)


def _identity(stat: os.stat_result, is_sound: bool) -> tuple[bytes, int, int, int]:
    # A sound index moves with its shard. A verdict must not outlive a new copy that keeps the size and the time.
    return _MAGIC, INDEX_FORMAT, stat.st_size, stat.st_mtime_ns if is_sound else stat.st_ctime_ns


def _read(shard: Path, path: Path) -> ShardIndex | None:
    with path.open("rb", buffering=0) as file:
        try:
            *identity, samples, highest_label, crc = _HEADER.unpack(file.read(_HEADER.size))
            if tuple(identity) != _identity(stat := shard.stat(), is_sound=samples > 0):
                return None
            file.seek(_HEADER.size + samples * SAMPLE.itemsize)
            rest = json.loads(file.readall())
            return ShardIndex(shard, path, stat.st_size, samples, highest_label, crc, **rest)
        except (struct.error, ValueError, OverflowError, TypeError):
            return None


def _build(shard: Path) -> bytes:
    stat, problem = shard.stat(), None
    try:
        records, names = scan_shard(shard)
    except UnusableShardError as error:
        (records, names), problem = Scan(np.empty(0, SAMPLE), []), str(error)
    labels = records["label"]
    crc = zlib.crc32(labels.tobytes() + ascii(names).encode())
    header = _HEADER.pack(*_identity(stat, not problem), len(records), labels.max(initial=-1), crc)
    mixing = {"distinct_labels": len(np.unique(labels)), "label_changes": int(np.count_nonzero(np.diff(labels)))}
    rest = {"names": names, **mixing, "problem": problem}
    return header + records.tobytes() + json.dumps(rest).encode()
