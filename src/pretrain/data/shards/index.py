"""The cached offset indexes of shards.

That of one shard has a header, a record for each sample, the rest as JSON, and a seal. That of a set joins them, so
that a rank opens one file instead of thousands: each shard's summary after its length, then the records of all.
"""

import io
import json
import os
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pretrain.data.files.outputs import remove_partials_of
from pretrain.data.files.tar import BLOCK
from pretrain.data.labels.sets import LabelSets
from pretrain.data.limits import MOST_CLASSES, MOST_IMAGE_BYTES, MOST_LIST_BYTES
from pretrain.data.shards.fields import Fields, UnusableShardError
from pretrain.data.shards.scan import SAMPLE, USUAL, Scan, scan_shard
from pretrain.data.source import are_class_names
from pretrain.errors import InputError
from pretrain.host.paths import cache_folders, name_for
from pretrain.runs.once import Product, obtain

INDEX_FORMAT = 1
_FORMAT_WITH_SETS = 2
"""In the header only, where samples have lists of labels. Release 0.1.0 then passes it over, and refuses the shard."""
INDEX_FOLDER = ".pretrain-index"
_MAGIC = b"PTRAINIX"
_HEADER = struct.Struct("<8sIQqqQIQiII")
_SEAL_BYTES = 4
_END_BYTES = 64 << 10
_IN_JSON = ("names", "distinct_labels", "label_changes", "problem", "left_out", "image_field", "label_field")
_LENGTH_BYTES = 4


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
    header: _Header
    names: list[str]
    distinct_labels: int
    label_changes: int
    """How many samples have another label than the one before them."""
    problem: str | None
    """Why the shard is of no use. It is kept, so that not every rank scans it to find out."""
    left_out: int
    image_field: str
    label_field: str
    sets: LabelSets | None = None
    """The lists that the records' labels stand for, if samples have several labels."""
    records_at: int = _HEADER.size

    @property
    def samples(self) -> int:
        return self.header.samples

    def summary(self) -> bytes:
        """All but the records, as `index_from` reads it."""
        header = _HEADER.pack(*self.header)
        sets = self.sets and [self.sets.sizes.tolist(), self.sets.labels.tolist()]
        rest = json.dumps({name: getattr(self, name) for name in _IN_JSON} | {"sets": sets}).encode()
        return header + rest + _seal(header, rest)

    def records(self, descriptor: int) -> np.ndarray:
        """Read from the file at `path`, and checked."""
        content = os.pread(descriptor, length := self.samples * SAMPLE.itemsize, self.records_at)
        is_whole = len(content) == length and zlib.crc32(content) == self.header.records_crc
        if is_whole and (not length or self._can_be(np.frombuffer(content, SAMPLE))):
            return np.frombuffer(content, SAMPLE)
        raise self.discarded(f"the index of {self.shard} is damaged or was replaced.")

    def discarded(self, cause: str) -> InputError:
        try:
            self.path.unlink(missing_ok=True)
        except OSError:
            return InputError(f"{cause} Remove {self.path}, and run the same command again.")
        return InputError(f"{cause} Run the same command again: it rebuilds the index, and continues.")

    def _can_be(self, records: np.ndarray) -> bool:
        offsets, sizes, labels = (records[field] for field in ("offset", "size", "label"))
        return bool(
            BLOCK <= offsets.min() <= offsets.max() <= self.header.shard_bytes
            and (offsets + sizes).max() <= self.header.shard_bytes
            and sizes.max() <= MOST_IMAGE_BYTES
            and 0 <= labels.min() <= labels.max() <= self.header.highest_label
            and (offsets[1:] > offsets[:-1]).all()
        )


def index_folders(folder: Path) -> list[Path]:
    """For the shards in that folder, best first."""
    return [folder / INDEX_FOLDER, *(each / "index" / name_for(folder.resolve()) for each in cache_folders())]


def index_ending(fields: Fields) -> str:
    """With the format, so that two releases can share a data set."""
    return f".v{INDEX_FORMAT}" + f"-{name_for(ascii(tuple(fields)))}" * any(fields)


def indexes_of(shards: Sequence[Path], workers: int | None = None, fields: Fields = USUAL) -> list[ShardIndex]:
    """Each shard that lacks one is scanned by one of the processes that ask."""
    folders = {folder: index_folders(folder) for folder in {shard.parent for shard in shards}}
    products = []
    for shard in shards:
        places = [folder / (shard.name + index_ending(fields)) for folder in folders[shard.parent]]
        products.append(Product(places, partial(_read, shard), partial(_build, shard, fields)))
    return obtain(products, "indexing shards", workers)


def index_from(shard: Path, path: Path, summary: bytes) -> ShardIndex | None:
    """None if it is damaged, or of other content. Its header then describes this copy of the shard."""
    start, rest, seal = summary[: _HEADER.size], summary[_HEADER.size : -_SEAL_BYTES], summary[-_SEAL_BYTES:]
    with suppress(struct.error, ValueError, TypeError, KeyError, RecursionError, OverflowError):
        header, stat = _Header._make(_HEADER.unpack(start)), shard.stat()
        is_known = header.magic == _MAGIC and header.format in (INDEX_FORMAT, _FORMAT_WITH_SETS)
        if is_known and seal == _seal(start, rest) and _is_of(shard, stat, header):
            header = header._replace(ctime_ns=stat.st_ctime_ns, inode=stat.st_ino)
            values = json.loads(rest)
            if header.samples and "left_out" not in values:  # what release 0.1.0 read still holds, not what it refused
                values |= {"left_out": 0, "image_field": "", "label_field": ""}
            if header.samples or values["left_out"]:
                values.setdefault("sets", None)
            sets = values["sets"] and LabelSets.of_sizes(*(np.array(each, np.int32) for each in values["sets"]))
            index = ShardIndex(shard, path, header, *itemgetter(*_IN_JSON)(values))._replace(sets=sets)
            return index if _is_consistent(index) else None
    return None


