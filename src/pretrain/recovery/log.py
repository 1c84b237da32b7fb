"""Writes attempts and interventions into a run folder, for the first rank and for its supervisor alike."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pretrain.recovery.history import History, Intervention, Outcome
from pretrain.runs.files import patiently
from pretrain.runs.folder import RunWriter


class RunLog:
    def __init__(self, writer: RunWriter) -> None:
        self.writer = writer
        self.history = History.of(writer.read_events())
        self._has_warned = False

    def event(self, event: str, step: int, **details: Any) -> None:
        """A failed write is made up for by the next, or by `catch_up`."""
        self.history.add({"event": event, "step": step, **details})
        with self.may_fail():
            self.writer.add_event(event, step, **details)

    def catch_up(self) -> None:
        patiently(self.writer.flush_events)

    @contextmanager
    def may_fail(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._has_warned:
                print(
                    f"warning: cannot write to {self.writer.path}: {error.strerror}. The logs will catch up.",
                    file=sys.stderr,
                )
            self._has_warned = True

    def intervention(self, done: Intervention) -> None:
        self.event(done.action, done.step, **done.details(), **done.remedies.as_record())

    def end_attempt(self, outcome: Outcome, step: int, **details: Any) -> None:
        self.event("attempt_end", step, outcome=outcome, **details)
        self.catch_up()

    def result(self, result: dict[str, Any]) -> None:
        listed = [{"action": each.action, "step": each.step, **each.details()} for each in self.history.interventions]
        result = {**result, "unreadable_images": len(self.history.unreadable), "interventions": listed}
        if result.get("status") == "running":
            with self.may_fail():
                self.writer.write_result(result)
        else:
            patiently(lambda: self.writer.write_result(result))
