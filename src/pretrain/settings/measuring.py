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
    has_own_range = data.value_range and RANGE in chosen
    return [key for key, value in keys.items() if value == AUTO or (has_own_range and key not in chosen)]


def measured_values(given: Resolved, stored: dict[str, Any]) -> dict[str, Any]:
    """For those that are left to measure: what a run has `stored`, or else `auto`."""
    is_of_this_scale = stored.get(RANGE) or not given.settings.data.value_range
    return {key: (stored.get(key) if is_of_this_scale else None) or AUTO for key in left_to_measure(given)}


def as_measured(given: Resolved, stored: dict[str, Any], origin: str) -> Resolved:
    layer = [Assignment(key, value, origin) for key, value in measured_values(given, stored).items()]
    return given.overridden(layer) if layer else given
