"""Weights from anywhere, in one form."""

import json
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from pretrain.errors import InputError
from pretrain.settings.data import MOST_CHANNELS
from pretrain.settings.model import ClassOrder, ModelSettings

Tensors = dict[str, Tensor]
MISREADINGS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""What comes of reading a description of weights that is not as its library writes it."""
TEACHER_OF = "the teacher of "
# A number in the prefix marks a part of a block, such as blocks.3.se.fc.
_USUAL_HEAD = re.compile(r"([a-zA-Z_]+\.)*(head|head\.fc|head\.l|fc|classifier|classifier\.\d+)\.weight")


def channel_count(stored: int) -> int:
    if not 0 < stored <= MOST_CHANNELS:
        raise ValueError(f"{stored:,} channels")
    return stored


def is_state_dict(content: Any) -> bool:
    return isinstance(content, dict) and all(isinstance(name, str) for name in content)


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def beside_the_network(state: Tensors) -> Tensors:
    """Of a LightningModule's state_dict."""
    others = {name: each for name, each in state.items() if not name.startswith(("network.", "ema."))}
    return {name: each for name, each in others.items() if isinstance(each, Tensor)}


class CheckpointFile(NamedTuple):
    path: Path
    step: int
    is_average: bool = False


class Doubt(NamedTuple):
    """About a value that is only guessed."""

    other_reading: str = ""
    """One that is likely too, which makes the guess a warning."""
    value: Any = None
    """The guess itself, where no setting holds it."""


class OwnCode(NamedTuple):
    """What a run's own classes changed. It is for messages and exports: nothing that it names is imported."""

    network: dict[str, Any] | None = None
    """Its class_path. From model.arch also its init_args, and the layers that were `removed` for having 0 classes."""
    forward: bool = False
    """Whether the LightningModule has its own."""
    central: bool = False
    """Whether the views have their own for evaluation."""

    @classmethod
    def stored_in(cls, record: Any) -> "OwnCode":
        record = record if isinstance(record, dict) else {}
        network = record.get("network")
        return cls(
            network if isinstance(network, dict) else None, bool(record.get("forward")), bool(record.get("central"))
        )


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
    """Empty if they have no head, and None if they do not say."""
    is_multi_label: bool = field(default=False, kw_only=True)
    """Whether each of their outputs is the logit of a probability of its own."""
    train_fingerprint: str | None = None
    record: dict[str, Any] = field(default_factory=dict)
    """Of a checkpoint of ours: how it came about."""
    notes: tuple[str, ...] = ()
    checkpoint: CheckpointFile | None = None
    """If they come from one of ours."""
    guesses: dict[str, Doubt] = field(default_factory=dict)
    """The keys whose values the weights do not say."""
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
    extras: Tensors = field(default_factory=dict)
    """What their run trained beside the network, such as an objective's heads."""
    student: Tensors | None = None
    """The network that was trained, if `tensors` are its teacher's."""
    own_code: OwnCode = field(default_factory=OwnCode)

    @property
    def head_size(self) -> int | None:
        """How many classes they tell apart. None if they have no head."""
        if self.classes is not None:
            return len(self.classes) or None
        matrices = [name for name, tensor in self.tensors.items() if tensor.ndim > 1 and "pre_logits" not in name]
        usual = sorted(filter(_USUAL_HEAD.fullmatch, reversed(matrices)), key=lambda name: name.count("."))
        of_timm_or_jax = re.compile(rf"(^|[./])({re.escape(str(self.head_name))}\.weight|head/bias)$")
        return next((len(self.tensors[name]) for name in (*usual, *filter(of_timm_or_jax.search, self.tensors))), None)

    @property
    def own_extras(self) -> list[str]:
        """Those of a user's own classes. A built-in objective's are known to serve only its training."""
        is_built_in = not self.settings.get("objective.class_path")
        return [name for name in self.extras if not (is_built_in and name.startswith("objective."))]

    def without_tensors(self) -> "StoredWeights":
        return replace(self, tensors={}, average=None, extras={}, student=None)

    def flags_for(self, *keys: str) -> str:
        """That set these keys as their run had them."""
        values = {key: value for key in keys if (value := self.settings.get(key))}
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
        return " ".join(f"--{key} {shlex.quote(text)}" for key, text in texts.items())

    def require_own_network(self, model: ModelSettings) -> None:
        """Weights never choose code to run, so the user names their class."""
        keys = ["model.arch"] if isinstance(self.settings.get("model.arch"), dict) else []
        if self.own_code.network and "init_args" not in self.own_code.network and not model.class_path:
            keys += ["model.class_path", "model.init_args"]  # the LightningModule built it
        if model.arch or not keys:
            return
        raise InputError(
            f"{self.origin} holds a custom network, and pretrain never runs code that a weights file names. "
            f"If you have that code and trust it, add {self.flags_for(*keys)}"
        )

    def guessing(self, guesses: dict[str, Doubt]) -> "StoredWeights":
        return replace(self, guesses=self.guesses | guesses)

    def averaged(self) -> "StoredWeights":
        if self.average is None:
            raise InputError(f"{self.origin} has no moving average. Leave out model.init_from_ema or --ema.")
        checkpoint = self.checkpoint and self.checkpoint._replace(is_average=True)
        origin = f"EMA of {self.origin.removeprefix(TEACHER_OF)}"
        return replace(self, origin=origin, tensors=self.average, average=None, student=None, checkpoint=checkpoint)

    def of_student(self) -> "StoredWeights":
        assert self.student is not None
        origin = f"the student of {self.origin.removeprefix(TEACHER_OF)}"
        return replace(self, origin=origin, tensors=self.student, student=None)
