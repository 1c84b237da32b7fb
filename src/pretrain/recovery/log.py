"""Writes attempts and interventions into a run folder, for the first rank and for its supervisor alike."""

from typing import Any

from pretrain.recovery.history import History, Intervention, Outcome
from pretrain.runs.folder import RunWriter


class RunLog:
    def __init__(self, writer: RunWriter) -> None:
        self.writer = writer
        self.history = History.of(writer.read_events())

    def event(self, event: str, step: int, **details: Any) -> None:
        self.writer.add_event(event, step, **details)
        self.history.add({"event": event, "step": step, **details})

    def intervention(self, done: Intervention) -> None:
        self.event(done.action, done.step, **done.details(), **done.remedies.as_record())

    def end_attempt(self, outcome: Outcome, step: int, **details: Any) -> None:
        self.event("attempt_end", step, outcome=outcome, **details)

    def result(self, result: dict[str, Any]) -> None:
        listed = [{"action": each.action, "step": each.step, **each.details()} for each in self.history.interventions]
        self.writer.write_result({**result, "unreadable_images": len(self.history.unreadable), "interventions": listed})
