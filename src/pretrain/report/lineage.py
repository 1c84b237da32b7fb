"""Which weights each fine-tune began with, and the settings that those weights had seen by then."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pretrain.report.attempts import Save, save_at
from pretrain.report.recipes import Recipe
from pretrain.report.recorded import RecordedRun, read_run
from pretrain.runs.folder import RunFolder

_CHECKPOINT = re.compile(r"(.*)/checkpoints/((?:abandoned/)?[^/]+)\.ckpt", re.DOTALL)
_NOT_KNOWN = "not known"


class Origin(NamedTuple):
    source: RecordedRun | str
    """A name, for weights whose run is not known: a file, an export, a model on the hub."""
    checkpoint: str = ""
    """Empty for the weights that the run finished with."""
    recipe: Recipe | None = None
    """As it was at that checkpoint."""
    is_current: bool = False
    """The same settings would take the same weights today."""


class Lineage:
    def __init__(self, runs: Sequence[RecordedRun], root: Path) -> None:
        """Parents that are not among the runs are read from where they lie, and named from the root."""
        self.root = root
        self._runs = dict.fromkeys(runs)
        self._parents: dict[RecordedRun, None] = {}
        self.notes: dict[str, None] = {}
        self._here = {os.path.realpath(run.path): run for run in runs}
        self._once_here = defaultdict(list)
        for run in runs:
            for home in run.homes:
                self._once_here[home].append(run)

    def stages_of(self, run: RecordedRun) -> list[tuple[Origin, RecordedRun]]:
        """The fine-tunes from a pre-training up to this one, each with its origin. Empty for any other run."""
        stages: list[tuple[Origin, RecordedRun]] = []
        source: RecordedRun | str = run
        while isinstance(source, RecordedRun) and source.settings.get("model.init_from"):
            if any(source is each for _, each in stages):  # only folders that were edited can make a circle
                return [(Origin(str(run.settings["model.init_from"])), run)]
            stages.insert(0, (self.origin_of(source), source))
            source = stages[0][0].source
        return stages

    def origin_of(self, run: RecordedRun) -> Origin:
        folder, which = _split(str(run.settings["model.init_from"]), run.settings.get("model.init_from_step", "last"))
        if fork := run.recipe["ckpt_path"]:  # the run that it continues took the weights
            if (first := self._run_in(_split(str(fork), "last")[0], run)) and first.settings.get("model.init_from"):
                return self.origin_of(first)
            origin = self._unknown(folder, which, f"{run.name} continues {fork}, which is gone or replaced")
        elif run.first_weights:
            origin = self._as_recorded(run.first_weights, folder, which)
        else:
            origin = self._by_the_clock(run, folder, which)
        if isinstance(origin.source, RecordedRun):
            self._parents[origin.source] = None
        parts = (origin.checkpoint, "EMA" * bool(run.settings.get("model.init_from_ema")))
        return origin._replace(checkpoint=", ".join(filter(None, parts)))

    def _as_recorded(self, taken: Save, folder: str, which: str) -> Origin:
        """No clock is compared, since those of two nodes may differ."""
        runs = filter(None, [self._read(folder), *self._once_here[folder], *self._runs])
        for parent in sorted(runs, key=lambda each: each not in self._runs):  # a copy that was given, not its original
            for save in (each for each in parent.saves if (each.step, each.time) == (taken.step, taken.time)):
                return _origin_at(parent, save, which)
        return Origin(folder, f"step {taken.step:,}", taken.recipe)

    def _by_the_clock(self, run: RecordedRun, folder: str, which: str) -> Origin:
        """Release 0.1.0 did not record what it took. Nor is there anything to record of others' weights."""
        parent = self._run_in(folder, run)
        if not (parent and (save := save_at(parent.saves, which, run.began))):
            is_a_run = parent or os.path.exists(RunFolder(folder).events)
            is_lost = os.path.isabs(folder) and (is_a_run or not os.path.exists(folder))
            return self._unknown(folder, which, f"{folder} no longer shows what was taken from it" * bool(is_lost))
        if not _trained_in(parent, folder):
            self.notes[f"{parent.name} is taken for the run that lay in {folder}, though it trained elsewhere."] = None
        first = save_at(parent.saves, which, run.started) or save
        if first.step == save.step:
            return _origin_at(parent, save, which)
        self.notes[f"{parent.name} saved while {run.name} started, so its checkpoint is not known for sure."] = None
        recipe = {key: value if first.recipe[key] == value else _NOT_KNOWN for key, value in save.recipe.items()}
        return Origin(parent, f"step {first.step:,} to {save.step:,}", recipe)

    def _unknown(self, folder: str, which: str, why: str) -> Origin:
        if why:
            self.notes[f"{why}, so the settings of those weights are not known."] = None
        return Origin(folder, f"step {int(which):,}" if which.isdecimal() else "" if which == "last" else which)

    def _run_in(self, folder: str, child: RecordedRun) -> RecordedRun | None:
        """Folders get moved, copied and used again. The parent lies or lay there, and had saved by then."""
        runs = filter(None, [self._read(folder), *self._once_here[folder]])
        fitting = (run for run in runs if run.began < child.began and save_at(run.saves, "last", child.began))
        return min(fitting, key=lambda run: (not _trained_in(run, folder), run not in self._runs), default=None)

    def _read(self, folder: str) -> RecordedRun | None:
        real = os.path.realpath(folder)
        if real not in self._here and os.path.isabs(folder) and os.path.exists(RunFolder(folder).events):
            self._here[real] = read_run(Path(folder), self.root)
        return self._here.get(real)

    @property
    def outside(self) -> list[RecordedRun]:
        return [run for run in self._parents if run not in self._runs]


def _split(name: str, which: object) -> tuple[str, str]:
    """A run's folder, and `last`, `best` or a step."""
    file = _CHECKPOINT.fullmatch(name)
    return (file[1], re.sub(r"^(step|milestone|annealed)-0*(?=\d)", "", file[2])) if file else (name, str(which))


def _trained_in(run: RecordedRun, folder: str) -> bool:
    return os.path.realpath(folder) in map(os.path.realpath, run.homes)


def _origin_at(parent: RecordedRun, save: Save, which: str) -> Origin:
    today = save_at(parent.saves, which, math.inf)
    is_current = save.lost == math.inf and today is not None and today.step == save.step
    # A callback may have finished it before its last step.
    end = parent.step if parent.state == "finished" else parent.total_steps
    label = f"step {save.step:,}" + ", since rolled back" * (save.lost < math.inf)
    if is_current and which == "best":
        label = save.monitored.best_label
    elif save.lost == math.inf and save.step == end and save.recipe == parent.recipe:
        label = ""
    return Origin(parent, label, save.recipe, is_current)
