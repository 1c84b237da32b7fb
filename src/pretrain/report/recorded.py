"""Reads what a report needs out of run folders. Whatever is wrong with one is told, and stops no other."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from pretrain.errors import InputError, RunError, counted, refuse_newer, some_of
from pretrain.host.paths import natural_order
from pretrain.jobs.records import JobRecord, past_jobs
from pretrain.report.attempts import (
    EARLIER,
    Attempt,
    Curve,
    Incident,
    Save,
    attempts_in,
    incidents_in,
    number_in,
    recipes_of,
    saves_of,
)
from pretrain.report.goodput import Usage
from pretrain.report.recipes import Recipe, differences, recipe_in
from pretrain.report.status import MALFORMED, RunStatus, find_runs, main_score, status_of
from pretrain.runs.evaluations import Evaluation
from pretrain.runs.folder import RUN_FORMAT, Event, RunFolder
from pretrain.runs.scores import MAJORITY, Monitored


@dataclass(eq=False)
class RecordedRun:
    name: str
    path: Path
    state: str
    notes: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    """Empty, like all that follows, if it is unreadable or has not begun."""
    recipe: Recipe = field(default_factory=dict)
    step: int = 0
    total_steps: int = 0
    monitored: Monitored = field(default_factory=Monitored)
    scores: dict[str, float] = field(default_factory=dict)
    """All that it computes, the monitored one first. They are NaN until it has finished."""
    best: float = math.nan
    """Of the monitored one."""
    majority: float | None = None
    """The top-1 of always naming the largest class."""
    collapse: str | None = None
    """What its last validation said about one."""
    cut_to: int | None = None
    """The step at which finish_by ends it."""
    went_on: bool = False
    """It had finished cut, and went on from before that cooldown."""
    on_gpu: bool = False
    began: float = 0.0
    """When it had taken its first weights."""
    started: float = 0.0
    """When it had not yet."""
    first_weights: Save | None = None
    """The checkpoint that it took them from, if that was one of ours."""
    inherited: dict[str, Any] = field(default_factory=dict)
    """What it would have taken from them, had the user set none of it. Release 0.1.0 did not record it."""
    homes: frozenset[str] = frozenset()
    """Where the folder lay while it trained."""
    saves: list[Save] = field(default_factory=list)
    curves: dict[str, Curve] = field(default_factory=dict)
    """`loss` for training, and `validation NAME` for each score."""
    incidents: list[Incident] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    best_step: int | None = None
    evaluations: list[Evaluation] = field(default_factory=list)
    """Of weights that its present ones build on."""
    recipes: list[tuple[int, Recipe]] = field(default_factory=list)
    """Of each attempt, with the step up to which its work was kept."""

    @property
    def outcome(self) -> str:
        return "collapsed" if self.collapse and self.state == "finished" else self.state

    @property
    def all_scores(self) -> list[Mapping[str, Any]]:
        """Of its last validation, and of each test."""
        return [self.scores, *(test.scores for test in self.evaluations)]

    def marked(self, name: str) -> str:
        """The name of a row or a column that holds its scores, or those of its fine-tunes."""
        cut = f" (cut to {self.cut_to:,} of {self.total_steps:,} steps)" if self.cut_to else ""
        return name + cut + " (collapsed)" * bool(self.collapse)

    def recipe_at(self, step: int) -> Recipe:
        return next((recipe for kept_until, recipe in self.recipes if step <= kept_until), self.recipe)


def read_runs(paths: Sequence[Path]) -> tuple[list[RecordedRun], Path]:
    """Also the folder that their names start from."""
    found = {os.path.realpath(each): os.path.abspath(each) for path in paths for each in _folders_in(path)}
    root = Path(os.path.commonpath([os.path.dirname(each) for each in found.values()]))
    return [read_run(Path(each), root) for each in sorted(found.values(), key=natural_order)], root


def read_run(path: Path, root: Path, with_loss: bool = True, status: RunStatus | None = None) -> RecordedRun:
    name, folder = os.path.relpath(path, root), RunFolder(path)
    try:
        return _read(name, folder, status or status_of(folder), with_loss)
    except OSError as error:
        cause = f"{Path(error.filename or path).name}: {error.strerror}."
    except RunError as error:
        cause = str(error)
    except MALFORMED as error:
        cause = f"its result or its events are not as pretrain writes them ({error!r})."
    return RecordedRun(name, path, "unreadable", [f"{name} is unreadable: {cause}"])


def _folders_in(path: Path) -> list[Path]:
    """The runs, and what is left of others beside them."""
    runs = [folder.path for folder in find_runs(path)]
    for parent in {run.parent for run in runs if run != path}:
        for folder in map(RunFolder, parent.glob("[!.]*")):
            if sum(map(os.path.exists, (folder.config, folder.events, folder.result, folder.checkpoints))) > 1:
                runs.append(folder.path)
    return runs


def _read(name: str, folder: RunFolder, status: RunStatus, with_loss: bool) -> RecordedRun:
    if status.state == "unreadable":
        raise InputError(status.reason)
    is_live, result = status.state in ("starting", "running"), folder.read_result()
    run, damaged = RecordedRun(name, folder.path, status.state), list[int]()
    attempts, jobs = attempts_in(_events(folder, damaged, with_loss), is_live), _jobs(folder, run)
    if not attempts and (result or damaged):
        raise InputError(f"{folder.events.name} is missing, or records no training.")
    if not result and attempts and (folder.result.exists() or attempts[-1].outcome):
        raise InputError(f"{folder.result.name} is missing or damaged.")
    if damaged:
        lines = f"{counted(len(damaged), 'damaged line')} ({some_of(map(str, damaged))})"
        run.notes.append(f"{name}: {folder.events.name} has {lines}, so its curves and times may have gaps.")
    run.usage = Usage.of(attempts, jobs)
    run.incidents = sorted([*incidents_in(attempts, is_live), *_bad_nodes(jobs)])
    if not attempts:
        run.state = "not begun"
        run.notes.append(f"{name} has not begun to train; see its {folder.log.name}.")
        return run
    _add_attempts(run, attempts)
    _add_evaluations(run, attempts, folder)
    _add_scores(run, attempts, result if run.state == "finished" else {})
    if run.state in ("failed", "died"):
        run.notes.append(f"{name} {run.state}: {status.reason}")
    if status.cut:
        run.cut_to = status.cut_to
        run.notes.append(f"{name} was {status.cut}.")
    if status.collapse:
        run.collapse = status.collapse
        run.notes.append(f"{name}: {status.collapse}")
    return run


def _add_attempts(run: RecordedRun, attempts: list[Attempt]) -> None:
    start = attempts[-1].start
    recipes = recipes_of(attempts)
    run.settings, run.recipe = start["settings"], recipes[-1]
    run.step, run.total_steps = attempts[-1].kept_until, int(start["total_steps"])
    run.went_on = any(each.ended_cut for each in attempts[:-1])
    run.on_gpu = bool(start.get("on_gpu"))
    first = min(reversed(attempts), key=lambda each: each.began.step)
    run.began = first.began.time
    heard = [each.last_heard for each in attempts if each.began.time < run.began]
    run.started = max([first.start.get("command_started") or run.began, *heard])
    if taken := first.start.get("first_weights"):
        step, recipe = int(taken["step"]), recipe_in(taken) | {EARLIER: None}
        run.first_weights = Save(step, number_in(taken["saved"]), math.inf, recipe)
    run.inherited = dict(first.start.get("inherited", {}))
    run.homes = frozenset(os.path.abspath(each.start["settings"]["run_dir"]) for each in attempts)
    run.saves = saves_of(attempts, recipes)
    run.recipes = [(each.kept_until, recipe) for each, recipe in zip(attempts, recipes, strict=True)]
    run.curves["loss"] = Curve.of((each.loss, each.kept_until) for each in attempts)
    for (before, old_recipe), (after, recipe) in pairwise(zip(attempts, recipes, strict=True)):
        if before.kept_until and (changed := differences([old_recipe | {EARLIER: None}, recipe | {EARLIER: None}])):
            listed = ", ".join(f"{key} from {old} to {new}" for key, (old, new) in changed.items())
            run.notes.append(f"{run.name} changed {listed} at step {after.began.step:,}.")
        if (
            before.outcome == "finished"
            and not before.ended_cut
            and after.start["total_steps"] > before.start["total_steps"]
        ):
            rates = "so its learning rates may not be those of a run that was this long from the start"
            run.notes.append(f"{run.name} was extended after it had finished at step {before.kept_until:,}, {rates}.")


def _add_scores(run: RecordedRun, attempts: list[Attempt], result: dict[str, Any]) -> None:
    last = [{}, *(scores for each in attempts for scores in each.validations.values())][-1]
    run.monitored, run.best_step = main_score(attempts[-1].monitored, last), result.get("best_step")
    run.best = number_in(result.get(run.monitored.best_key))
    run.majority = number_in(result[MAJORITY]) if MAJORITY in result else None
    for name in dict.fromkeys([run.monitored.name, *last]):
        run.scores[name] = number_in(result.get(name))
        run.curves[f"validation {name}"] = Curve.of((each.points_of(name), each.kept_until) for each in attempts)
    for before, after in pairwise(attempts):
        if before.kept_until and before.monitored != after.monitored:
            since = f"since step {after.began.step:,}, and before that {before.monitored.name}"
            run.notes.append(f"{run.name} has monitored {after.monitored.name} {since}. Its best is from then on.")


def _add_evaluations(run: RecordedRun, attempts: list[Attempt], folder: RunFolder) -> None:
    kept = {save for each in attempts for save in each.saves if save.step <= each.kept_until}
    for path in sorted(folder.evaluations.glob("[!.]*.json")):
        try:
            test = Evaluation.read(path)
            if (test.step, test.saved) in kept:
                run.evaluations.append(test)
                continue
            cause = f"the weights of step {test.step:,} that it scored were rolled back or replaced. Test again."
        except RunError as error:
            cause = str(error)
        except (OSError, *MALFORMED):
            cause = "it is unreadable."
        run.notes.append(f"{run.name}: {path.parent.name}/{path.name} is left out: {cause}")


def _events(folder: RunFolder, damaged: list[int], with_loss: bool) -> Iterator[Event]:
    """One at a time, since a long run has millions. Adds the numbers of unreadable lines to `damaged`."""
    with suppress(FileNotFoundError), folder.events.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not with_loss and line.startswith(b'{"event": "metrics"'):  # most of the file
                continue
            try:
                event = json.loads(line)
                is_whole = type(event["step"]) is int and math.isfinite(event["time"]) and "event" in event
            except MALFORMED:
                is_whole = False
            if is_whole:
                refuse_newer("it", event.get("format", RUN_FORMAT), RUN_FORMAT)
                yield event
            elif line.endswith(b"\n"):  # else it is being written, or a kill cut it short
                damaged.append(number)


def _jobs(folder: RunFolder, run: RecordedRun) -> list[JobRecord]:
    try:
        return past_jobs(folder)
    except (OSError, *MALFORMED):
        run.notes.append(f"{run.name}: a record in {folder.jobs.name}/ is unreadable, so its goodput may be too high.")
        return []


def _bad_nodes(jobs: list[JobRecord]) -> Iterator[Incident]:
    """A record does not say when in the job a node failed."""
    for job in jobs:
        for host, why in job.bad_nodes.items():
            yield Incident(job.started, job.first_step, "bad node", f"job {job.id} left out {host}: {why}")
