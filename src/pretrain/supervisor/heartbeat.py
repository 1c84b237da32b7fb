"""A few numbers that a rank shares with its supervisor, which judges from outside whether it hangs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.sharedctypes import RawArray
from typing import Any

_BEATS, _EXCUSES, _IN_ATTEMPT, _TRAINING, _STOP, _WAITING, _FIRST_LAGGARD, _LAST_LAGGARD = range(8)
_EXCUSED_SECONDS = 3600.0
_LEAST_SECONDS_TO_CONNECT = 120.0  # NCCL takes a minute on many nodes, whatever a step takes
_LONGEST_TICK_SECONDS = 2.0
_TEXT_BYTES = 1000


class Heartbeat:
    def __init__(self) -> None:
        self._shared = RawArray("q", 8)
        self._awaited: Any = RawArray("c", _TEXT_BYTES + 1)

    def beat(self) -> None:
        """All ranks beat at the same places, so their counts tell which one is behind."""
        self._shared[_BEATS] += 1

    def excuse(self, more: int) -> None:
        self._shared[_EXCUSES] += more

    @contextmanager
    def excused(self) -> Iterator[None]:
        """For work that is long and has no steps."""
        self.excuse(1)
        try:
            yield
        finally:
            self.excuse(-1)

    def wait_for(self, what: str | None) -> None:
        """While the ranks connect. Each new wait counts as progress, and None ends them."""
        self.name_laggards(what or "", ())
        self._shared[_WAITING] = what is not None
        self.beat()

    def name_laggards(self, what: str, ranks: Sequence[int]) -> None:
        self._awaited.value = what.encode()[:_TEXT_BYTES]
        self._shared[_FIRST_LAGGARD], self._shared[_LAST_LAGGARD] = min(ranks, default=-1), max(ranks, default=-1)

    @property
    def awaited(self) -> str | None:
        return self._awaited.value.decode(errors="replace") if self._shared[_WAITING] else None

    @property
    def laggards(self) -> tuple[int, ...]:
        """The first and the last, which tell whether they are on one node."""
        return tuple(sorted({self._shared[_FIRST_LAGGARD], self._shared[_LAST_LAGGARD]} - {-1}))

    def enter_attempt(self) -> None:
        self._shared[_IN_ATTEMPT] = 1

    def set_training(self, is_training: bool) -> None:
        """Setting a Trainer up, once the ranks are connected, and taking it down, is excused."""
        self._shared[_TRAINING] = is_training

    def pass_on_stop(self) -> None:
        """From the supervisor to the rank: a user has asked."""
        self._shared[_STOP] = 1

    @property
    def is_asked_to_stop(self) -> bool:
        return bool(self._shared[_STOP])

    @property
    def beats(self) -> int:
        return self._shared[_BEATS]

    @property
    def is_excused(self) -> bool:
        return self._shared[_EXCUSES] > 0 or not (self._shared[_TRAINING] or self._shared[_WAITING])

    @property
    def in_attempt(self) -> bool:
        """False while the rank starts up, when the run folder knows nothing of it."""
        return bool(self._shared[_IN_ATTEMPT])


class HangWatch:
    def __init__(self, hearts: Sequence[Heartbeat], limit_seconds: float, now: float) -> None:
        self.hearts, self.limit_seconds = hearts, limit_seconds
        self.quiet_seconds = self._frozen_seconds = 0.0
        self._seen: list[tuple[int, bool, bool]] = []
        self._looked = now

    @property
    def seconds_to_connect(self) -> float:
        return max(self.limit_seconds, _LEAST_SECONDS_TO_CONNECT)

    def hangs(self, now: float, any_frozen: bool) -> bool:
        # A scheduler may suspend the whole job, this process too. That time does not count.
        passed, self._looked = min(now - self._looked, _LONGEST_TICK_SECONDS), now
        seen = [(heart.beats, heart.is_excused, heart.in_attempt) for heart in self.hearts]
        self.quiet_seconds = self.quiet_seconds + passed if seen == self._seen else 0.0
        self._frozen_seconds = self._frozen_seconds + passed if any_frozen else 0.0
        self._seen = seen
        if self._frozen_seconds > self.limit_seconds:
            return True
        if waiting := [heart for heart in self.hearts if heart.awaited]:
            excused = any(heart.is_excused for heart in waiting)
            return self.quiet_seconds > self.seconds_to_connect + _EXCUSED_SECONDS * excused
        if not all(heart.in_attempt for heart in self.hearts):  # indexing a data set may take hours
            return False
        excused = any(heart.is_excused for heart in self.hearts)
        return self.quiet_seconds > self.limit_seconds + _EXCUSED_SECONDS * excused
