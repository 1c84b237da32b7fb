"""Knows the folders that pretrain writes, so that none is taken for a class, nor a half-written set for whole."""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

from pretrain.data.files.decode import is_image_name
from pretrain.errors import InputError
from pretrain.host.paths import original_of

# Of a run or a job that waits, a tuning study, a campaign, an export and a prediction.
_MARKS = re.compile(
    r"(.*/)?(events\.jsonl|job\.log|jobs/\d+/job\.json|lease/\d+|trials\.json|_campaign/.*"
    r"|model\.safetensors|\.export-.*/.*|predictions\.csv)"
)
_OF_A_RUN = ("checkpoints", "evaluations", "inbox", "jobs", "lease", "tensorboard")


def is_output(folder: Path) -> bool:
    """It holds something that pretrain wrote, at any depth, and no image. So passing over it never loses one."""
    is_marked = folder.name in _OF_A_RUN and any(
        os.path.lexists(folder.parent / name) for name in ("events.jsonl", "job.log")
    )
    seen = set()
    for at, folders, files in os.walk(folder, followlinks=True):
        if any(map(is_image_name, files)):
            return False
        if (real := os.path.realpath(at)) in seen:
            folders.clear()
        seen.add(real)
        within = Path(at).relative_to(folder.parent)
        is_marked = is_marked or any(_MARKS.fullmatch(f"{within}/{name}") for name in files)
    return is_marked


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
