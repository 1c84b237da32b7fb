"""A row whose length was raised: its finished run goes on, and the fine-tunes of its former weights are set aside."""

import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.campaign.table import Table
from pretrain.report.recorded import RecordedRun
from pretrain.runs.files import make_folder
from pretrain.runs.folder import RunFolder

LENGTHS = ("trainer.max_epochs", "trainer.max_steps")


class Extension(NamedTuple):
    total_steps: int | None
    """None if there will be none."""
    text: str = ""
    """What will happen, or else the end of a sentence that says why not."""


def extension_of(found: RecordedRun, finished_with: int, stored: dict[str, Any], wanted: dict[str, Any]) -> Extension:
    """`stored` are the settings of the run's last attempt, and `wanted` the row's."""
    if _is_in_steps(wanted):
        total = wanted["trainer.max_steps"]
    elif _is_in_steps(stored) or not (stored["trainer.max_epochs"] and wanted["trainer.max_epochs"]):
        return Extension(None, ". To extend it, raise trainer.max_steps")  # only its data could tell an epoch's steps
    else:
        total = found.total_steps // stored["trainer.max_epochs"] * wanted["trainer.max_epochs"]
    if total <= finished_with:
        return Extension(None, ", and a finished run cannot be shortened" * (total < finished_with))
    if not RunFolder(found.path).checkpoint_steps():
        return Extension(None, ", and no checkpoint to extend it from")
    caution = "That is not the same as a run that was this long from the start; for one, give the row a new name"
    steps = min(found.step, finished_with)  # a callback may have stopped it early
    return Extension(total, f"it finished with {steps:,} steps, and will be extended to {total:,}. {caution}")


def _is_in_steps(settings: dict[str, Any]) -> bool:
    return settings["trainer.max_steps"] not in (None, -1)


def superseded_folder(table: Table, name: str) -> Path:
    """Hidden, so that the campaign's report passes over it."""
    return Path(table.folder, ".superseded", name)


def set_aside(table: Table, name: str) -> None:
    make_folder(folder := superseded_folder(table, name))
    os.rename(table.run_dir(name), next(path for at in itertools.count(1) if not (path := folder / str(at)).exists()))
