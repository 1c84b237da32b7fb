"""Ends an attempt early, with a checkpoint: on request, on a signal, or in time for the time limit."""

import signal
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import lightning.pytorch as pl
import torch

from pretrain.accelerator import send
from pretrain.lifetime import STOP_SIGNALS
from pretrain.recovery.signals import StopSignals, who_stops_with
from pretrain.training.checkpoints import Checkpoints
from pretrain.training.loop import StepCallback, is_last_step
from pretrain.training.peers import summed
from pretrain.training.pulse import Pulse, StepReport

_EXIT_SECONDS = 1.0
_STOPPED_BY = {
    "pretrain stop": "user",
    **{signal.Signals(number).name: who_stops_with(number) for number in STOP_SIGNALS},
    "time_limit": "time_limit",
}


class Stopped(Exception):
    """Raised on all ranks at the same step."""

    def __init__(self, reason: str) -> None:
        self.reason, self.by = reason, _STOPPED_BY[reason]


class Stopper(StepCallback):
    def __init__(self, pulse: Pulse, checkpoints: Checkpoints, signals: StopSignals, deadline: float | None) -> None:
        self.pulse, self.checkpoints, self.deadline = pulse, checkpoints, deadline
        self._reason: str | None = None
        self._asked_at = time.monotonic()
        self._paces: deque[float] = deque(maxlen=2)
        self._wishes: dict[str, Callable[[], bool]] = {
            "pretrain stop": lambda: checkpoints.heart.is_asked_to_stop,
            **{signal.Signals(each).name: partial(lambda n: signals.received == n, each) for each in STOP_SIGNALS},
            "time_limit": self._is_late,
        }
        pulse.wishes |= self._wishes
        pulse.listeners.append(self._note)

    def on_step_end(self, trainer: pl.Trainer) -> None:
        if self._reason and not is_last_step(trainer):
            self._stop(trainer, self._reason)

    def on_validation_batch_start(self, trainer: pl.Trainer, pl_module: Any, *_: Any) -> None:
        """A validation may outlast any grace period. The next attempt does it again."""
        if trainer.sanity_checking:
            return
        votes = summed(send([float(wish()) for wish in self._wishes.values()], torch.float32, pl_module.device))
        for reason, vote in zip(self._wishes, votes.tolist(), strict=True):
            if vote:
                self._stop(trainer, self._reason or reason)

    def _stop(self, trainer: pl.Trainer, reason: str) -> None:
        self.checkpoints.save(trainer, wait=True)
        raise Stopped(reason)

    def _is_late(self) -> bool:
        now = time.monotonic()
        self._paces.append(now - self._asked_at)
        self._asked_at = now
        # One long gap, such as that of start-up or compilation, says nothing about the next.
        pace = min(self._paces) if len(self._paces) > 1 else 0.0
        needed = (self.pulse.lag_steps + 1) * pace + 1.5 * self.checkpoints.seconds_to_stop + _EXIT_SECONDS
        return self.deadline is not None and time.time() + needed >= self.deadline

    def _note(self, report: StepReport) -> None:
        self._reason = self._reason or next((name for name in self._wishes if name in report.wishes), None)
