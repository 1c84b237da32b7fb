"""Paths as users give them."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pretrain.errors import InputError, nearest, suggest

_ARRAYS = ".npy .npz .pt .pth .safetensors .pkl .pickle .joblib .h5 .hdf5 .hdf .mat .nc .zarr .rds"
_TABLES = ".tsv .json .jsonl .ndjson .yaml .yml .xml .parquet .pq .feather .arrow .xlsx .xls .ods .db .sqlite"
_OTHERS = ".pdf .docx .tex .png .jpg .jpeg .svg .gz .bz2 .xz .zst .zip .tar"
OTHER_FORMATS = frozenset(f"{_ARRAYS} {_TABLES} {_OTHERS}".split())
"""Endings that would mislead the reader of a CSV file or a page. Others, as in `lr0.01`, name no format."""


def user_path(given: str | Path) -> Path:
    """With `~` spelt out. Path.expanduser would raise on a misspelt `~name`, which here just does not exist."""
    return Path(os.path.expanduser(given))


def missing_path(what: str, path: Path, other_names: Iterable[str] = ()) -> InputError:
    """The error for a path that does not exist, with the nearest one that does."""
    absent = path
    while not os.path.exists(absent.parent) and absent.parent != absent:
        absent = absent.parent
    try:
        siblings = os.listdir(absent.parent)
    except OSError:
        siblings = []
    hint = suggest(path.name, other_names) if absent == path else ""
    if not hint and (name := nearest(absent.name, set(siblings) - {absent.name})):
        hint = f" Did you mean {absent.parent / name / path.relative_to(absent)}?"
    return InputError(f"{what} {path} does not exist.{hint}")


def glob_matches(pattern: str) -> list[str]:
    """A file or folder that exists is taken as it is written, whatever brackets are in its name."""
    if os.path.exists(pattern):
        return [pattern]
    folder, name = os.path.split(pattern)
    literal = os.path.join(glob.escape(folder), name) if os.path.isdir(folder) else pattern
    return sorted(glob.glob(literal), key=natural_order)


def natural_order(name: str) -> tuple[list[int | str], str]:
    """Sorts 1, 2, 10 and ignores case, as timm does when it numbers classes."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())], name
