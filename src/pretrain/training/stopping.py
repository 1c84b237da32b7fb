"""Decides when an attempt ends early: on request, on a signal, or in time for the time limit."""

import signal
import time
from collections import deque
from collections.abc import Collection

import torch

from pretrain.host.accelerator import send
from pretrain.host.collectives import summed
from pretrain.host.process import STOP_SIGNALS
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.supervisor.signals import StopSignals, who_stops_with

_EXIT_SECONDS = 1.0
_SIGNALS = {signal.Signals(number).name: number for number in STOP_SIGNALS}
_STOPPED_BY = {
    "pretrain stop": "user",
    **{name: who_stops_with(number) for name, number in _SIGNALS.items()},
    "time_limit": "time_limit",
}


class Stopped(Exception):
    """Raised on all ranks at the same step."""

    def __init__(self, reason: str) -> None:
        self.reason, self.by = reason, _STOPPED_BY[reason]


class Stopper:
    def __init__(self, signals: StopSignals, heart: Heartbeat, deadline: float | None) -> None:
        self.signals, self.heart, self.deadline = signals, heart, deadline
        self.reason: str | None = None
        """The first that any rank gave. All ranks learn it at the same step."""
        self._asked_at = time.monotonic()
        self._paces: deque[float] = deque(maxlen=2)

    def requests(self, lag_steps: int, seconds_to_save: float) -> dict[str, bool]:
        """This rank's, by reason."""
        return {
            "pretrain stop": self.heart.is_asked_to_stop,
            **{name: self.signals.received == number for name, number in _SIGNALS.items()},
            "time_limit": self._is_late(lag_steps, seconds_to_save),
        }

    def note(self, requests: Collection[str]) -> None:
        self.reason = self.reason or next((name for name in _STOPPED_BY if name in requests), None)

    def vote(self, requests: dict[str, bool], device: torch.device) -> str | None:
        """Asks all ranks at once, and waits for the device."""
        votes = summed(send(list(requests.values()), torch.float32, device)).tolist()
        self.note(made := [name for name, vote in zip(requests, votes, strict=True) if vote])
        return self.reason if made else None

    def _is_late(self, lag_steps: int, seconds_to_save: float) -> bool:
        now = time.monotonic()
        self._paces.append(now - self._asked_at)
        self._asked_at = now
        # One long gap, such as that of start-up or compilation, says nothing about the next.
        pace = min(self._paces) if len(self._paces) > 1 else 0.0
        needed = (lag_steps + 1) * pace + 1.5 * seconds_to_save + _EXIT_SECONDS
        return self.deadline is not None and time.time() + needed >= self.deadline
