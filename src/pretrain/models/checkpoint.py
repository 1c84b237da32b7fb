"""Opens our checkpoints, never running code from them."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pretrain.errors import InputError
from pretrain.paths import missing_path
from pretrain.runs.folder import RunFolder

CHECKPOINT_FORMAT = 1
RECORD = "pretrain"
"""The key, beside Lightning's, of what says how the weights came about."""


class DamagedCheckpointError(InputError):
    pass


class Checkpoint:
    def __init__(self, path: Path, verify: bool = False) -> None:
        """Tensors are memory-mapped, so this is quick unless `verify` asks for every byte to be checked."""
        self.path = path
        try:
            with zipfile.ZipFile(path) as archive:
                if verify and (member := archive.testzip()):
                    raise zipfile.BadZipFile(f"wrong checksum in {member}")
            self.content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except PermissionError:
            raise InputError(f"cannot read {path}: permission denied.") from None
        except pickle.UnpicklingError:
            self.content = None
        except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, NotImplementedError) as error:
            raise DamagedCheckpointError(f"{path} is damaged, or is no checkpoint: {error}.") from None
        if not isinstance(self.content, dict) or RECORD not in self.content:
            raise InputError(f"{path} is not a checkpoint that pretrain wrote. Give a run folder or one of its files.")
        self.record: dict[str, Any] = self.content[RECORD]
        if self.record["format"] > CHECKPOINT_FORMAT:
            raise InputError(f"{path} was written by a newer pretrain (format {self.record['format']}). Upgrade.")
        self.step: int = self.content["global_step"]

    @classmethod
    def find(cls, name: str, key: str) -> "Checkpoint":
        """A checkpoint file, or the last one of a run folder."""
        path = Path(name)
        if path.is_dir():
            last = RunFolder(path).last
            if not last.exists():
                raise InputError(f"{key}: there is no {last}. Give the run_dir of a run that has saved.")
            path = last
        if not path.exists():
            raise missing_path(f"{key}:", path)
        return cls(path, verify=True)

    @property
    def has_ema(self) -> bool:
        return any(name.startswith("ema.") for name in self.content["state_dict"])

    def weights(self, ema: bool = False) -> dict[str, Tensor]:
        """Under timm's names."""
        if ema and not self.has_ema:
            raise InputError(f"{self.path} has no moving average. Set model.init_from_ema to false.")
        prefix = "ema." if ema else "network."
        stored = self.content["state_dict"]
        return {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}
