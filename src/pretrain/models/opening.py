"""From what a user writes in `model.init_from` to the weights."""

import os
from pathlib import Path

import timm

from pretrain.errors import InputError, some_of
from pretrain.models.checkpoint import Checkpoint, is_ours
from pretrain.models.foreign import foreign_weights
from pretrain.models.hub import hub_folder
from pretrain.models.model_folder import CONFIG, WEIGHT_FILES, weights_in
from pretrain.models.stored import StoredWeights
from pretrain.models.tensor_files import read_tensor_file
from pretrain.paths import missing_path
from pretrain.runs.folder import RunFolder
from pretrain.settings.model import ModelSettings
from pretrain.settings.weight_names import HUB

_KEY = "model.init_from"
_ENDINGS = (".safetensors", ".ckpt", ".pth", ".pth.tar", ".pt", ".bin")


class FirstWeights:
    """A run needs their settings first and their tensors later. They are opened once for both, and then let go."""

    def __init__(self, model: ModelSettings) -> None:
        self._model = model
        self._opened: StoredWeights | None = None

    def look(self) -> StoredWeights:
        model = self._model
        self._opened = self._opened or open_weights(str(model.init_from), model.init_from_step, model.init_from_ema)
        return self._opened

    def take(self) -> StoredWeights:
        weights, self._opened = self.look(), None
        return weights


def open_weights(name: str, step: str | int = "last", ema: bool = False) -> StoredWeights:
    try:
        weights = _open(name, step)
    except OSError as error:
        raise InputError(f"{_KEY}: cannot read {error.filename or name}: {error.strerror or error}.") from None
    return weights.averaged() if ema else weights


def _open(name: str, step: str | int) -> StoredWeights:
    path = Path(name)
    if RunFolder(path).checkpoints.is_dir() or RunFolder(path).events.exists():
        return Checkpoint.find(name, _KEY, step).weights()
    if not (name.startswith(HUB) or path.exists()):
        raise _missing(path)
    if step != "last":
        raise InputError(f"model.init_from_step chooses among a run's checkpoints, and {name} is no run folder.")
    if name.startswith(HUB):
        return weights_in(hub_folder(name), name)
    if path.is_dir():
        if not (path / CONFIG).exists():
            raise _neither_run_nor_model(path)
        return weights_in(path, name)
    if path.name in WEIGHT_FILES and path.with_name(CONFIG).exists():
        return weights_in(path.parent, name, path)
    content = read_tensor_file(path, verify=True)
    return Checkpoint(path, content=content).weights() if is_ours(content) else foreign_weights(path, content)


def _missing(path: Path) -> InputError:
    error, typed = missing_path(f"{_KEY}:", path), os.path.relpath(path)
    if published := timm.list_pretrained([typed, f"{typed}.*"]):
        return InputError(f"{error} For timm's weights write {some_of(f'{HUB}timm/{each}' for each in published)}.")
    if typed.count("/") == 1 and not (path.parent.exists() or typed.endswith(_ENDINGS)):
        return InputError(f"{error} For a model on the hub write {HUB}{typed}.")
    return error


def _neither_run_nor_model(folder: Path) -> InputError:
    files = sorted(name for name in os.listdir(folder) if name.endswith(_ENDINGS))
    fix = f"Name one of its files: {some_of(files)}." if files else "Give the run_dir of a run that has saved."
    return InputError(f"{_KEY}: {folder} has neither a run's checkpoints/last.ckpt nor a model's {CONFIG}. {fix}")
