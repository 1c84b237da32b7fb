"""Whether the run in a row's folder is the one that the row describes. If not, its score is not the row's."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.campaign.checks import Checker
from pretrain.campaign.lengthening import LENGTHS, extension_of, superseded_folder
from pretrain.campaign.state import MEND, Entry
from pretrain.campaign.table import CampaignPaths, Run, Table
from pretrain.errors import InputError, some_of
from pretrain.jobs.paths import matches_of
from pretrain.recovery.changes import decides_result
from pretrain.report.attempts import EARLIER
from pretrain.report.lineage import Lineage
from pretrain.report.recipes import ALSO_SHOWN, name_of_set
from pretrain.report.recorded import RecordedRun, read_run
from pretrain.report.status import RunStatus, status_of
from pretrain.runs.folder import RunFolder
from pretrain.settings.keys import flat_values
from pretrain.settings.layers import Assignment
from pretrain.settings.measuring import measured_values
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import ARCHITECTURE, FOR_TRAINING, Settings
from pretrain.settings.tables import TABLE_OPTIONS, has_table_options

_DEFAULTS = flat_values(Settings())
_OF_WEIGHTS = ("model.init_from", "model.class_names", "ckpt_path")
_SOURCES = ("data.train", "data.val", "probe.train", "probe.val")
_PATHS = (*_SOURCES, *(f"{key}.root" for key in _SOURCES), *_OF_WEIGHTS, "objective.teacher")
_SAMPLED_FILES, _SAMPLED_BYTES = 64, 1 << 16
_MOST_LISTED = 8


class Comparison(NamedTuple):
    mismatch: str = ""
    """How the folder's run differs from the row."""
    doubts: tuple[str, ...] = ()
    """What a reader of its score should know."""
    is_finished: bool = False
    extension: str = ""
    """How the finished run will be lengthened, if its length is all that the row has changed."""
    outdated: str = ""
    """Why a fine-tune will be made again, if only its parent's extension stands against it."""
    total_steps: int | None = None
    """After the extension."""

    @property
    def refusal(self) -> str | None:
        return f"{self.mismatch}. {MEND}" if self.mismatch and self.is_finished else None

    @property
    def outlook(self) -> str:
        return self.extension or self.outdated

    @property
    def warnings(self) -> list[str]:
        mixed = f"{self.mismatch}. It goes on from that checkpoint if it can; for a clean run, give it a new name"
        return [*[mixed] * bool(self.mismatch and not self.is_finished), *self.doubts]


