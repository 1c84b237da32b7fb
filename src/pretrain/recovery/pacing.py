"""Decides, from a run's speed and the time that is left, when its cooldown starts and at which step it ends."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pretrain.optim.cuts import Cut

_AIM, _TOO_EARLY = 0.95, 0.85
"""Shares of the steps that there is time for. Between the second and 1 a plan stands, so that noise changes none."""
_LEAST_GAIN = 0.01


class Forecast(NamedTuple):
    seconds_left: float
    """For steps: the last validation and save have been taken off."""
    seconds_needed: float
    """At least, for the steps that are left as the run stands."""
    cooldown_pace: float
    """The seconds of a step in a cooldown, which has the full image size."""


def next_cuts(step: int, total_steps: int, share: float, cuts: Sequence[Cut], forecast: Forecast) -> list[Cut] | None:
    """All cuts from now on, or None if they stay. Those ahead of `step` are being repeated after a restart."""
    last_step = min(total_steps, cuts[-1].last_step) if cuts else total_steps
    affordable = forecast.seconds_left / forecast.cooldown_pace
    new = Cut(step, min(total_steps, step + max(1, math.floor(_AIM * affordable))))
    if forecast.seconds_needed > forecast.seconds_left:
        is_cooling = bool(cuts) and cuts[0].step <= step
        is_due = new.last_step < last_step and (is_cooling or new.last_step - step <= max(1, share * new.last_step))
    elif cuts and cuts[-1].step < step:
        least_gain = max(2, _LEAST_GAIN * (last_step - cuts[0].step))
        is_due = last_step - step < _TOO_EARLY * affordable and new.last_step - last_step >= least_gain
    else:
        is_due = False
    return [*(cut for cut in cuts if cut.step < step), new] if is_due else None


class Pace:
    """The seconds of a step lately. Its memory is a tenth of the time that is left, so it is quickest at the end."""

    _FEWEST_STEPS = 3

    def __init__(self) -> None:
        self._seconds = self._steps = 0.0

    def add(self, seconds: float, seconds_left: float) -> None:
        kept = 1 - 1 / max(2 * self._FEWEST_STEPS, 0.1 * seconds_left / self.seconds) if self.seconds else 1.0
        self._seconds, self._steps = self._seconds * kept + max(seconds, 1e-6), self._steps * kept + 1

    @property
    def seconds(self) -> float | None:
        return self._seconds / self._steps if self._steps >= self._FEWEST_STEPS else None
