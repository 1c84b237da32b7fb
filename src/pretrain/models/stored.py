"""Weights from anywhere, in one form."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from pretrain.errors import InputError
from pretrain.settings.model import ClassOrder

Tensors = dict[str, Tensor]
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
    """Of their model and its input, under our dotted keys."""
    classes: list[str] | None = None
    train_fingerprint: str | None = None
    record: dict[str, Any] = field(default_factory=dict)
    """Of a checkpoint of ours: how it came about."""
    notes: tuple[str, ...] = ()
    checkpoint: CheckpointFile | None = None
    """If they come from one of ours."""
    guesses: dict[str, str] = field(default_factory=dict)
    """The keys whose values the weights do not say, each with any other likely reading."""
    script: str | None = None
    """The training script that seems to have written them, and that the guesses follow."""
    listed_classes: tuple[str, ...] = ()
    """Names that a script stored beside a head. They may be for show, so they only tell the order."""
    head_name: str | None = None
    """What timm calls the last layer of their model."""
    class_order: ClassOrder | None = None
    """How the classes of a head without names were numbered."""
    is_order_given: bool = False
    """By the user, and not guessed from the script."""
    antialias: bool = True
    """Whether their own library smooths a position embedding that it shrinks, as timm does."""
    npz: Path | None = None
    """A file from JAX, which timm's models read themselves."""

    def guessing(self, guesses: dict[str, str]) -> "StoredWeights":
        return replace(self, guesses=self.guesses | guesses)

    def averaged(self) -> "StoredWeights":
        if self.average is None:
            raise InputError(f"{self.origin} has no moving average. Ask for its live weights, without EMA.")
        checkpoint = self.checkpoint and self.checkpoint._replace(is_average=True)
        return replace(self, origin=f"EMA of {self.origin}", tensors=self.average, average=None, checkpoint=checkpoint)