class Mismatches:
    """Reads each folder once, so it is for one look at a table."""

    def __init__(self, paths: CampaignPaths, table: Table, entries: Mapping[str, Entry]) -> None:
        self.checker, self.table, self.entries = Checker(paths, table), table, entries
        self._recorded, self._compared = cache(self._read), cache(self._compare)
        self._statuses: dict[str, RunStatus | None] = {}

    def of(self, name: str, status: RunStatus | None = None) -> Comparison:
        """`status` is the run's, if the caller has just read it."""
        self._statuses[name] = status or self._statuses.get(name)
        return self._compared(name) if name in self.table.runs else Comparison()

    def paths_as_trained(self, name: str) -> list[Assignment]:
        """A resume refuses other paths to its first weights, but a finished run needs none, and may have moved."""
        stored = self._recorded(name).settings if self.of(name).is_finished else {}
        return [Assignment(key, stored[key], "its folder") for key in _OF_WEIGHTS if key in stored]

    def _read(self, name: str) -> RecordedRun:
        path, root = Path(self.table.run_dir(name)), Path(self.table.folder)
        status = self._statuses[name] = self._statuses.get(name) or status_of(RunFolder(path))
        return read_run(path, root, with_loss=False, status=status)

    def _compare(self, name: str) -> Comparison:
        if not os.path.isdir(self.table.run_dir(name)):
            return Comparison()
        run, found = self.table.runs[name], self._recorded(name)
        if not found.saves and (found.state != "finished" or not found.settings):  # there is nothing to go on from
            return Comparison()
        stored = _DEFAULTS | found.settings | {"ckpt_path": found.recipe["ckpt_path"]}
        try:
            wanted = self._wanted(run, stored, found.inherited)
        except InputError:
            return Comparison(doubts=("its settings cannot be read, so its folder's are not compared with them",))
        differing, doubts = {}, []
        if _is_of_first_linear_probe(run, found) and wanted["data.image_size"] != stored["data.image_size"]:
            doubts.append(
                "it was trained at 224 px, as finetune/linear-probe then said. A new run takes its weights' size"
            )
            wanted["data.image_size"] = stored["data.image_size"]
        stored, wanted = _with_tables_flat(stored), _with_tables_flat(wanted)
        # A probe that was only added or dropped leaves no wrong score.
        of_scores = ("trainer.limit_val_batches", *["probe."] * bool(stored["probe.train"] and wanted["probe.train"]))
        for key, new in wanted.items():
            old, is_decisive = stored[key], decides_result(key) or key.startswith(of_scores)
            if old == new or (key == "model.init_from" and run.parent) or (key, new) == ("ckpt_path", None):
                continue
            are_paths = key in _PATHS and isinstance(old, str) and isinstance(new, str) and os.path.isabs(old)
            if are_paths and _is_same_place(old, new, stored["run_dir"], wanted["run_dir"]):
                continue
            if are_paths and _may_have_moved(key, old, new):
                doubts.append(f"its {key} was {old}, which is taken to be the same as {new}")
            elif is_decisive:
                differing[key] = f"{key} {_shown(old)} (the row has {_shown(new)})"
            elif key in (*ALSO_SHOWN, "checkpoint.monitor", "metrics", "probe.train"):
                doubts.append(f"it was trained with {key} {_shown(old)} (the row has {_shown(new)})")
        if found.recipe[EARLIER]:
            doubts.append(f"it was trained with {found.recipe[EARLIER]}")
        is_finished, status = found.state == "finished", self._statuses[name]
        of_parent, is_outdated = self._of_parent(run, found)
        causes = [f"its folder holds a run with {some_of(differing.values(), _MOST_LISTED)}"] * bool(differing)
        if differing.keys() <= set(LENGTHS) and is_outdated:
            place = superseded_folder(self.table, name)
            return Comparison(
                is_finished=is_finished, outdated=f"{of_parent}. It will start again, and its folder moves into {place}"
            )
        if is_finished and status and status.cut and not of_parent:
            if not differing and self.entries.get(name, Entry()).goes_on_after == status.finish_by:
                text = f"it was {status.cut}, and will go on from there"
                return Comparison("", tuple(doubts), True, text, total_steps=status.total_steps)
        elif differing.keys() <= set(LENGTHS) and is_finished and not of_parent:
            # The result's length, since an extension that has just begun is in the events first.
            extension = extension_of(found, (status and status.total_steps) or found.total_steps, stored, wanted)
            if extension.total_steps:
                return Comparison("", tuple(doubts), True, extension.text, total_steps=extension.total_steps)
            causes = [f"{cause}{extension.text}" for cause in causes]
        return Comparison("; ".join(filter(None, [*causes, of_parent])), tuple(doubts), is_finished)

    def _wanted(self, run: Run, stored: dict[str, Any], recorded: dict[str, Any]) -> dict[str, Any]:
        layers, inherited = self.checker.layers_with_weights(run), {}
        if stored["model.init_from"] or stored["ckpt_path"]:
            theirs = self._recorded(run.parent).settings if run.parent else {}
            inherited = {key: (stored if key in ARCHITECTURE else stored | theirs)[key] for key in FOR_TRAINING}
            inherited |= recorded
        wanted = resolve([[Assignment(*each, "its weights") for each in inherited.items()], *layers])
        return flat_values(wanted.settings) | measured_values(replace(wanted, layers=layers), stored)

    def _of_parent(self, run: Run, found: RecordedRun) -> tuple[str, bool]:
        """What is wrong with its first weights, and whether that comes of an extension, so that it is made again."""
        if not run.parent:
            return "", False
        parent, taken = self._recorded(run.parent), found.settings.get("model.init_from")
        origin = Lineage([parent], Path(self.table.folder)).origin_of(found) if taken else None
        if origin is None or (origin.source is not parent and os.path.basename(str(taken)) != run.parent):
            return f"its folder holds a run that began with {taken or 'random weights'}, not with {run.parent}", False
        theirs, verdict = self.of(run.parent), self.entries.get(run.parent, Entry()).verdict
        # A parent that someone trains on by hand will not be finished by the campaign.
        is_sound = not theirs.refusal and (parent.state == "finished" or verdict != "finished")
        was_superseded = is_sound and os.path.isdir(superseded_folder(self.table, run.parent))
        if parent.saves and origin.source is not parent:
            return f"it began with another run than the one that is now in {run.parent}", was_superseded
        if parent.saves and not origin.is_current:
            was_extended = any((origin.recipe or parent.recipe)[key] != parent.recipe[key] for key in LENGTHS)
            cause = f"it began with {run.parent} ({origin.checkpoint}), which has been trained on since"
            return cause, is_sound and (was_extended or parent.went_on)
        # A parent may be deleted once it has served, as long as it stays away.
        if theirs.outdated or not (parent.saves or "finished" in (parent.state, verdict)):
            is_outdated = was_superseded or bool(theirs.outdated)
            return f"it began with an earlier run of {run.parent}, which is to be trained anew", is_outdated
        if theirs.mismatch:
            return f"it began with {run.parent}, whose folder does not match its row", False
        is_extended = theirs.extension or (parent.saves and parent.state != "finished")
        if is_extended and found.settings.get("model.init_from_step", "last") == "last":
            return f"it began with the last weights of {run.parent}, which is being extended", is_sound
        return "", False


