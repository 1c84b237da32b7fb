"""Which samples form step n, from the seed and the step alone, and how ranks and micro-batches share them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import int64

from pretrain.draws import seed_for
from pretrain.errors import counted
from pretrain.host.jit import array, inlined, kernel, late_kernel, random_bits

LANE_WIDTH = 16
"""Samples that one lane gives to each step."""
WINDOW_BLOCKS = 16
"""Blocks that a lane mixes at a time."""
_ROUNDS = 8


def even_part(whole: range, parts: int, index: int) -> range:
    """Parts differ by at most one in length, the longer ones first."""
    length, longer = divmod(len(whole), parts)
    start = index * length + min(index, longer)
    return whole[start : start + length + (index < longer)]


@dataclass(frozen=True)
class Shares:
    """How a global batch is cut among ranks and micro-batches."""

    batch_size: int
    ranks: int
    most_at_once: int

    @property
    def accumulation(self) -> int:
        """Micro-batches in a step: the same on every rank."""
        return -(-len(self.of_rank(0)) // self.most_at_once)

    @property
    def largest_micro_batch(self) -> int:
        return len(self.positions(0, 0))

    def of_rank(self, rank: int) -> range:
        return even_part(range(self.batch_size), self.ranks, rank)

    def positions(self, rank: int, micro_batch: int) -> range:
        """Empty where a rank has fewer images than micro-batches."""
        return even_part(self.of_rank(rank), self.accumulation, micro_batch)

    @property
    def loss_weight(self) -> float:
        """Makes summed losses the mean over the global batch, once ranks and micro-batches are averaged."""
        return self.ranks * self.accumulation / self.batch_size

    def __str__(self) -> str:
        def span(low: int, high: int) -> str:
            return f"{high:,}" if low == high else f"{low:,} or {high:,}"

        sizes = span(len(self.positions(self.ranks - 1, self.accumulation - 1)), self.largest_micro_batch)
        micro_batches = f"{self.accumulation} micro-batch{'es' * (self.accumulation > 1)}"
        return f"{self.batch_size:,} = {counted(self.ranks, 'rank')} x {micro_batches} x {sizes} images"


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
        indices, key = self.slots(positions), seed_for("order", self.seed, epoch)
        _fill_slots(indices, step_in_epoch, self.distinct, self.samples, self.samples_per_block, key)
        return indices

    @property
    def distinct(self) -> int:
        """How many samples a step draws."""
        groups, rest = divmod(self.batch_size, 2 * self.repeats)
        return 2 * groups + min(rest, 2)

    def slots(self, positions: np.ndarray) -> np.ndarray:
        """Which of those each position shows. Repeats run a b a b a b: partners differ, and one decode serves all."""
        positions = np.asarray(positions, np.int64)
        return positions // (2 * self.repeats) * 2 + positions % 2


def shuffled(length: int, seed: int, first: int | None = None) -> np.ndarray:
    """A permutation, or its beginning, that no new release of NumPy changes."""
    indices = np.arange(min(length, first or length), dtype=np.int64)
    _fill_slots(indices, 0, length, length, 1, seed_for("shuffled", seed))
    return indices


def shuffled_elements(places: np.ndarray, lengths: np.ndarray, numbers: np.ndarray, key: int) -> np.ndarray:
    """One element each of many permutations, which their numbers tell apart."""
    elements = places.copy()
    _fill_elements(elements, lengths, numbers, key)
    return elements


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


@late_kernel(array(int64, 1, writable=True), array(int64, 1), array(int64, 1), int64)
def _fill_elements(places: np.ndarray, lengths: np.ndarray, numbers: np.ndarray, key: int) -> None:
    for i in range(len(places)):
        places[i] = _shuffled(places[i], lengths[i], _subkey(key, numbers[i]))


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
