"""Reads samples from shards with few opens and large reads, as a parallel file system needs."""

import math
import mmap
import os
import resource
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from pretrain.data.shards.index import ShardIndex
from pretrain.data.tar import BLOCK, name_at, size_in
from pretrain.errors import InputError

BLOCK_BYTES = 4 << 20
_LONGEST_READ = 16 * BLOCK_BYTES  # files of any size may lie between the images
_REMEMBERED_BLOCKS = 4096  # 16 GB: what a page cache can be trusted to keep


class ShardReader:
    def __init__(self, indexes: Sequence[ShardIndex]) -> None:
        self.indexes = indexes
        self._starts = np.cumsum([0] + [index.samples for index in indexes])
        self.samples = int(self._starts[-1])
        # A power of two, so that replacing a damaged image leaves the order of the samples as it is.
        fitting = BLOCK_BYTES * self.samples / sum(index.shard_bytes for index in indexes)
        self.samples_per_block = 2 ** max(0, round(math.log2(fitting)))
        self._open: OrderedDict[int, tuple[BinaryIO, np.ndarray]] = OrderedDict()
        # For each block, how many had been fetched when it was last used; at the end, how many have been by now.
        # Forks share this memory, or each of a rank's workers would fetch every block.
        self._used_at = np.frombuffer(mmap.mmap(-1, 8 * (self.samples // self.samples_per_block + 2)), np.int64)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": OrderedDict()}

    def __del__(self) -> None:
        for file, _ in getattr(self, "_open", {}).values():
            file.close()

    def locate(self, sample: int) -> tuple[int, int]:
        """Its shard, and its row there."""
        shard = int(self._starts.searchsorted(sample, side="right")) - 1
        return shard, int(sample - self._starts[shard])

    def label(self, shard: int, row: int) -> int:
        return int(self._opened(shard)[1][row]["label"])

    def content(self, shard: int, row: int) -> bytes:
        file, records = self._opened(shard)
        offset, size, _ = records[row].item()
        stretch = os.pread(file.fileno(), BLOCK + size, offset - BLOCK)
        with suppress(ValueError):  # the member's header shows whether the index still holds
            if len(stretch) == BLOCK + size and size_in(stretch) == size:
                return stretch[BLOCK:]
        index = self.indexes[shard]
        raise index.discarded(f"{index.shard} was cut or changed since it was indexed. Copy it again if need be.")

    def member_name(self, shard: int, row: int) -> str:
        with self.indexes[shard].shard.open("rb") as file:  # its own, since forks share the position of an open file
            return name_at(file, int(self._opened(shard)[1][row]["offset"]))

    def read_ahead(self, samples: np.ndarray) -> None:
        """Fetch each new block in one large read. The node's page cache then serves its samples."""
        used_at = self._used_at
        for block in np.unique(samples // self.samples_per_block).tolist():
            is_cold = not used_at[block] or used_at[-1] - used_at[block] > _REMEMBERED_BLOCKS
            used_at[-1] += is_cold
            used_at[block] = used_at[-1]
            if is_cold:
                self._read_through(block * self.samples_per_block)

    def _read_through(self, sample: int) -> None:
        end = min(sample + self.samples_per_block, self.samples)
        while sample < end:
            shard, row = self.locate(sample)
            file, records = self._opened(shard)
            block = records[row : row + end - sample]
            first = int(block[0]["offset"]) - BLOCK
            length = int(block[-1]["offset"]) + int(block[-1]["size"]) - first
            os.pread(file.fileno(), min(length, _LONGEST_READ), first)
            sample += len(block)

    def _opened(self, shard: int) -> tuple[BinaryIO, np.ndarray]:
        """Shards stay open, since an open is a trip to the metadata server. pread lets forks share them."""
        if shard not in self._open:
            # Each takes two descriptors; half of the allowance is left for everything else.
            if len(self._open) >= min(4096, abs(resource.getrlimit(resource.RLIMIT_NOFILE)[0]) // 4 or 4096):
                self._open.popitem(last=False)[1][0].close()
            index = self.indexes[shard]
            try:
                records = index.records()
                self._open[shard] = index.shard.open("rb", buffering=0), records
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(
                    f"cannot open {error.filename}: {error.strerror}. The same command continues."
                ) from None
        self._open.move_to_end(shard)
        return self._open[shard]
