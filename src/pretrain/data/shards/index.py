"""The cached offset index of one shard: a header, one record for each sample, the rest as JSON, and a seal."""

import json
import os
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pretrain.cache import cache_folders, name_for
from pretrain.data.limits import MOST_CLASSES, MOST_IMAGE_BYTES, MOST_LIST_BYTES
from pretrain.data.shards.scan import SAMPLE, Scan, UnusableShardError, scan_shard
from pretrain.data.source import are_class_names
from pretrain.data.tar import BLOCK
from pretrain.errors import InputError
from pretrain.runs.once import Product, obtain

INDEX_FORMAT = 1
_MAGIC = b"PTRAINIX"
_HEADER = struct.Struct("<8sIQqqQIQiII")
_SEAL_BYTES = 4
_END_BYTES = 64 << 10


class _Header(NamedTuple):
    magic: bytes
    format: int
    shard_bytes: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    ends_crc: int
    samples: int
    highest_label: int
    labels_crc: int
    records_crc: int


class ShardIndex(NamedTuple):
    shard: Path
    path: Path
    shard_bytes: int
    samples: int
    highest_label: int
    labels_crc: int
    records_crc: int
    names: list[str]
    distinct_labels: int
    label_changes: int
    """How many samples have another label than the one before them."""
    problem: str | None
    """Why the shard is of no use. It is kept, so that not every rank scans it to find out."""

    def records(self) -> np.ndarray:
        """Memory-mapped, so that all processes on a node share one copy. Only those that are used get checked."""
        with suppress(ValueError):
            records = np.asarray(np.memmap(self.path, SAMPLE, "r", offset=_HEADER.size, shape=(self.samples,)))
            if zlib.crc32(records.data) == self.records_crc and self._can_be(records):
                return records
        raise self.discarded(f"the index of {self.shard} is damaged or was replaced.")

    def discarded(self, cause: str) -> InputError:
        try:
            self.path.unlink(missing_ok=True)
        except OSError:
            return InputError(f"{cause} Remove {self.path}; the same command then continues.")
        return InputError(f"{cause} The same command indexes it anew, and continues.")

    def _can_be(self, records: np.ndarray) -> bool:
        offsets, sizes, labels = (records[field] for field in ("offset", "size", "label"))
        return bool(
            BLOCK <= offsets.min() <= offsets.max() <= self.shard_bytes
            and (offsets + sizes).max() <= self.shard_bytes
            and sizes.max() <= MOST_IMAGE_BYTES
            and 0 <= labels.min() <= labels.max() <= self.highest_label
            and (offsets[1:] > offsets[:-1]).all()
        )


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


def _read(shard: Path, path: Path) -> ShardIndex | None:
    with path.open("rb", buffering=0) as file, suppress(struct.error, ValueError, TypeError, RecursionError):
        header = _Header._make(_HEADER.unpack(start := file.read(_HEADER.size)))
        rest_at = _HEADER.size + header.samples * SAMPLE.itemsize
        rest_bytes = os.fstat(file.fileno()).st_size - rest_at - _SEAL_BYTES
        if header[:2] != (_MAGIC, INDEX_FORMAT) or not 0 < rest_bytes <= MOST_LIST_BYTES:
            return None
        file.seek(rest_at)
        rest = file.readall()
        if rest[rest_bytes:] == _seal(start, rest[:rest_bytes]) and _is_of(shard, header):
            index = ShardIndex(shard, path, header.shard_bytes, *header[-4:], **json.loads(rest[:rest_bytes]))
            return index if _is_consistent(index) else None
    return None


def _is_of(shard: Path, header: _Header) -> bool:
    """Anyone can set a file's mtime, but not its ctime. A copy has a new ctime too, and should keep its index."""
    stat = shard.stat()
    times = (header.mtime_ns, header.mtime_ns - header.mtime_ns % 10**9)  # squashfs and tar keep only whole seconds
    if stat.st_size != header.shard_bytes or stat.st_mtime_ns not in times:
        return False
    if stat.st_ctime_ns == header.ctime_ns:
        return True
    is_sound = header.samples > 0  # a verdict must not outlive a new copy
    return is_sound and stat.st_ino != header.inode and _ends_crc(shard) == header.ends_crc


def _is_consistent(index: ShardIndex) -> bool:
    return (
        are_class_names(index.names)
        and index.samples * BLOCK <= index.shard_bytes
        and index.highest_label < (len(index.names) or MOST_CLASSES)
        and all(type(count) is int for count in (index.distinct_labels, index.label_changes))
        and (index.problem is None if index.samples else isinstance(index.problem, str) and index.problem != "")
    )


def _build(shard: Path) -> bytes:
    stat, problem = shard.stat(), None
    try:
        records, names = scan_shard(shard)
    except UnusableShardError as error:
        (records, names), problem = Scan(np.empty(0, SAMPLE), []), str(error)
    labels = records["label"]
    header = _HEADER.pack(
        *(_MAGIC, INDEX_FORMAT, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino, _ends_crc(shard)),
        *(len(records), labels.max(initial=-1), zlib.crc32(labels.tobytes() + ascii(names).encode())),
        zlib.crc32(records.data),
    )
    mixing = {"distinct_labels": len(np.unique(labels)), "label_changes": int(np.count_nonzero(np.diff(labels)))}
    rest = json.dumps({"names": names, **mixing, "problem": problem}).encode()
    return b"".join([header, records.tobytes(), rest, _seal(header, rest)])


def _seal(header: bytes, rest: bytes) -> bytes:
    return zlib.crc32(header + rest).to_bytes(_SEAL_BYTES)


def _ends_crc(shard: Path) -> int:
    with shard.open("rb", buffering=0) as file:
        start = file.read(_END_BYTES)
        file.seek(-len(start), os.SEEK_END)
        return zlib.crc32(start + file.read(_END_BYTES))
