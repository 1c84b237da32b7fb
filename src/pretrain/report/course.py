"""How a run went: its attempts, how much of each was kept, and the incidents on the way."""

import bisect
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

from pretrain.errors import counted
from pretrain.recovery.history import Action
from pretrain.report.curves import Point
from pretrain.runs.folder import Event

_INCIDENTS = (*get_args(Action), "save_failed")


class Moment(NamedTuple):
    step: int
    time: float


class Incident(NamedTuple):
    time: float
    step: int
    kind: str
    message: str


@dataclass
class Attempt:
    start: Event
    progress: list[Moment]
    last_heard: float
    outcome: str | None = None
    kept_until: int = 0
    """The run's present weights owe nothing to its later steps."""
    saves: list[Moment] = field(default_factory=list)
    loss: list[Point] = field(default_factory=list)
    top1: list[Point] = field(default_factory=list)
    skips: list[Moment] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    back_to: float = math.inf

    @property
    def began(self) -> Moment:
        return self.progress[0]

    def add(self, event: Event) -> None:
        kind, now = event["event"], Moment(event["step"], max(event["time"], self.last_heard))  # clocks get set back
        self.last_heard = now.time
        if kind in ("metrics", "validation", "checkpoint") and now.step >= self.progress[-1].step:
            self.progress.append(now)
        if kind == "metrics":
            self.loss.append((now.step, number_in(event.get("loss"))))
        elif kind == "validation":
            self.top1.append((now.step, number_in(event.get("top1"))))
        elif kind == "checkpoint":
            self.saves.append(Moment(now.step, event["time"]))  # to the digit, since test scores name it
        elif kind == "skip":
            self.skips.append(now)
        elif kind in _INCIDENTS:
            self.back_to = min(self.back_to, event.get("back_to", math.inf))
            self.incidents.append(Incident(now.time, now.step, kind.replace("_", " "), str(event["message"])))
        elif kind == "attempt_end":
            self.outcome = event["outcome"]
            if self.outcome == "stopped":
                self.incidents.append(Incident(now.time, now.step, "stop", f"stopped by {event.get('reason')}."))
            elif self.outcome == "failed" and not any(each.kind == "give up" for each in self.incidents):
                self.incidents.append(Incident(now.time, now.step, "failure", str(event.get("reason"))))

    def kept_to_time(self) -> float:
        """When it had done the last of its work that was kept."""
        if self.kept_until <= self.began.step:
            return self.began.time
        later = bisect.bisect_right(self.progress, self.kept_until, key=lambda moment: moment.step)
        if later == len(self.progress):
            return self.last_heard if self.outcome in ("finished", "stopped") else self.progress[-1].time
        before, after = self.progress[later - 1 : later + 1]
        return before.time + (after.time - before.time) * (self.kept_until - before.step) / (after.step - before.step)


def attempts_in(events: Iterable[Event], is_live: bool) -> list[Attempt]:
    attempts: list[Attempt] = []
    for event in events:
        if event["event"] == "attempt_start":
            attempts.append(Attempt(event, [Moment(event["step"], event["time"])], event["time"]))
        elif attempts:
            attempts[-1].add(event)
    if attempts:
        kept_until = _step_that_stands(attempts[-1], is_live)
        for attempt in reversed(attempts):
            attempt.kept_until = kept_until
            kept_until = min(kept_until, attempt.began.step)
    return attempts


def incidents_in(attempts: list[Attempt], is_live: bool) -> Iterator[Incident]:
    for attempt in attempts:
        yield from attempt.incidents
        if attempt.skips:  # fp16 skips a step now and then, so they are told as one
            first, last = attempt.skips[0], attempt.skips[-1]
            until = f", the last at step {last.step:,}" * (last != first)
            yield Incident(first.time, first.step, "skip", f"{counted(len(attempt.skips), 'step')} skipped{until}.")
        if attempt.outcome is None and not (is_live and attempt is attempts[-1]):
            message = f"the attempt on {attempt.start.get('host')} ended without a word."
            yield Incident(attempt.last_heard, attempt.progress[-1].step, "death", message)


def number_in(stored: Any) -> float:
    """Events hold null for what is not finite."""
    return float(stored) if isinstance(stored, int | float) and math.isfinite(stored) else math.nan


def _step_that_stands(last: Attempt, is_live: bool) -> int:
    """Where the run is, or where it would go on from."""
    if last.outcome == "finished" or (is_live and last.outcome is None):
        return last.progress[-1].step
    return int(min(max(moment.step for moment in (last.began, *last.saves)), last.back_to))
