"""Which of data.value_range, data.mean and data.std are left to be measured, and when they already have been."""

from typing import Any

from pretrain.settings.data import AUTO, MEASURABLE
from pretrain.settings.layers import Assignment
from pretrain.settings.resolve import Resolved

RANGE = "data.value_range"


def left_to_measure(given: Resolved) -> list[str]:
    """A range that the user gives is a new scale, on which the default or the weights' mean and std say nothing."""
    data, chosen = given.settings.data, given.chosen()
    keys = {f"data.{name}": getattr(data, name) for name in MEASURABLE}
    return [key for key, value in keys.items() if value == AUTO or (data.value_range and key not in chosen)]


def as_measured(given: Resolved, stored: dict[str, Any], origin: str) -> Resolved:
    """With the values that a run has `stored`, and `auto` for the others."""
    if not (keys := left_to_measure(given)):
        return given
    is_of_this_scale = stored.get(RANGE) or not given.settings.data.value_range
    values = {key: (stored.get(key) if is_of_this_scale else None) or AUTO for key in keys}
    return given.overridden([Assignment(key, value, origin) for key, value in values.items()])
