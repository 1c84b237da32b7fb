"""From what a user writes in `model.init_from` to the weights."""

import os
from dataclasses import replace
from pathlib import Path

import timm

from pretrain.errors import InputError, some_of
from pretrain.host.paths import missing_path
from pretrain.models.formats.checkpoint import Checkpoint, is_ours
from pretrain.models.formats.foreign import PART, foreign_weights
from pretrain.models.formats.hub import hub_folder
from pretrain.models.formats.model_folder import (
    CONFIG,
    WEIGHT_ENDINGS,
    WEIGHT_FILES,
    choice_of_files,
    describes_a_model,
    weights_in,
)
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.formats.tensor_files import read_tensor_file
from pretrain.models.formats.timm_config import head_name_of
from pretrain.models.weights.heads import with_classes
from pretrain.runs.folder import RunFolder
from pretrain.settings.model import ModelSettings, choice_name
from pretrain.settings.weight_names import HUB

_KEY = "model.init_from"


class FirstWeights:
    """A run needs their settings first and their tensors later. They are opened once for both, and then let go."""

    def __init__(self, model: ModelSettings) -> None:
        self._model = model
        self._opened: StoredWeights | None = None
        self.taken: StoredWeights | None = None
        """Without their tensors."""

    def look(self) -> StoredWeights:
        self._opened = self._opened or weights_of(self._model)
        return self._opened

    def take(self) -> StoredWeights:
        weights, self._opened = self.look(), None
        self.taken = weights.without_tensors()
        return weights


def weights_of(model: ModelSettings) -> StoredWeights:
    weights = open_weights(str(model.init_from), model.init_from_step, model.init_from_ema, model.init_from_part)
    weights = replace(weights, head_name=head_name_of(choice_name(model.arch or weights.settings.get("model.arch"))))
    return with_classes(weights, model.class_names, model.class_order)


def open_weights(name: str, step: str | int = "last", ema: bool = False, part: str | None = None) -> StoredWeights:
    try:
        weights = _open(name, step, part)
    except OSError as error:
        raise InputError(f"{_KEY}: cannot read {error.filename or name}: {error.strerror or error}.") from None
    return weights.averaged() if ema else weights


def _open(name: str, step: str | int, part: str | None) -> StoredWeights:
    path = Path(name)
    if RunFolder(path).checkpoints.is_dir() or RunFolder(path).events.exists():
        weights = Checkpoint.find(name, _KEY, step).weights()
    elif not (name.startswith(HUB) or path.exists()):
        raise _missing(path)
    elif step != "last":
        raise InputError(f"model.init_from_step chooses among a run's checkpoints, and {name} is not a run folder.")
    elif name.startswith(HUB):
        weights = weights_in(hub_folder(name), name)
    elif path.is_dir():
        if not (path / CONFIG).exists():
            fix = choice_of_files(path) or "Give the run_dir of a run that has saved a checkpoint."
            raise InputError(f"{_KEY}: {path} has neither a run's checkpoints/last.ckpt nor a model's {CONFIG}. {fix}")
        weights = weights_in(path, name)
    elif path.name in WEIGHT_FILES and describes_a_model(path.with_name(CONFIG)):
        weights = weights_in(path.parent, name, path)
    elif is_ours(content := read_tensor_file(path, verify=True)):
        weights = Checkpoint(path, content=content).weights()
    else:
        return foreign_weights(path, content, part)
    return part_of(weights, part)


def part_of(weights: StoredWeights, part: str | None) -> StoredWeights:
    """Of weights that say what they hold."""
    if part and not weights.student:
        raise InputError(f"{weights.origin} holds one network. Drop {PART}.")
    if part not in (None, "teacher", "student"):
        raise InputError(f"{PART} must be teacher or student for a run that has both, not {part}.")
    return weights.of_student() if part == "student" else weights


def _missing(path: Path) -> InputError:
    error, typed = missing_path(f"{_KEY}:", path), os.path.relpath(path)
    configs = map(timm.models.get_pretrained_cfg, timm.list_pretrained([typed, f"{typed}.*"]))
    if published := [HUB + each.hf_hub_id for each in configs if each and each.hf_hub_id and not each.hf_hub_filename]:
        return InputError(f"{error} For timm's weights write {some_of(published)}.")
    if typed.count("/") == 1 and not (path.parent.exists() or typed.endswith(WEIGHT_ENDINGS)):
        return InputError(f"{error} For a model on the hub write {HUB}{typed}.")
    return error
