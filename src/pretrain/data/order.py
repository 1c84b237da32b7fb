"""Which samples form step n. The answer depends on the seed and the step, and takes no memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import int64

from pretrain.compiled import array, inlined, kernel, random_bits
from pretrain.draws import seed_for

LANE_WIDTH = 16
"""Samples that one lane gives to each step."""
WINDOW_BLOCKS = 16
"""Blocks that a lane mixes at a time."""
_ROUNDS = 8


@dataclass(frozen=True)
class SampleOrder:
    """Every epoch shuffles anew, and takes whole global batches from the shuffle.

    With `samples_per_block` above 1 it shuffles blocks of neighbours, cuts that sequence into
    lanes, and mixes each lane within a window. Neighbouring positions of a batch share a lane, so
    a rank reads few blocks at a time, whatever the number of ranks.
    """

    samples: int
    batch_size: int
    steps_per_epoch: int
    seed: int
    repeats: int = 1
    samples_per_block: int = 1

    def indices(self, step: int, positions: np.ndarray) -> np.ndarray:
        """The samples at these positions of that step's global batch."""
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        groups, rest = divmod(self.batch_size, 2 * self.repeats)
        distinct = 2 * groups + min(rest, 2)
        key = seed_for("order", self.seed, epoch)
        indices = self._slots(np.asarray(positions, np.int64))
        _fill_slots(indices, step_in_epoch, distinct, self.samples, self.samples_per_block, key)
        return indices

    def _slots(self, positions: np.ndarray) -> np.ndarray:
        """Repeats run a b a b a b: partners differ, and a worker decodes once for all repeats."""
        return positions // (2 * self.repeats) * 2 + positions % 2


def shuffled(length: int, seed: int, first: int | None = None) -> np.ndarray:
    """A permutation, or its beginning, that no new release of NumPy changes."""
    indices = np.arange(min(length, first or length), dtype=np.int64)
    _fill_slots(indices, 0, length, length, 1, seed_for("shuffled", seed))
    return indices


def partner_of(position: int, batch_size: int) -> int:
    """Neighbours are mixed. The last image of an odd batch borrows the one before it."""
    partner = position ^ 1
    return partner if partner < batch_size else max(position - 1, 0)


@inlined
def _subkey(key: int, purpose: int) -> Any:
    return np.int64(random_bits(key, purpose) >> np.uint64(2))


@inlined
def _shuffled(index: int, length: int, key: int) -> int:
    """One element of a random permutation: a Feistel network, repeated until it lands in range."""
    bits = 2
    while 1 << (2 * bits) < length:
        bits += 1
    mask = (1 << bits) - 1
    while True:
        left, right = index >> bits, index & mask
        for turn in range(_ROUNDS):
            left, right = right, left ^ (_subkey(key, right * _ROUNDS + turn) & mask)
        index = left << bits | right
        if index < length:
            return index


@kernel(array(int64, 1, writable=True), *[int64] * 5)
def _fill_slots(slots: np.ndarray, step: int, distinct: int, samples: int, block: int, key: int) -> None:
    """Replace each slot, one of the `distinct` images of a step, by its sample."""
    for i in range(len(slots)):
        if block == 1:
            slots[i] = _shuffled(step * distinct + slots[i], samples, key)
            continue
        first = slots[i] // LANE_WIDTH * LANE_WIDTH
        width = min(LANE_WIDTH, distinct - first)
        lane_start = first * samples // distinct
        lane_length = (first + width) * samples // distinct - lane_start
        lane_key = _subkey(key, 2 + first)
        # Each lane starts somewhere else, so that they do not all fetch a new window at the same step.
        along = (step * width + slots[i] - first + lane_key) % lane_length
        windows = max(1, lane_length // (WINDOW_BLOCKS * block))
        size = -(-lane_length // windows)
        start = along // size * size
        mixed = _shuffled(along - start, min(size, lane_length - start), _subkey(lane_key, start))
        place = (lane_start + start + mixed + _subkey(key, 0)) % samples
        whole_blocks = samples // block
        if place < whole_blocks * block:
            place = _shuffled(place // block, whole_blocks, _subkey(key, 1)) * block + place % block
        slots[i] = place
