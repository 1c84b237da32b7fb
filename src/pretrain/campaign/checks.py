"""All that can be found wrong with a table's runs without torch."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from pretrain.campaign.state import State
from pretrain.campaign.table import CampaignPaths, Override, Run, Table
from pretrain.errors import InputError, counted, some_of
from pretrain.host.paths import missing_path
from pretrain.jobs.paths import input_paths, matches_of
from pretrain.report.status import status_of
from pretrain.runs.folder import RunFolder
from pretrain.settings.layers import Assignment, Layer, layers_from
from pretrain.settings.limits import MOST_PROBLEMS
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings

Finding = tuple[Run, str]
_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")
_OURS = {
    "run_dir": "Each run lives in the campaign's folder, under its name.",
    "config": "Give it beside overrides.",
    "gpus": "Give the run's gpus beside overrides.",
    "trainer.num_nodes": "Give the run's nodes beside overrides.",
}


class Checker:
    def __init__(self, paths: CampaignPaths, table: Table) -> None:
        self.paths, self.table = paths, table
        # The runs of a grid share most of what there is to read.
        self._config_layers = _once(lambda word: layers_from([f"--config={word}"])[:-1])
        self._assignments, self._unreachable = _once(self._assignments_of), cache(_why_unreachable)

    def layers(self, run: Run) -> list[Layer]:
        """What `pretrain fit` will make of the run's arguments, but for its parent's weights."""
        flags = [each for override in run.overrides for each in self._assignments(override)]
        flags.append(Assignment("run_dir", self.table.run_dir(run.name), self.paths.given))
        return [*(layer for word in run.configs for layer in self._config_layers(word)), flags]

    def layers_with_weights(self, run: Run) -> list[Layer]:
        weights = [[Assignment("model.init_from", self.table.run_dir(run.parent), "from")]] if run.parent else []
        return [*self.layers(run), *weights]

    def of_runs(self, runs: Iterable[Run]) -> Iterator[Finding]:
        """Stops once there are enough different problems to go on with."""
        different: set[str] = set()
        for run in runs:
            for problem in self.of_run(run):
                different.add(problem)
                yield run, problem
            if len(different) >= MOST_PROBLEMS:
                return

    def of_run(self, run: Run) -> Iterator[str]:
        for key, _, _ in run.overrides:
            if key in _OURS or (key == "model.init_from" and run.parent):
                yield f"{key} cannot be an override. {_OURS.get(key, 'It follows from `from`.')}"
        try:
            RunFolder(self.table.run_dir(run.name)).check_usable()
        except InputError as error:
            yield str(error).replace(self.table.run_dir(run.name), self.table.run_dir("NAME"), 1)
        except OSError as error:
            yield f"cannot use the folder {self.table.folder:.100}: {error.strerror}. Choose another."
        try:
            yield from self._of_settings(run, resolve(self.layers(run)).settings)
        except InputError as error:
            yield from str(error).splitlines()

    def of_campaign(self, state: State | None, now: float) -> Iterator[str]:
        table, own = self.table, self.paths.own
        existing = next(path for path in (own, *own.parents) if os.path.lexists(path))
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            yield f"cannot write to {existing}, where the campaign keeps its state. Get access, or move the file."
        if not state and table.stops_at(now) <= now:
            yield "the campaign's end has passed, or is nearer than stop_before. Set a later one."
        if table.hook and "/" in table.hook[0] and not shutil.which(os.path.expanduser(table.hook[0])):
            yield f"the hook {table.hook[0]} is missing or not executable. Check its path, and chmod +x it."
        if table.scheduler == "local" and (table.account or table.queue or table.reservation):
            yield "the site local has no account, queue or reservation. Remove them, or name a cluster's site."
        if state and state.serial and table.folder != state.table.folder:
            yield f"folder cannot change, since runs have begun in {state.table.folder}. Set it back."
        if state and state.submissions and table.site != state.table.site:
            yield f"site cannot change while there are jobs at {state.table.site}. Cancel them first."

    def of_request(self, run: Run) -> Iterator[str]:
        table = self.table
        if run.size > table.gpu_budget:
            yield f"it needs {counted(run.size, table.unit)}, and gpu_budget is {table.gpu_budget:,}. Change either."
        if table.scheduler == "local" and run.nodes > 1:
            yield f"it asks for {run.nodes:,} nodes, and the site local has one. Set nodes to 1."
        if table.scheduler != "local" and not (run.walltime or table.end or table.lasts):
            yield "it has no walltime. Give one, here or under defaults, or give the campaign an end."

    def _of_settings(self, run: Run, settings: Settings) -> Iterator[str]:
        if not settings.data.train:
            yield "it has no data.train. Give a config that has, or add it to the overrides."
        if not (settings.model.arch or settings.model.init_from or run.parent):
            yield "it has no model. Name the run that it starts from in `from`, or set model.arch."
        if settings.dry_run or settings.detach or settings.gpus or settings.trainer.fast_dev_run:
            yield "dry_run, detach, gpus and trainer.fast_dev_run are not for a campaign's runs. Turn them off."
        if run.parent:
            settings = replace(settings, model=replace(settings.model, init_from=None))
        paths = input_paths(settings)
        if (teacher := paths.get("objective.teacher")) and (row := self._unfinished_row_at(teacher)):
            del paths["objective.teacher"]
            yield (
                f"its objective.teacher is the run {row}, and a campaign waits only for what `from` names. "
                f"Add this row once {row} has finished."
            )
        yield from filter(None, (self._unreachable(key, path) for key, path in paths.items()))

    def _unfinished_row_at(self, path: str) -> str | None:
        name = os.path.relpath(os.path.realpath(path), os.path.realpath(self.table.folder)).split(os.sep)[0]
        is_unfinished = name in self.table.runs and status_of(RunFolder(self.table.run_dir(name))).state != "finished"
        return name if is_unfinished else None

    def _assignments_of(self, override: Override) -> Layer:
        origin = f"{self.paths.given}:{override.line}"
        try:
            return [each._replace(origin=origin) for each in layers_from([override.flag])[-1]]
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None


def _once(read: Callable[[_Key], _Value]) -> Callable[[_Key], _Value]:
    """A cache that keeps refusals too, which are the slowest to come by."""

    @cache
    def outcome(key: _Key) -> _Value | InputError:
        try:
            return read(key)
        except InputError as error:
            return error

    def remembered(key: _Key) -> _Value:
        if isinstance(found := outcome(key), InputError):
            raise InputError(str(found))
        return found

    return remembered


def _why_unreachable(key: str, path: str) -> str | None:
    if not (matches := matches_of(path)):
        for folder in Path(path).parents:
            if os.path.isdir(folder) and not os.access(folder, os.X_OK):
                return f"{key}: cannot enter {folder}. Ask its owner for access."
        return str(missing_path(f"{key}:", Path(path)))
    closed_files = [each for each in matches if not os.access(each, os.R_OK | os.X_OK * os.path.isdir(each))]
    return f"{key}: cannot read {some_of(closed_files)}. Ask its owner for access." if closed_files else None


def as_lines(file: str, findings: Iterable[Finding]) -> list[str]:
    """A problem that many runs share is told once."""
    sharing: dict[str, dict[str, Run]] = defaultdict(dict)
    for run, problem in findings:
        sharing[problem][run.name] = run
    return [
        f"{problem} ({some_of(runs)})"
        if problem.startswith(f"{file}:")
        else f"{file}:{next(iter(runs.values())).line}: {some_of(runs)}: {problem}"
        for problem, runs in sharing.items()
    ]
