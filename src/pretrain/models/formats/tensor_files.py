"""Reads torch's, safetensors' and NumPy's files. Nothing in them is ever run."""

import argparse
import errno
import pickle
import re
import warnings
import zipfile
import zlib
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy
import safetensors.torch
import torch

from pretrain.errors import InputError, some_of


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
_OLD_TORCH = b"\x80\x02\x8a\x0a"
_SAVE_AGAIN = "Have the program that wrote it save the model's state_dict() alone."
# A pickle can name one value many times, and a tensor can repeat one number without end.
_MOST_VALUES, _MOST_DEPTH = 2_000_000, 64
_MOST_GROWTH, _SPARE_BYTES = 16, 64 << 20


def read_tensor_file(path: Path, verify: bool = False) -> Any:
    """The content decides the format. Tensors are memory-mapped, so this is quick unless `verify` checks every byte."""
    try:
        with path.open("rb") as file:
            start = file.read(32)
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot read {path}: {str(error.strerror).lower()}.") from None
    try:
        if start[8:9] == b"{":
            return safetensors.torch.load_file(path)
        most_bytes, can_map = _MOST_GROWTH * path.stat().st_size + _SPARE_BYTES, False
        if start.startswith(_ZIP):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > most_bytes:
                    raise ValueError(f"it unpacks to over {_MOST_GROWTH} times its size")
                # torch would map a compressed member's bytes as they are.
                can_map = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
                if verify:
                    _verify(archive)
                names = archive.namelist()
            if all(name.endswith(".npy") for name in names):
                with numpy.load(path) as arrays:
                    return {name: torch.from_numpy(array) for name, array in arrays.items()}
            if any(name.endswith("/constants.pkl") for name in names):
                raise ValueError("it is a TorchScript program, and pretrain never runs a file's code")
            if not any(name.endswith("/data.pkl") for name in names):
                raise ValueError(f"it is an archive of {some_of(names)}, which must be unpacked")
        elif start.startswith(_LFS_POINTER):
            raise ValueError("it is only Git LFS's pointer to the file, which `git lfs pull` fetches")
        elif not start.startswith(pickle.PROTO):  # how torch's files began before version 1.6
            raise ValueError("it is in neither torch's format, nor safetensors, nor .npz")
        with torch.serialization.safe_globals(_ALLOWED), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=can_map)
        _require_bounded(content, most_bytes)
        return content
    except (OSError, MemoryError):  # not the file's fault
        raise
    except Exception as error:  # damage shows as anything from an IndexError to a struct.error
        if isinstance(error, pickle.UnpicklingError) and (named := re.search(r"GLOBAL ([\w.]+)", str(error))):
            raise InputError(
                f"{path} needs {named[1]} to be opened, and pretrain never runs a pickle's code. {_SAVE_AGAIN}"
            ) from None
        cause = str(error).partition(". ")[0].partition("\n")[0] or type(error).__name__
        if isinstance(error, pickle.UnpicklingError):
            cause = "torch can read its pickle only by running it, as with a pickle_protocol other than 2"
        if _is_damaged(start, error):
            raise DamagedCheckpointError(f"{path} is damaged: {cause}.") from None
        raise DamagedCheckpointError(f"{path} cannot be read as weights: {cause}. {_SAVE_AGAIN}") from None


def _verify(archive: zipfile.ZipFile) -> None:
    try:
        if member := archive.testzip():
            raise zipfile.BadZipFile(f"wrong checksum in {member}")
    except OSError as error:
        if error.errno in (errno.EINVAL, None):  # from a seek to a wrong offset, or from bz2, and not from the disk
            raise zipfile.BadZipFile("its list of contents is wrong") from None
        raise


def _is_damaged(start: bytes, error: Exception) -> bool:
    """Only where the file shows it. Another format, or content that we refuse, is no damage."""
    if start.startswith(_ZIP):
        return isinstance(error, zipfile.BadZipFile | zlib.error | EOFError)
    if start.startswith(_OLD_TORCH):  # it has no checksums
        return not isinstance(error, ValueError) or isinstance(error, UnicodeError)
    return not any(start) or (start[8:9] == b"{" and int.from_bytes(start[:8], "little") < 1 << 32)


def _require_bounded(content: Any, most_bytes: int) -> None:
    """Counts each value as often as it is named, which is what a copy of the content would take."""
    level, values, size = [content], 0, 0
    for _ in range(_MOST_DEPTH):
        inner: list[Any] = []
        for value in level:
            if isinstance(value, (list, tuple, set)):
                inner += value
            elif isinstance(value, (str, bytes, bytearray)):
                size += len(value)
            elif isinstance(value, (dict, argparse.Namespace)):
                mapping = value if isinstance(value, dict) else vars(value)
                inner += [*mapping, *mapping.values()]
            elif isinstance(value, torch.Tensor):
                size += value.numel() * value.element_size()
            if values + len(inner) > _MOST_VALUES:
                raise ValueError(f"it holds over {_MOST_VALUES:,} values beside its tensors")
        if size > most_bytes:
            raise ValueError(f"its content is over {_MOST_GROWTH} times its size")
        if not inner:
            return
        level, values = inner, values + len(inner)
    raise ValueError(f"it is nested over {_MOST_DEPTH} deep")
