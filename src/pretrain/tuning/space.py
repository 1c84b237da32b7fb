"""The values that each knob may take on this hardware."""

from collections.abc import Collection, Iterator
from typing import Any

from pretrain.settings.tuning import (
    BINDING,
    BUCKET,
    COMPILE,
    MEMORY_FORMAT,
    MICRO_BATCH,
    PREFETCH,
    THREADS,
    WORKERS,
)
from pretrain.tuning.records import Facts, Values

Space = dict[str, list[Any]]
ORDERED = (WORKERS, THREADS, MICRO_BATCH, PREFETCH, BUCKET)
_MICRO_BATCH_SIZES = 5


def space_for(facts: Facts, knobs: Collection[str]) -> Space:
    """A knob that is not searched has only its given value."""
    cores, on_gpu = facts.cores, facts.on_gpu
    counts = {1, 2, cores // 4, cores // 2, 3 * cores // 4, cores - 1, cores} & set(range(1, cores + 1))
    modes = [False, True, "cuda_graphs", "autotune"] if on_gpu else [False, True]
    offered: dict[str, Collection[Any]] = {
        WORKERS: {0, *counts},
        THREADS: counts & {1, 2} if on_gpu else counts,
        MICRO_BATCH: [] if facts.has_batch_norm else _micro_batches(facts),  # its statistics would change
        COMPILE: modes if facts.can_compile else [],
        MEMORY_FORMAT: ["contiguous", "channels_last"],
        BINDING: ["none", *["rank"] * (facts.local_ranks > 1), *["split"] * (cores > 1)],
        PREFETCH: [2, 4],
        BUCKET: [10, 25, 50, 100] if facts.ranks > 1 else [],
    }
    space = {}
    for knob, values in offered.items():
        values = [*values, facts.automatic[knob]] if values and knob in knobs else []
        values = list(dict.fromkeys([*values, facts.given[knob]]))
        space[knob] = sorted(values) if knob in ORDERED else values
    return space


def is_sensible(values: Values, facts: Facts) -> bool:
    """With no change past the rank's cores, and none that could only matter to workers if there are none."""
    fits = all(values[knob] <= facts.cores or values[knob] == facts.given[knob] for knob in (WORKERS, THREADS))
    for_workers = values[PREFETCH] != facts.given[PREFETCH] or values[BINDING] == "split" != facts.given[BINDING]
    idle = for_workers and not values[WORKERS]
    return fits and not idle


def neighbours(values: Values, space: Space) -> Iterator[Values]:
    """One knob turned by one notch. For a choice without an order, any other is a notch away."""
    for knob, choices in space.items():
        at = choices.index(values[knob])
        near = [*choices[at + 1 : at + 2], *choices[max(at - 1, 0) : at]] if knob in ORDERED else choices
        yield from (values | {knob: value} for value in near if value != values[knob])


def graph_of(values: Values) -> tuple | None:
    """Trials with the same share their compiled code."""
    return tuple(values[knob] for knob in (COMPILE, MICRO_BATCH, MEMORY_FORMAT, BUCKET)) if values[COMPILE] else None


def _micro_batches(facts: Facts) -> list[int]:
    """Halvings of a rank's share, from one that may just not fit."""
    images = -(-facts.global_batch_size // facts.ranks)
    halvings = dict.fromkeys(-(-images // 2**times) for times in range(images.bit_length() + 1))
    return [size for size in halvings if size <= 2 * facts.automatic[MICRO_BATCH]][:_MICRO_BATCH_SIZES]