def _read(shard: Path, path: Path) -> ShardIndex | None:
    with path.open("rb", buffering=0) as file, suppress(struct.error):
        header = _Header._make(_HEADER.unpack(start := file.read(_HEADER.size)))
        rest_at = _HEADER.size + header.samples * SAMPLE.itemsize
        if 0 < os.fstat(file.fileno()).st_size - rest_at - _SEAL_BYTES <= MOST_LIST_BYTES:
            file.seek(rest_at)
            return index_from(shard, path, start + file.readall())
    return None


def _is_of(shard: Path, stat: os.stat_result, header: _Header) -> bool:
    """Anyone can set a file's mtime, but not its ctime. A copy has a new ctime too, and should keep its index."""
    times = (header.mtime_ns, header.mtime_ns - header.mtime_ns % 10**9)  # squashfs and tar keep only whole seconds
    if stat.st_size != header.shard_bytes or stat.st_mtime_ns not in times:
        return False
    if stat.st_ctime_ns == header.ctime_ns:
        return True
    is_sound = header.samples > 0  # a verdict must not outlive a new copy
    return is_sound and stat.st_ino != header.inode and _ends_crc(shard) == header.ends_crc


def _is_consistent(index: ShardIndex) -> bool:
    is_sound, sets, classes = index.samples or index.left_out, index.sets, len(index.names) or MOST_CLASSES
    return (
        are_class_names(index.names)
        and (index.header.format == INDEX_FORMAT if sets is None else sets.is_sound(classes))
        and index.samples * BLOCK <= index.header.shard_bytes
        and index.header.highest_label < (classes if sets is None else len(sets))
        and all(type(count) is int for count in (index.distinct_labels, index.label_changes, index.left_out))
        and type(index.image_field) is type(index.label_field) is str
        and (index.problem is None if is_sound else isinstance(index.problem, str) and index.problem != "")
    )


def _build(shard: Path, fields: Fields) -> bytes:
    stat, problem = shard.stat(), None
    try:
        records, names, left_out, taken, keys_crc, sets = scan_shard(shard, fields)
    except UnusableShardError as error:
        (records, names, left_out, taken, keys_crc, sets), problem = Scan(np.empty(0, SAMPLE), []), str(error)
    labels, version = records["label"], INDEX_FORMAT if sets is None else _FORMAT_WITH_SETS
    meaning = ascii(names) + ("" if sets is None else sets.fingerprint())
    header = _Header(
        *(_MAGIC, version, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino, _ends_crc(shard)),
        *(len(records), labels.max(initial=-1), zlib.crc32(labels.tobytes() + meaning.encode(), keys_crc)),
        zlib.crc32(records.data),
    )
    mixing = len(np.unique(labels)), int(np.count_nonzero(np.diff(labels)))
    summary = ShardIndex(shard, Path(), header, names, *mixing, problem, left_out, *taken, sets).summary()
    return b"".join([summary[: _HEADER.size], records.tobytes(), summary[_HEADER.size :]])


def _seal(header: bytes, rest: bytes) -> bytes:
    return zlib.crc32(header + rest).to_bytes(_SEAL_BYTES)


def _ends_crc(shard: Path) -> int:
    with shard.open("rb", buffering=0) as file:
        start = file.read(_END_BYTES)
        file.seek(-len(start), os.SEEK_END)
        return zlib.crc32(start + file.read(_END_BYTES))


def set_index(shards: Sequence[Path], fields: Fields = USUAL) -> list[ShardIndex]:
    """Unless a shard has a problem, they all have the same `path`."""
    if len(shards) == 1:
        return indexes_of(shards, fields=fields)
    folders = {folder: folder.resolve() for folder in {shard.parent for shard in shards}}
    name = f"set-{name_for(*(f'{folders[shard.parent]}/{shard.name}' for shard in shards))}{index_ending(fields)}"
    indexes: list[ShardIndex] = []
    places = [folder / name for folder in index_folders(shards[0].parent)]
    product = Product(places, partial(_read_set, shards), partial(_join, indexes, places))
    if found := product.find():
        return found
    indexes += indexes_of(shards, fields=fields)
    return indexes if any(index.problem for index in indexes) else obtain([product], "joining the shards' indexes")[0]


def _read_set(shards: Sequence[Path], path: Path) -> list[ShardIndex] | None:
    indexes = []
    with path.open("rb", buffering=1 << 20) as file:
        for shard in shards:
            length = min(int.from_bytes(file.read(_LENGTH_BYTES)), 2 * MOST_LIST_BYTES)
            if not (index := index_from(shard, path, file.read(length))) or index.problem:
                return None
            indexes.append(index)
        at, size = file.tell(), os.fstat(file.fileno()).st_size
    for number, index in enumerate(indexes):
        indexes[number], at = index._replace(records_at=at), at + index.samples * SAMPLE.itemsize
    return indexes if at == size else None


def _join(indexes: Sequence[ShardIndex], places: Sequence[Path]) -> bytes:
    for place in places:
        remove_partials_of(place)
    content = io.BytesIO()  # unlike bytes.join, it never holds them twice
    for index in indexes:
        content.write(len(summary := index.summary()).to_bytes(_LENGTH_BYTES) + summary)
    for index in indexes:
        with index.path.open("rb", buffering=0) as file:
            content.write(index.records(file.fileno()).data)
    return content.getvalue()
