"""A run that its deadline cut short. What follows the run's length is still a function of the step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pretrain.optim.schedule import Schedule


class Cut(NamedTuple):
    """After `step` the rate falls linearly, and the run ends at `last_step`, unless a later cut says otherwise."""

    step: int
    last_step: int


def cuts_in(record: dict[str, Any]) -> tuple[Cut, ...]:
    return tuple(Cut(*each) for each in record.get("cuts", ()))


def rate_at(step: int, schedule: Schedule, cuts: Sequence[Cut]) -> float:
    return _bent(step, schedule, cuts, lambda rate, _: min(rate, schedule.end))


def length_at(step: int, total_steps: int, cuts: Sequence[Cut]) -> int:
    """The run's length for other schedules. It shrinks gradually, so they reach their ends without a jump."""
    length = round(_bent(step, lambda _: total_steps, cuts, lambda _, cut: cut.last_step))
    # In a cooldown that was made much longer, rounding would end the run before its last steps.
    return max(length, min(step + 1, cuts[-1].last_step)) if cuts else length


def _bent(step: int, uncut: Callable[[int], float], cuts: Sequence[Cut], aim: Callable[[float, Cut], float]) -> float:
    """Each cut begins a straight line, from where the one before has got to."""
    if not (begun := [cut for cut in cuts if cut.step <= step]):
        return uncut(step)
    value = uncut(begun[0].step)
    for cut, until in zip(begun, [*(cut.step for cut in begun[1:]), step], strict=True):
        value += (aim(value, cut) - value) * (until - cut.step) / (cut.last_step - cut.step)
    return value
