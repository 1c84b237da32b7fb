"""`pretrain fit` on one rank: check everything, then decide on attempts and run them until one ends the run."""

import gc
import os
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from pretrain.cluster.job import Job
from pretrain.errors import EXIT_FINISHED, EXIT_STOPPED, counted
from pretrain.host.accelerator import release_cached_memory
from pretrain.host.collectives import decided_by_first, from_all
from pretrain.models.build import unseen_margin
from pretrain.recovery.checkpoint_store import name_newest
from pretrain.recovery.history import History
from pretrain.recovery.log import RunLog
from pretrain.recovery.policy import Attempt
from pretrain.recovery.remedies import Remedies
from pretrain.recovery.window import describe_cut
from pretrain.runs.breakdown import Breakdown
from pretrain.runs.folder import RunWriter
from pretrain.runs.scores import COLLAPSE
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.supervisor.signals import StopSignals
from pretrain.training.attempt import Parts, run_attempt
from pretrain.training.callbacks import wrong_directions
from pretrain.training.checkpoints.resume import decide_attempt
from pretrain.training.data_record import surveyed
from pretrain.training.device.hardware import device_of, like_the_weakest, require_usable
from pretrain.training.distributed.rendezvous import connect
from pretrain.training.distributed.roll_call import RollCall
from pretrain.training.logging.attempt_log import AttemptLog
from pretrain.training.logging.plan import breakdown_lines, print_plan, remedy_lines, run_line, training_plan
from pretrain.training.preflight import check
from pretrain.training.run import Run

_SAID_WHEN_FINISHED = ("data.", "checkpoint.monitor")


def fit(job: Job, signals: StopSignals, heart: Heartbeat) -> int:
    torch.set_num_threads(1)
    run, device = Run.open(job), device_of(job)
    settings, is_first = run.settings, job.rank.index == 0
    parts = Parts.of(run)
    run.notes.extend(check(parts.module))
    run.notes.extend(wrong_directions(parts.assembly.callbacks, parts.module.score_directions()))
    run = run.with_choices_of(parts.module).with_stages(parts.cost)
    run.notes.extend(unseen_margin(parts.module.network, settings.data.image_size))
    hardware = run.fitted_to(device, parts.cost, Remedies())
    has_checkpoint = settings.ckpt_path or (run.folder and run.folder.checkpoints_newest_first())
    weights = "" if has_checkpoint else parts.initialise(run)
    if settings.dry_run:
        if is_first:
            run = surveyed(run)
            attempt = decide_attempt(run, History.of(run.folder.read_events() if run.folder else []))
            run.steps.cuts[:] = attempt.cuts
            hardware = run.fitted_to(device, parts.cost, attempt.remedies)
            print_plan(training_plan(run, attempt, hardware, parts.module, parts.cost, weights))
        return EXIT_FINISHED
    require_usable(device)
    run.require_shared_memory(hardware, parts.cost)
    roll_call = RollCall(job.rank, heart)
    connect(job.rank, device.torch_device, roll_call, settings.restart.hang_after)
    device = like_the_weakest(device, from_all(device))
    log = None

    def decide() -> Attempt:
        nonlocal log, run
        if log is None:
            if run.folder:
                log = RunLog(RunWriter(run.folder.path, owner=os.getppid()))  # the supervisor releases the lease
            run = surveyed(run)
        return decide_attempt(run, log.history, log.writer) if log else decide_attempt(run, History())

    with heart.excused():  # the first rank reads images and a whole checkpoint, and may wait for the lease
        attempt = decided_by_first(decide)
    run.steps.cuts[:] = attempt.cuts
    if attempt.finished:
        roll_call.end()
        _say_finished(AttemptLog(run, attempt, log))
        return EXIT_FINISHED
    outcome = None
    with signals.deferred():
        while True:
            roll_call.begin("load the model and exchange their first gradients")
            if attempt.start and not attempt.start.recipe.compiles_blocks:
                run = replace(run, recipe=replace(run.recipe, compiles_blocks=False))
            hardware = run.fitted_to(device, parts.cost, attempt.remedies)
            if not (attempt.checkpoint or weights):
                weights = parts.initialise(run)
            if is_first:
                plan = training_plan(run, attempt, hardware, parts.module, parts.cost, weights)
                print_plan([plan[0], *remedy_lines(attempt)] if outcome else plan)
            journal = AttemptLog(run, attempt, log)
            with parts.assembly.loggers.closing(journal):
                outcome = run_attempt(journal, parts, hardware, signals, roll_call)
            if outcome != "healed":
                break
            del parts
            _free_memory(device.torch_device)
            parts, weights, attempt = Parts.of(run), "", decided_by_first(decide)
            run.steps.cuts[:] = attempt.cuts
    if outcome == "stopped":
        return EXIT_STOPPED
    if is_first:
        _print_outcome(journal)
    return EXIT_FINISHED


def _free_memory(device: torch.device) -> None:
    torch.compiler.reset()
    gc.collect()
    release_cached_memory(device)


def _say_finished(journal: AttemptLog) -> None:
    run, step, writer = journal.run, journal.attempt.first_step, journal.writer
    if writer and writer.read_result().get("status") != "finished":  # killed just after its last save
        name_newest(writer, step, journal.scores.get("best_step"), run.is_milestone(step))
        journal.end("finished", step)
    if run.job.rank.index == 0:
        changes = [("changed", each) for each in journal.attempt.changes if each.startswith(_SAID_WHEN_FINISHED)]
        print_plan([("run", run_line(run, journal.attempt)), *changes, *(("warning", each) for each in run.warnings)])
        _print_outcome(journal)


def _stored_breakdown(folder: RunWriter, step: Any) -> Breakdown | None:
    with suppress(OSError, ValueError, LookupError, TypeError):  # the result stands without it
        return Breakdown.read(folder.last_validation, step)
    return None


def _print_outcome(journal: AttemptLog) -> None:
    scores, folder, lines = journal.scores, journal.writer, []
    if scores:
        lines.append(("result", journal.monitored.describe(scores)))
    if by_class := journal.by_class or (folder and _stored_breakdown(folder, scores.get("val_step"))):
        lines += breakdown_lines(by_class)
    if collapse := scores.get(COLLAPSE):
        lines.append(("warning", str(collapse)))
    if cuts := (steps := journal.run.steps).cuts:
        lines.append(("deadline", describe_cut(cuts[0].step, steps.last, steps.total)))
    if journal.log and (count := len(journal.log.history.interventions)):
        where = shlex.quote(str(journal.log.writer.path))
        lines.append(("healed", f"{counted(count, 'intervention')}: pretrain status {where}"))
    if folder and folder.last.exists():
        lines.append(("weights", str(folder.last)))
    if folder and folder.tensorboard.exists():
        lines.append(("curves", f"tensorboard --logdir {shlex.quote(str(folder.tensorboard))}"))
    if lines:
        print_plan(lines)
