"""Measures a run that has a window, and cuts it so that it ends annealed, validated and saved in time."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pretrain.errors import counted
from pretrain.host.collectives import decided_by_first
from pretrain.optim.cuts import Cut
from pretrain.recovery.pacing import Forecast, Pace, next_cuts
from pretrain.recovery.window import Window
from pretrain.settings.durations import moment_text
from pretrain.training.checkpoints.checkpointer import Checkpointer
from pretrain.training.logging.attempt_log import AttemptLog

_UNMEASURED_STEPS = 2
"""The first ones compile, and start the loader."""
_EXIT_SECONDS = 2.0
_MARGIN_SHARE, _MOST_MARGIN_SECONDS = 0.02, 120.0


class Deadline:
    """Only the first rank's clock counts. It asks for a decision in a step's report, so no other step waits."""

    def __init__(self, log: AttemptLog, window: Window, checkpointer: Checkpointer) -> None:
        self.log, self.window, self.checkpointer, self.steps = log, window, checkpointer, log.run.steps
        self.is_requested = False
        """All ranks learn it at the same step."""
        self._pace, self._since = Pace(), time.time()
        self._measured_after = log.attempt.first_step + _UNMEASURED_STEPS
        self._last_validation_seconds: float | None = None
        self._pace_when_validated: float | None = None

    def wants_decision(self, step: int) -> bool:
        """Call it after each step."""
        before, self._since = self._since, time.time()
        if self.steps.starts_stage(step):
            self._pace, self._measured_after, self._pace_when_validated = Pace(), step + _UNMEASURED_STEPS, None
        if step > self._measured_after:
            self._pace.add(self._since - before, self.window.closes - self._since)
        return self.log.run.job.rank.index == 0 and self._next_cuts(step) is not None

    @contextmanager
    def validating(self) -> Iterator[None]:
        began = time.time()
        yield
        self._last_validation_seconds, self._pace_when_validated = time.time() - began, self._pace.seconds
        self._since += self._last_validation_seconds

    def decide(self, step: int, save: Callable[[], None]) -> str | None:
        """Call it on all ranks. A decision is on disk before a step follows it. Returns what to tell the user."""
        self.is_requested, earlier = False, list(self.steps.cuts)
        if not (cuts := decided_by_first(lambda: self._next_cuts(step))):
            return None
        if len(cuts) == 1:
            began = time.time()
            save()
            self._since += time.time() - began
        self.steps.cuts[:] = cuts
        decided_by_first(lambda: self.log.cut(step))
        return self._announcement(cuts, earlier)

    def _next_cuts(self, step: int) -> list[Cut] | None:
        if (pace := self._pace.seconds) is None:
            return None
        steps, window = self.steps, self.window
        # Larger images may cost more by their pixels, and a cooldown allows for that. But where the loader is the limit
        # they cost no more, so only the present pace can show that the run does not fit.
        full_pace = pace * math.prod(steps.stages[-1].size) / math.prod(steps.stage_at(step).size)
        validation = self._validation_seconds(pace)
        validating = validation / steps.validate_every if steps.validate_every else 0.0
        margin = _EXIT_SECONDS + min(_MARGIN_SHARE * (window.closes - window.opened), _MOST_MARGIN_SECONDS)
        # Twice, since nothing can make up for a slowdown in these.
        ending = 2 * (validation + self.checkpointer.seconds_to_stop) + margin
        needed = (steps.last - step) * (pace + validating)
        forecast = Forecast(window.closes - time.time() - ending, needed, full_pace + validating)
        return next_cuts(step, steps.total, self.log.run.settings.model.cooldown_share, steps.cuts, forecast)

    def _validation_seconds(self, pace: float) -> float:
        if self._last_validation_seconds is not None:
            return self._last_validation_seconds * max(1.0, pace / (self._pace_when_validated or pace))
        # Until one is timed, an image takes half as long as in training. A mere guess must not take the whole window.
        run = self.log.run
        images = run.val.samples * (2 if run.settings.model.ema_decay else 1) if run.val else 0
        images += run.probe.train.samples + run.probe.val.samples if run.probe else 0
        guess = images / run.settings.data.global_batch_size * pace / 2
        return min(guess, (self.window.closes - self.window.opened) / 8)

    def _announcement(self, cuts: list[Cut], earlier: list[Cut]) -> str:
        (step, last_step), total = cuts[-1], self.steps.total
        if len(cuts) > 1:
            change = "shorter" if last_step < earlier[-1].last_step else "longer"
            return f"step {step:,}: cooldown: made {change}, to end at step {last_step:,}"
        line = f"step {step:,}: cooldown: to finish by {moment_text(self.window.closes)}, "
        line += f"the run ends at step {last_step:,} of {total:,}"
        if step < self.steps.learning_rate.warmup_steps:
            line += "\nwarning: the window is too short for the warm-up, so the run never reaches model.lr"
        elif last_step - step < self.log.run.settings.model.cooldown_share * last_step / 4:
            line += f"\nwarning: the window leaves only {counted(last_step - step, 'step')} for the cooldown"
        return line
