"""The marker that keeps a half-written set from being taken for a whole one, and half-written files."""

import glob
from contextlib import suppress
from pathlib import Path

from pretrain.errors import InputError
from pretrain.scratch import original_of


def marker_of(folder: Path, split: str = "") -> Path:
    """Not hidden, so that `cp folder/*` takes it along. A render has no split."""
    return folder / f"UNFINISHED{'-' * bool(split)}{split}.txt"


def unfinished_splits(folder: Path) -> list[str]:
    """Those whose shards are being packed."""
    return sorted(marker.stem.partition("-")[2] for marker in folder.glob(marker_of(folder, "*").name))


def refuse_unfinished(folder: Path, split: str = "") -> None:
    if marker_of(original_of(folder), split).exists():
        what, command = (f"the {split} shards in {folder} are", "shard") if split else (f"{folder} is", "render")
        raise InputError(f"{what} only partly written. Run the same `pretrain data {command}` again to finish.")


def remove_partials_of(target: Path) -> None:
    """What killed writers of this file left, in a folder where others may be writing theirs."""
    with suppress(OSError):
        for path in target.parent.glob(f".{glob.escape(target.name[:100])}.{'[0-9a-f]' * 8}.partial"):
            path.unlink()
