"""The values that each setting may take on this hardware, and which of them to try next.

A budget holds a few dozen, too few for a sampler that starts blind. So the automatic settings go first, then the
neighbours of the best so far, and Optuna's sampler learns from all of those where else to look.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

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
from pretrain.tuning.study import Facts, Trial, Values

Space = dict[str, list[Any]]
_ORDERED = (WORKERS, THREADS, MICRO_BATCH, PREFETCH, BUCKET)
_MICRO_BATCH_SIZES = 5
_LEAST_GAIN = 1.02  # a smaller one is not worth a change
_PATIENCE_TRIALS = 25
_MOST_DRAWS = 30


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
        space[knob] = sorted(values) if knob in _ORDERED else values
    return space


def is_sensible(values: Values, facts: Facts) -> bool:
    """With no change past the rank's cores, and none that could only matter to workers if there are none."""
    fits = all(values[knob] <= facts.cores or values[knob] == facts.given[knob] for knob in (WORKERS, THREADS))
    for_workers = values[PREFETCH] != facts.given[PREFETCH] or values[BINDING] == "split" != facts.given[BINDING]
    idle = for_workers and not values[WORKERS]
    return fits and not idle


def _neighbours(values: Values, space: Space) -> Iterator[Values]:
    """One knob turned by one notch. For a choice without an order, any other is a notch away."""
    for knob, choices in space.items():
        at = choices.index(values[knob])
        near = [*choices[at + 1 : at + 2], *choices[max(at - 1, 0) : at]] if knob in _ORDERED else choices
        yield from (values | {knob: value} for value in near if value != values[knob])


def graph_of(values: Values) -> tuple | None:
    """Trials with the same share their compiled code."""
    return tuple(values[knob] for knob in (COMPILE, MICRO_BATCH, MEMORY_FORMAT, BUCKET)) if values[COMPILE] else None


def _micro_batches(facts: Facts) -> list[int]:
    """Halvings of a rank's share, from one that may just not fit."""
    images = -(-facts.global_batch_size // facts.ranks)
    halvings = dict.fromkeys(-(-images // 2**times) for times in range(images.bit_length() + 1))
    return [size for size in halvings if size <= 2 * facts.automatic[MICRO_BATCH]][:_MICRO_BATCH_SIZES]


class Search:
    def __init__(self, facts: Facts, space: Space) -> None:
        self.facts, self.space = facts, space
        self.trials: list[Trial] = []
        self.best: Trial | None = None
        self._distributions: dict[str, BaseDistribution] = {
            knob: IntDistribution(0, len(choices) - 1)
            if knob in _ORDERED
            else CategoricalDistribution(range(len(choices)))
            for knob, choices in space.items()
        }
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=0)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def add(self, trial: Trial) -> None:
        """One from an earlier search may lie outside this space, and is passed over."""
        if not all(trial.values.get(knob) in choices for knob, choices in self.space.items()):
            return
        self.trials.append(trial)
        if trial.steps_per_second > (self.best.steps_per_second * _LEAST_GAIN if self.best else 0):
            self.best = trial
        self._study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.PRUNED if trial.problem else TrialState.COMPLETE,
                value=None if trial.problem else trial.steps_per_second,
                params={knob: choices.index(trial.values[knob]) for knob, choices in self.space.items()},
                distributions=self._distributions,
            )
        )

    def next_values(self, is_affordable: Callable[[Values], bool]) -> Values | None:
        """None when nothing is left that is worth the time."""
        if self.best and len(self.trials) - self.trials.index(self.best) > _PATIENCE_TRIALS:
            return None
        tried = [trial.values for trial in self.trials]
        new = (each for each in self._candidates() if each not in tried and is_sensible(each, self.facts))
        return next(filter(is_affordable, new), None)

    def _candidates(self) -> Iterator[Values]:
        given, automatic = self.facts.given, self.facts.automatic
        start = {
            knob: (automatic if automatic[knob] in choices else given)[knob] for knob, choices in self.space.items()
        }
        yield start
        if self.best:
            yield from _neighbours(self.best.values, self.space)
        else:  # nothing has run yet, most likely for want of memory
            yield from (
                start | {MICRO_BATCH: size} for size in self.space[MICRO_BATCH][::-1] if size < start[MICRO_BATCH]
            )
        for _ in range(_MOST_DRAWS):
            drawn = self._study.ask(self._distributions)
            self._study.tell(drawn, state=TrialState.FAIL)  # which the sampler ignores; `add` tells it the outcome
            yield {knob: self.space[knob][at] for knob, at in drawn.params.items()}
