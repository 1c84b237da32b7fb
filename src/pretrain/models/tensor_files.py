"""Reads torch's and safetensors' files. Nothing in them is ever run."""

import argparse
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from pretrain.errors import InputError


class DamagedCheckpointError(InputError):
    pass


class _Skipped:
    """Stands in for an object that lies beside the weights and is not needed."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _empty_dict(*arguments: Any) -> dict:
    return {}


_NOT_NEEDED = (
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"{module}.{name}" for module in ("pathlib", "pathlib._local") for name in ("PosixPath", "WindowsPath")),
    # Hydra's settings, and the types that they mention.
    *(f"omegaconf.{name}" for name in ("dictconfig.DictConfig", "listconfig.ListConfig")),
    *(f"omegaconf.base.{name}" for name in ("ContainerMetadata", "Metadata")),
    *(f"omegaconf.nodes.{name}Node" for name in ("Any", "Boolean", "Float", "Integer", "Path", "String")),
    *(f"builtins.{name}" for name in ("bool", "dict", "float", "int", "list", "str")),
    "typing.Any",
)
_MAPPINGS = (
    "yacs.config.CfgNode",  # the settings of Swin's own script
    *(f"{package}.utilities.data.AttributeDict" for package in ("lightning.fabric", "lightning_fabric")),
    "pytorch_lightning.utilities.parsing.AttributeDict",
)
_ALLOWED: list[Any] = [
    argparse.Namespace,
    (_empty_dict, "collections.defaultdict"),
    *((_Skipped, name) for name in _NOT_NEEDED),
    *((OrderedDict, name) for name in _MAPPINGS),
]
_ZIP, _LFS_POINTER = b"PK\x03\x04", b"version https://git-lfs"


def read_tensor_file(path: Path, verify: bool = False) -> Any:
    """The content decides the format. Tensors are memory-mapped, so this is quick unless `verify` checks every byte."""
    try:
        with path.open("rb") as file:
            start = file.read(32)
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot read {path}: {str(error.strerror).lower()}.") from None
    try:
        if start[8:10] == b'{"':
            return safetensors.torch.load_file(path)
        if start.startswith(_ZIP):
            with zipfile.ZipFile(path) as archive:
                if verify and (member := archive.testzip()):
                    raise zipfile.BadZipFile(f"wrong checksum in {member}")
        elif start.startswith(_LFS_POINTER):
            raise ValueError("it is only Git LFS's pointer to the file")
        elif not start.startswith(pickle.PROTO):  # how torch's files began before version 1.6
            raise ValueError("it is neither torch's format nor safetensors")
        with torch.serialization.safe_globals(_ALLOWED), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=start.startswith(_ZIP))
    except (OSError, MemoryError):  # not the file's fault
        raise
    except Exception as error:  # damage shows as anything from an IndexError to a struct.error
        if isinstance(error, pickle.UnpicklingError) and (named := re.search(r"GLOBAL ([\w.]+)", str(error))):
            raise InputError(
                f"{path} needs {named[1]} to be opened, and pretrain never runs a pickle's code. "
                "Have the program that wrote it save the model's state_dict() alone."
            ) from None
        cause = str(error).partition(". ")[0].partition("\n")[0] or type(error).__name__
        raise DamagedCheckpointError(f"{path} is damaged, or is no checkpoint: {cause}.") from None
