"""Paths as users give them, and where caches and a job's copies of data go on this node."""

import glob
import hashlib
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pretrain.errors import InputError, nearest, suggest

PathLike = str | os.PathLike[str]

_ARRAYS = ".npy .npz .pt .pth .safetensors .pkl .pickle .joblib .h5 .hdf5 .hdf .mat .nc .zarr .rds"
_TABLES = ".tsv .json .jsonl .ndjson .yaml .yml .xml .parquet .pq .feather .arrow .xlsx .xls .ods .db .sqlite"
_OTHERS = ".pdf .docx .tex .png .jpg .jpeg .svg .gz .bz2 .xz .zst .zip .tar"
OTHER_FORMATS = frozenset(f"{_ARRAYS} {_TABLES} {_OTHERS}".split())
"""Endings that would mislead the reader of a CSV file or a page. Others, as in `lr0.01`, name no format."""


def user_path(given: PathLike) -> Path:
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


def cache_folders() -> list[Path]:
    """For files that can be rebuilt, best first. A compute node may have a read-only home."""
    chosen = os.environ.get("PRETRAIN_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [
        Path(chosen) if chosen else Path(home, "pretrain"),
        Path(tempfile.gettempdir(), f"pretrain-cache-{os.getuid()}"),
    ]


def name_for(*parts: object) -> str:
    """A short file name that stands for these."""
    return hashlib.sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:16]


def scratch_folder() -> Path | None:
    """Where a job keeps its copies of data. Settings go on naming the originals."""
    name = os.environ.get("PRETRAIN_SCRATCH")
    return Path(name) if name else None


def copy_of(path: str, scratch: Path) -> Path:
    return scratch / "data" / path.lstrip(os.sep)


def original_of(path: Path) -> Path:
    """What lies beside a source is not copied with it. A path that is no copy comes back as it is."""
    scratch = scratch_folder()
    if scratch and path.is_relative_to(copies := copy_of("", scratch)):
        return os.sep / path.relative_to(copies)
    return path


def mark_as_staged(path: str, scratch: Path) -> None:
    _marker(path, scratch).touch()


def staged_path(path: str) -> str:
    """The copy of a source's path or pattern if it is whole, and else the original."""
    scratch = scratch_folder()
    return str(copy_of(path, scratch)) if scratch and _marker(path, scratch).exists() else path


def _marker(path: str, scratch: Path) -> Path:
    return scratch / f"staged-{name_for(path)}"
