"""Which weights each fine-tune began with."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pretrain.report.recorded import RecordedRun, read_run
from pretrain.runs.folder import RunFolder

_CHECKPOINT = re.compile(r"(.*)/checkpoints/((?:abandoned/)?[^/]+)\.ckpt", re.DOTALL)


class Origin(NamedTuple):
    source: RecordedRun | str
    """A name, for weights whose run is not known: a file, an export, a model on the hub."""
    checkpoint: str = ""
    """Empty for the weights that the run finished with."""


class Lineage:
    def __init__(self, runs: Sequence[RecordedRun], root: Path) -> None:
        """Parents that are not among the runs are read from where they lie, and named from the root."""
        self.root = root
        self.outside: list[RecordedRun] = []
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
            stages.insert(0, (self._origin_of(source), source))
            source = stages[0][0].source
        return stages

    def _origin_of(self, run: RecordedRun) -> Origin:
        name, which = str(run.settings["model.init_from"]), str(run.settings.get("model.init_from_step", "last"))
        folder = name
        if file := _CHECKPOINT.fullmatch(name):
            folder, which = file[1], re.sub(r"^(step|milestone)-0*(?=\d)", "", file[2])
        parent = self._parent_in(folder, run)
        if parent and which == "last":  # it may have gone on since
            which = str([save.step for save in parent.saves if save.time <= run.began][-1])
        # A callback may have finished it before its last step.
        end = (parent.step if parent.state == "finished" else parent.total_steps) if parent else "last"
        is_final = which == str(end)
        parts = [] if is_final else [f"step {int(which):,}" if which.isdecimal() else which]
        if run.settings.get("model.init_from_ema"):
            parts.append("EMA")
        return Origin(parent or folder, ", ".join(parts))

    def _parent_in(self, folder: str, child: RecordedRun) -> RecordedRun | None:
        """Folders get moved, copied and used again. The parent is a run that lay there, and had saved by then."""

        def fits(run: RecordedRun | None) -> bool:
            return bool(run and run.began < child.began and any(save.time <= child.began for save in run.saves))

        real = os.path.realpath(folder)
        given = [self._here[real]] if real in self._here and self._here[real] not in self.outside else []
        if parent := next(filter(fits, [*given, *self._once_here[folder]]), None):
            return parent
        if real not in self._here and os.path.isabs(folder) and os.path.exists(RunFolder(folder).events):
            self._here[real] = read_run(Path(folder), self.root)
            self.outside.append(self._here[real])
        return self._here[real] if fits(self._here.get(real)) else None
