"""Weights from anywhere, in one form."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from pretrain.errors import InputError

Tensors = dict[str, Tensor]
UNCROPPED = "the weights' own library fits the whole image into a square; here evaluation crops its centre"
MISREADINGS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""What comes of reading a description of weights that is not as its library writes it."""
_MOST_CHANNELS = 1024


def channel_count(stored: int) -> int:
    if not 0 < stored <= _MOST_CHANNELS:
        raise ValueError(f"{stored:,} channels")
    return stored


def is_state_dict(content: Any) -> bool:
    return isinstance(content, dict) and all(isinstance(name, str) for name in content)


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


class CheckpointFile(NamedTuple):
    path: Path
    step: int
    is_average: bool = False


@dataclass(frozen=True)
class StoredWeights:
    origin: str
    """As the plan and messages name them."""
    tensors: Tensors
    average: Tensors | None = None
    """Their moving average."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What is known of their model and its input, under our dotted keys."""
    classes: list[str] | None = None
    train_fingerprint: str | None = None
    record: dict[str, Any] = field(default_factory=dict)
    """Of a checkpoint of ours: how it came about."""
    notes: tuple[str, ...] = ()
    checkpoint: CheckpointFile | None = None
    """If they come from one of ours."""

    def averaged(self) -> "StoredWeights":
        if self.average is None:
            raise InputError(f"{self.origin} has no moving average. Ask for its live weights, without EMA.")
        checkpoint = self.checkpoint and self.checkpoint._replace(is_average=True)
        return replace(self, origin=f"EMA of {self.origin}", tensors=self.average, average=None, checkpoint=checkpoint)
