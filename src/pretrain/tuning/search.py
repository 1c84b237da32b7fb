"""Chooses each next trial.

A budget holds a few dozen, too few for a sampler that starts blind. So the automatic settings go first, then the
neighbours of the best so far, and Optuna's sampler learns from all of those where else to look.
"""

from collections.abc import Callable, Iterator

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from pretrain.settings.tuning import MICRO_BATCH
from pretrain.tuning.records import Facts, Trial, Values
from pretrain.tuning.space import ORDERED, Space, is_sensible, neighbours

_LEAST_GAIN = 1.02  # a smaller one is not worth a change
_PATIENCE_TRIALS = 25
_MOST_DRAWS = 30


class Search:
    def __init__(self, facts: Facts, space: Space) -> None:
        self.facts, self.space = facts, space
        self.trials: list[Trial] = []
        self.best: Trial | None = None
        self._distributions: dict[str, BaseDistribution] = {
            knob: IntDistribution(0, len(choices) - 1)
            if knob in ORDERED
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
            yield from neighbours(self.best.values, self.space)
        else:  # nothing has run yet, most likely for want of memory
            yield from (
                start | {MICRO_BATCH: size} for size in self.space[MICRO_BATCH][::-1] if size < start[MICRO_BATCH]
            )
        for _ in range(_MOST_DRAWS):
            drawn = self._study.ask(self._distributions)
            self._study.tell(drawn, state=TrialState.FAIL)  # which the sampler ignores; `add` tells it the outcome
            yield {knob: self.space[knob][at] for knob, at in drawn.params.items()}
