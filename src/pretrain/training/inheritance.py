"""Settings that weights bring with them. They go beneath everything that the user wrote."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pretrain.data.opening import anchored
from pretrain.settings.layers import Assignment, Layer
from pretrain.settings.resolve import Resolved, resolve


def resolve_over(stored: dict[str, Any], keys: Sequence[str], origin: str, layers: list[Layer]) -> Resolved:
    beneath = [Assignment(key, stored[key], origin) for key in keys if key in stored]
    settings, notes = resolve([beneath, *layers])
    sources = {split: anchored(getattr(settings.data, split)) for split in ("train", "val", "test")}
    return Resolved(replace(settings, data=replace(settings.data, **sources)), notes)  # type: ignore[arg-type]