def _is_of_first_linear_probe(run: Run, found: RecordedRun) -> bool:
    """In release 0.1.0, which recorded nothing as inherited, that recipe set 224 px. The row has not changed since."""
    is_left_to_it = "finetune/linear-probe" in run.configs[-1:] and all(
        each.key != "data.image_size" for each in run.overrides
    )
    return is_left_to_it and not found.inherited and found.settings.get("data.image_size") == 224


def _with_tables_flat(settings: dict[str, Any]) -> dict[str, Any]:
    """So that a table's paths are compared as paths."""
    flat = dict(settings)
    for key in _SOURCES:
        options = settings[key] if has_table_options(settings[key]) else {"table": settings[key]}
        flat |= {key: options["table"]} | {f"{key}.{name}": options.get(name) for name in TABLE_OPTIONS}
    return flat


def _is_same_place(old: str, new: str, old_run_dir: str, new_run_dir: str) -> bool:
    """Also if it was moved or copied together with the run."""
    is_as_near = os.path.relpath(old, old_run_dir) == os.path.relpath(new, new_run_dir)
    return is_as_near or os.path.realpath(old) == os.path.realpath(os.path.expanduser(new))


def _may_have_moved(key: str, old: str, new: str) -> bool:
    """Only a dry run can tell data by its content. A container may see neither path."""
    old_name, new_name = ((name_of_set({"data.train": path}), os.path.basename(path)) for path in (old, new))
    if key.startswith(_SOURCES) and old_name == new_name:
        return not _are_other_files(old, os.path.abspath(new))
    return os.path.exists(new) and not os.path.exists(old)


@cache
def _are_other_files(old: str, new: str) -> bool:
    """False unless both can be read."""
    with suppress(OSError, InputError):
        samples = [list(_sample(matches_of(path), _SAMPLED_FILES)) for path in (old, new)]
        if all(any(isinstance(each, bytes) for each in sample) for sample in samples):
            return samples[0] != samples[1]
    return False


def _sample(paths: list[str], files: int) -> Iterator[list[str] | bytes]:
    """The listings on the way to about that many files, and their first bytes. A whole tree may take minutes."""
    chosen = paths[:: math.ceil(len(paths) / files) or 1]
    yield [os.path.basename(path) for path in paths]
    for path in chosen:
        if os.path.isdir(path):
            visible = [each for each in os.scandir(path) if not each.name.startswith(".")]
            inside = sorted(each.path for each in visible if "." in each.name or each.is_dir())
            yield from _sample(inside, files // len(chosen))
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                yield file.read(_SAMPLED_BYTES)


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.200}"
