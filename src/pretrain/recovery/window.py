"""The time by which a run must have finished, and which of its cuts still hold in that time."""

from dataclasses import dataclass
from typing import Any

from pretrain.errors import InputError, refuse_newer
from pretrain.settings.durations import BY_CAMPAIGN, end_in, moment_text

WINDOW_FORMAT = 1
HAS_CLOSED = "the window of finish_by closed at"


@dataclass(frozen=True)
class Window:
    finish_by: str
    opened: float
    closes: float

    @classmethod
    def stored_in(cls, event: dict[str, Any]) -> "Window | None":
        if not (stored := event.get("window")):
            return None
        refuse_newer("the run's window", stored["format"], WINDOW_FORMAT)
        return cls(stored["finish_by"], stored["opened"], stored["closes"])

    def as_record(self) -> dict[str, Any]:
        return {"window": {"format": WINDOW_FORMAT, **vars(self)}}

    def require_open(self, now: float, step: int) -> None:
        if now >= self.closes:
            why = f", {self.finish_by} after the start" * end_in(self.finish_by).is_length
            raise InputError(
                f"{HAS_CLOSED} {moment_text(self.closes)}{why}, and the run is at step {step:,}. "
                "Give a later date and time, or null to train all steps."
            )


def window_for(finish_by: str | None, last: Window | None, has_finished: bool, started: float) -> Window | None:
    """A length counts from the start that opened the window. Only another value, once that is over, opens a new one."""
    if finish_by is None or finish_by == BY_CAMPAIGN:
        return None
    if last and last.finish_by == finish_by:
        return last
    opened = last.opened if last and started < last.closes and not has_finished else started
    end = end_in(finish_by)
    return Window(finish_by, opened, end.seconds + opened * end.is_length)


def describe_cut(cooldown_from: int, cut_to: int, total_steps: int) -> str:
    length = f"cut to {cut_to:,} of {total_steps:,} steps" if cut_to < total_steps else "given another schedule"
    return f"{length} by finish_by, with a cooldown from step {cooldown_from:,}"


def undoes_cooldown(last: Window | None, window: Window | None, began: float | None, now: float) -> bool:
    """Whether a run that was cut goes on from before its cooldown. One that `began` then is still under way."""
    if last is None or window is None:
        return last is not None
    if window.closes <= last.closes:
        return False
    # A few more minutes are for ending the cooldown, and would not do for another.
    return began is None or window.closes - now > last.closes - began
