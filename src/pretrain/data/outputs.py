"""Knows the folders that pretrain itself writes, so that one among a user's data is not taken for a class."""

import os
import re
from pathlib import Path

from pretrain.data.decode import is_image_name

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
