"""WebDataset shards, read by offset."""

import math
import os
import random
import resource
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.decode import decode
from pretrain.data.shard_index import ShardIndex, build_index, cached_index
from pretrain.data.source import Source, checksum, numbered_classes
from pretrain.data.tar_scan import key_at
from pretrain.errors import InputError, some_of

BLOCK_BYTES = 4 << 20
_REMEMBERED_BLOCKS = 4096  # 16 GB: what a page cache can be trusted to keep
_CHEAP_TO_COUNT = 2_000_000
_REPORT_SECONDS = 10


class ShardSource(Source):
    numbered = True

    def __init__(self, shards: Sequence[str | Path]) -> None:
        if twice := [name for name, count in Counter(map(os.path.abspath, shards)).items() if count > 1]:
            raise InputError(f"these shards are named twice: {some_of(twice)}. Correct the pattern.")
        indexes = _indexes([Path(shard) for shard in shards])
        self._indexes = [index for index in indexes if index.samples]
        if not self._indexes:
            raise InputError(f"there are no samples in {some_of(map(str, shards))}.")
        if empty := [index.shard.name for index in indexes if not index.samples]:
            self.notes = [f"shards without samples: {some_of(empty)}"]
        self._starts = np.cumsum([0] + [index.samples for index in self._indexes])
        self.classes = numbered_classes(max(index.highest_label for index in self._indexes) + 1)
        # A power of two, so that replacing a damaged image leaves the order of the samples as it is.
        fitting = BLOCK_BYTES * len(self) / sum(index.shard_bytes for index in self._indexes)
        self.samples_per_block = 2 ** max(0, round(math.log2(fitting)))
        self._open: OrderedDict[int, tuple[BinaryIO, np.ndarray]] = OrderedDict()
        self._warm_blocks: OrderedDict[int, None] = OrderedDict()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": OrderedDict()}

    def __del__(self) -> None:
        for file, _ in getattr(self, "_open", {}).values():
            file.close()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def label(self, index: int) -> int:
        shard, row = self._locate(index)
        return int(self._opened(shard)[1][row]["label"])

    def picture(self, index: int) -> Picture:
        shard, row = self._locate(index)
        file, records = self._opened(shard)
        offset, size, _ = records[row].item()
        content = os.pread(file.fileno(), size, offset)
        with suppress(InputError):  # the name costs a read
            return Picture.of(decode(content, ""))
        return Picture.of(decode(content, self.name_of(index)))

    def read_ahead(self, indices: np.ndarray) -> None:
        """Fetch each new block in one large read. The node's page cache then serves its samples."""
        for block in np.unique(indices // self.samples_per_block).tolist():
            if block not in self._warm_blocks:
                self._read_through(block * self.samples_per_block)
            self._warm_blocks[block] = None
            self._warm_blocks.move_to_end(block)
        while len(self._warm_blocks) > _REMEMBERED_BLOCKS:
            self._warm_blocks.popitem(last=False)

    def kind(self) -> str:
        return f"{len(self._indexes):,} tar shards"

    def name_of(self, index: int) -> str:
        shard, row = self._locate(index)
        path = self._indexes[shard].shard
        return f"{key_at(path, int(self._opened(shard)[1][row]['offset']))} in {path}"

    def used_labels(self) -> set[int] | None:
        if len(self) > _CHEAP_TO_COUNT:
            return None
        return {label for index in self._indexes for label in np.unique(index.records()["label"]).tolist()}

    def fingerprint(self) -> str:
        return checksum([(index.samples, index.crc) for index in self._indexes], self.samples_per_block)

    def _locate(self, index: int) -> tuple[int, int]:
        shard = int(self._starts.searchsorted(index, side="right")) - 1
        return shard, int(index - self._starts[shard])

    def _read_through(self, index: int) -> None:
        end = min(index + self.samples_per_block, len(self))
        while index < end:
            shard, row = self._locate(index)
            file, records = self._opened(shard)
            block = records[row : row + end - index]
            first = int(block[0]["offset"])
            os.pread(file.fileno(), int(block[-1]["offset"]) + int(block[-1]["size"]) - first, first)
            index += len(block)

    def _opened(self, shard: int) -> tuple[BinaryIO, np.ndarray]:
        """Shards stay open, since an open is a trip to the metadata server. pread lets forks share them."""
        if shard not in self._open:
            # Each takes two descriptors; half of the allowance is left for everything else.
            if len(self._open) >= min(4096, abs(resource.getrlimit(resource.RLIMIT_NOFILE)[0]) // 4 or 4096):
                self._open.popitem(last=False)[1][0].close()
            index = self._indexes[shard]
            self._open[shard] = index.shard.open("rb", buffering=0), index.records()
        self._open.move_to_end(shard)
        return self._open[shard]


def _indexes(shards: list[Path]) -> list[ShardIndex]:
    found = {}
    reported = time.monotonic()
    # Ranks that start together each take the shards in their own order, and so share the work.
    for shard in random.SystemRandom().sample(shards, len(shards)):
        found[shard] = cached_index(shard) or build_index(shard)
        if time.monotonic() - reported > _REPORT_SECONDS:
            reported = time.monotonic()
            print(f"indexing shards, once: {len(found):,} of {len(shards):,}", flush=True)
    return [found[shard] for shard in shards]
