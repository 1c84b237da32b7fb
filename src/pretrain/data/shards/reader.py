"""Reads samples from shards with few opens and large reads, as a parallel file system needs."""

import math
import mmap
import os
import tarfile
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np

from pretrain.data.files.open_files import Descriptor, OpenFiles
from pretrain.data.files.tar import BLOCK, name_at
from pretrain.data.shards.index import ShardIndex
from pretrain.data.shards.scan import RECORD
from pretrain.errors import InputError

BLOCK_BYTES = 4 << 20
_SIZE_FIELD = slice(124, 136)  # of a tar header
_LONGEST_READ = 16 * BLOCK_BYTES  # files of any size may lie between the images
_REMEMBERED_BLOCKS = 4096  # 16 GB: what a page cache can be trusted to keep


class ShardReader:
    def __init__(self, indexes: Sequence[ShardIndex]) -> None:
        """The indexes lie in one file. It is read by offset, not mapped, so that it adds to no worker's memory."""
        self.indexes, self.files = indexes, OpenFiles([index.shard for index in indexes])
        self._index_file = Descriptor(os.open(indexes[0].path, os.O_RDONLY))
        self._starts = [0, *accumulate(index.samples for index in indexes)]
        self.samples = self._starts[-1]
        # A power of two, so that replacing a damaged image leaves the order of the samples as it is.
        fitting = BLOCK_BYTES * self.samples / sum(index.header.shard_bytes for index in indexes)
        self.samples_per_block = 2 ** max(0, round(math.log2(fitting)))
        # Forks share this memory, or each of a rank's workers would check every index and fetch every block.
        self._is_checked = mmap.mmap(-1, len(indexes))
        # For each block, how many had been fetched when it was last used; at the end, how many have been by now.
        self._used_at = np.frombuffer(mmap.mmap(-1, 8 * (self.samples // self.samples_per_block + 2)), np.int64)

    def __reduce__(self) -> Any:
        return type(self), (self.indexes,), {"files": self.files}  # which its source refers to

    def locate(self, sample: int) -> tuple[int, int]:
        """Its shard, and its row there."""
        shard = bisect_right(self._starts, sample := int(sample)) - 1
        return shard, sample - self._starts[shard]

    def records(self, shard: int) -> np.ndarray:
        return self.indexes[shard].records(self._index_file.number)

    def content(self, shard: int, row: int) -> bytes:
        (offset, size, _), file = self.record(shard, row), self._opened(shard)
        stretch = os.pread(file.number, BLOCK + size, offset - BLOCK)
        with suppress(tarfile.HeaderError):  # the member's header shows whether the index still holds
            if len(stretch) == BLOCK + size and tarfile.nti(stretch[_SIZE_FIELD]) == size:  # type: ignore[attr-defined]
                return stretch[BLOCK:]
        index = self.indexes[shard]
        raise index.discarded(f"{index.shard} was cut or changed since it was indexed. Copy it again if need be.")

    def member_name(self, shard: int, row: int) -> str:
        file = self._opened(shard)
        return name_at(file.number, self.record(shard, row)[0])

    def read_ahead(self, samples: np.ndarray) -> None:
        """Fetch each new block in one large read. The node's page cache then serves its samples."""
        used_at = self._used_at
        for block in np.unique(samples // self.samples_per_block).tolist():
            is_cold = not used_at[block] or used_at[-1] - used_at[block] > _REMEMBERED_BLOCKS
            used_at[-1] += is_cold
            used_at[block] = used_at[-1]
            if is_cold:
                self._read_through(block * self.samples_per_block)
        self.files.expect(self.locate(sample)[0] for sample in samples.tolist())

    def _read_through(self, sample: int) -> None:
        end = min(sample + self.samples_per_block, self.samples)
        while sample < end:
            shard, row = self.locate(sample)
            count = min(end, self._starts[shard + 1]) - sample
            first, file = self.record(shard, row)[0] - BLOCK, self._opened(shard)
            last, size, _ = self.record(shard, row + count - 1)
            os.pread(file.number, min(last + size - first, _LONGEST_READ), first)
            sample += count

    def record(self, shard: int, row: int) -> tuple[int, int, int]:
        """The image's offset, size and label."""
        index = self.indexes[shard]
        if not self._is_checked[shard]:
            self.records(shard)
            self._is_checked[shard] = True
        return RECORD.unpack(os.pread(self._index_file.number, RECORD.size, index.records_at + row * RECORD.size))

    def _opened(self, shard: int) -> Descriptor:
        try:
            return self.files[shard]
        except (FileNotFoundError, PermissionError) as error:
            fix = "Restore it, and run the same command again to continue."
            raise InputError(f"cannot open {error.filename}: {error.strerror}. {fix}") from None
