"""Signals that ask a rank to stop. The handler only takes note; the ranks agree at the end of a step."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from pretrain.errors import EXIT_STOPPED
from pretrain.host.process import handle_stop_signals


def who_stops_with(number: int) -> str:
    """Ctrl-C comes from a person. The others are how schedulers take a node back."""
    return "user" if number == signal.SIGINT else "signal"


class StopSignals:
    def __init__(self) -> None:
        self.received: int | None = None
        self._has_work_to_save = False

    def install(self) -> None:
        handle_stop_signals(self._handle)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._has_work_to_save = True
        try:
            yield
        finally:
            self._has_work_to_save = self.received is not None  # a repeated signal must not cut the ending short

    def _handle(self, number: int, _: FrameType | None) -> None:
        if not self._has_work_to_save:
            os._exit(EXIT_STOPPED)
        self.received = self.received or number
