"""One attempt on one rank: joins the module, the data and the callbacks in a Trainer, and runs it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import lightning.pytorch as pl

from pretrain.data.balance import class_weights
from pretrain.data.classes import has_class_folders
from pretrain.errors import InputError
from pretrain.models.cost import Cost
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.objectives.teacher import teacher_of
from pretrain.recovery.checkpoint_store import name_newest, rewind, set_aside, take_up
from pretrain.recovery.history import Intervention, Outcome
from pretrain.supervisor.signals import StopSignals
from pretrain.training.callbacks import misconfiguration_as_bad_input, refuse_unfit
from pretrain.training.checkpoints.saving import SafeCheckpointIO
from pretrain.training.device.compile_cache import CompileCache
from pretrain.training.device.hardware import Hardware, peak_flops
from pretrain.training.device.needs import caching_for
from pretrain.training.device.placement import settle
from pretrain.training.device.strategy import RepeatableDDP
from pretrain.training.distributed.heartbeat import Heartbeats
from pretrain.training.distributed.roll_call import RollCall
from pretrain.training.guard.guard import Healed
from pretrain.training.guard.standalone import NanGuard
from pretrain.training.logging.attempt_log import AttemptLog
from pretrain.training.logging.progress import choose_display
from pretrain.training.logging.step_metrics import StepMetrics
from pretrain.training.loop import StepLoop
from pretrain.training.modules import Pretraining
from pretrain.training.preflight import cost_of, weigh_classes
from pretrain.training.run import Run
from pretrain.training.step_end import StepEnd
from pretrain.training.stopping import Stopped
from pretrain.training.trainer import TrainerAssembly, build_module


@dataclass(frozen=True)
class Parts:
    """What each attempt needs afresh."""

    module: Pretraining
    cost: Cost
    assembly: TrainerAssembly

    @classmethod
    def of(cls, run: Run) -> "Parts":
        settings = run.settings
        module = build_module(settings, len(run.classes), run.steps.learning_rate, run.is_multi_label)
        if settings.data.balance == "weight":
            weigh_classes(module, class_weights(run.train, len(run.classes)))
        teacher = teacher_of(module.objective)
        if teacher and run.recipe.teacher_fingerprint not in (None, teacher.fingerprint):
            raise InputError(f"objective.teacher has changed while the run went on: {teacher.origin}. Bring it back.")
        assembly, own = TrainerAssembly(settings, run.job), module.configure_callbacks()
        refuse_unfit([*assembly.callbacks, *(own if isinstance(own, Sequence) else [own])])
        return cls(module, cost_of(module), assembly)

    def initialise(self, run: Run) -> str:
        """For an attempt without a checkpoint. Returns where its weights come from."""
        return self.module.initialise(
            run.first_weights, run.classes, run.recipe.train_fingerprint, has_class_folders(run.train)
        )


def run_attempt(
    journal: AttemptLog,
    parts: Parts,
    hardware: Hardware,
    signals: StopSignals,
    roll_call: RollCall,
    more_callbacks: Sequence[pl.Callback] = (),
) -> Outcome:
    """An error leaves the attempt open. The supervisor, which hears from all ranks, records it."""
    run, attempt, heart = journal.run, journal.attempt, roll_call.heart
    settings, rank, shares = run.settings, run.job.rank, run.shares(hardware, attempt.first_step)
    worker_cores = settle(rank.index, hardware, settings.speed)
    parts.module.compile_mode, parts.module.compiles_blocks = hardware.compile, run.recipe.compiles_blocks
    parts.module.deadline_cuts = run.steps.cuts
    parts.module.apply_remedies(attempt.remedies)
    caching_for(run, parts.module.views, hardware, parts.cost, attempt.remedies).start(run)
    data = run.data_from(attempt.first_step, parts.module, hardware, attempt.remedies, worker_cores)
    has_own_bar = any(isinstance(each, pl.callbacks.ProgressBar) for each in parts.assembly.callbacks)
    shows_progress = settings.trainer.enable_progress_bar and not has_own_bar
    display = choose_display(rank.index == 0, shows_progress, run.steps, settings.data.global_batch_size)
    peak, costs = peak_flops(hardware) * rank.world_size, [*parts.cost.smaller, (settings.data.sides, parts.cost)]
    peak_images = {size: peak / max(cost.flops_per_image, 1) for size, cost in costs}
    metrics = StepMetrics(journal, data, display, hardware, peak_images)
    step_end = StepEnd(journal, metrics, data, hardware, signals, heart)
    callbacks = [Heartbeats(roll_call), step_end, *more_callbacks]
    if hardware.compile and run.folder:
        model = settings.model.arch, settings.objective.title, hardware.precision
        callbacks.append(CompileCache(hardware.device.name, hardware.compile, *model))
    if settings.guard.enabled:  # a run without a folder has nothing to go back to
        callbacks.append(step_end.guard.catcher if step_end.guard else NanGuard(settings.guard.patience_steps))
    trainer = parts.assembly.trainer_for(
        hardware,
        callbacks,
        parts.assembly.loggers.open(journal),
        accumulate_grad_batches=shares.accumulation,
        limit_val_batches=None if run.val else 0,
    )
    trainer.strategy.checkpoint_io = SafeCheckpointIO(journal.writer, hardware.device.is_gpu)
    if isinstance(trainer.strategy, RepeatableDDP):
        trainer.strategy.check_in = roll_call.check_in
    trainer.fit_loop = StepLoop(
        trainer,
        run.steps,
        attempt,
        settings.seed_everything,
        step_end.end_step,
        metrics.clock.note_fetch,
        run.is_scored,
        lambda step: run.shares(hardware, step).accumulation,
    )
    journal.start(micro_batch=shares.largest_micro_batch, workers=hardware.workers, on_gpu=hardware.device.is_gpu)
    heart.enter_attempt()
    _put_checkpoints_in_order(journal)
    try:
        with closing(step_end), misconfiguration_as_bad_input():
            trainer.fit(parts.module, datamodule=data, ckpt_path=attempt.checkpoint)
    except Stopped as stop:
        journal.end("stopped", trainer.global_step, reason=stop.reason, stopped_by=stop.by)
        display.say(f"stopped at step {trainer.global_step:,} by {stop.reason}. Run the same command to continue.")
        return "stopped"
    except Healed:
        journal.end("healed", trainer.global_step)
        return "healed"
    finally:
        heart.set_training(False)
    journal.end("finished", trainer.global_step)
    display.say(f"finished at step {trainer.global_step:,}")
    return "finished"


def _put_checkpoints_in_order(journal: AttemptLog) -> None:
    attempt, step = journal.attempt, journal.attempt.first_step
    if not journal.writer:
        return
    for damage in attempt.damage.values():
        done = Intervention("fallback", step, damage, attempt.remedies)
        done = done.doing("fallback", f"The run goes on from step {step:,}.")
        journal.intervention(done)
        print(done)
    set_aside(journal.writer, list(attempt.damage))
    if attempt.leaves_cooldown:
        best = journal.writer.best
        rewind(journal.writer, step, Checkpoint(best).step if best.exists() else None)
    if attempt.checkpoint:
        take_up(journal.writer, Path(attempt.checkpoint), step)
    # What a run had finished with stays when it is lengthened.
    is_milestone = journal.run.is_milestone(step) or step == journal.history.finished_at
    name_newest(journal.writer, step, journal.scores.get("best_step"), is_milestone)
