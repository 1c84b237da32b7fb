"""One attempt on one rank: joins the module, the data and the callbacks in a Trainer, and runs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning.pytorch as pl

from pretrain.data.classes import has_class_folders
from pretrain.models.cost import Cost, measure_cost
from pretrain.recovery.history import Intervention, Outcome
from pretrain.recovery.shelf import name_newest, set_aside, take_up
from pretrain.recovery.signals import StopSignals
from pretrain.training.assembly import TrainerAssembly, build_module
from pretrain.training.beats import Beats
from pretrain.training.checkpoints import Checkpoints
from pretrain.training.guard import NanGuard
from pretrain.training.hardware import Hardware, peak_flops
from pretrain.training.healer import Healed, Healer
from pretrain.training.journal import Journal
from pretrain.training.loggers import RunBoard
from pretrain.training.loop import count_in_steps
from pretrain.training.modules import Pretraining
from pretrain.training.monitor import Monitor
from pretrain.training.placement import settle
from pretrain.training.progress import choose_display
from pretrain.training.pulse import Pulse
from pretrain.training.roll_call import RollCall
from pretrain.training.run import Run
from pretrain.training.saving import SafeCheckpointIO
from pretrain.training.starvation import DataWatch, DeviceClock
from pretrain.training.stopping import Stopped, Stopper
from pretrain.training.strategy import RepeatableDDP
from pretrain.training.unreadable import UnreadableImages


@dataclass(frozen=True)
class Parts:
    """What each attempt needs afresh."""

    module: Pretraining
    cost: Cost
    assembly: TrainerAssembly

    @classmethod
    def of(cls, run: Run) -> "Parts":
        settings = run.settings
        module = build_module(settings, len(run.classes), run.steps.learning_rate)
        cost = measure_cost(module.network, settings.data.channels, settings.data.image_size)
        return cls(module, cost, TrainerAssembly(settings, run.job))

    def initialise(self, run: Run) -> str:
        """For an attempt without a checkpoint. Returns where its weights come from."""
        return self.module.initialise(
            run.first_weights, run.classes, run.recipe.train_fingerprint, has_class_folders(run.train)
        )


def run_attempt(
    journal: Journal,
    parts: Parts,
    hardware: Hardware,
    signals: StopSignals,
    roll_call: RollCall,
    more_callbacks: Sequence[pl.Callback] = (),
) -> Outcome:
    """An error leaves the attempt open. The supervisor, which hears from all ranks, records it."""
    run, attempt, heart = journal.run, journal.attempt, roll_call.heart
    settings, rank, shares = run.settings, run.job.rank, run.shares(hardware)
    worker_cores = settle(rank.index, hardware, settings.speed)
    parts.module.compile_mode = hardware.compile
    parts.module.apply_remedies(attempt.remedies)
    data = run.data_from(attempt.first_step, hardware, attempt.remedies, worker_cores)
    display = choose_display(
        rank.index == 0, settings.trainer.enable_progress_bar, run.steps, settings.data.global_batch_size
    )
    pulse = Pulse()
    peak_images = peak_flops(hardware) * rank.world_size / max(parts.cost.flops_per_image, 1)
    data.clock = clock = DeviceClock(hardware.device.torch_device, pulse)
    monitor = Monitor(journal, pulse, data, display, peak_images, DataWatch(hardware))
    checkpoints = Checkpoints(journal, pulse, heart, hardware.device.torch_device)
    guard: list[pl.Callback] = []
    if settings.guard.enabled and run.folder:
        healer = Healer(journal, pulse, checkpoints, monitor, hardware)
        guard = [healer.trap, healer]
    elif settings.guard.enabled:  # there is nothing to go back to
        guard = [NanGuard(settings.guard.patience_steps)]
    unreadable = UnreadableImages(journal, pulse, data, display, checkpoints)
    stopper = Stopper(pulse, checkpoints, signals, run.job.deadline)
    trainer = parts.assembly.trainer_for(
        hardware,
        [Beats(roll_call), pulse, clock, monitor, *guard, unreadable, checkpoints, stopper, *more_callbacks],
        _tensorboard(journal),
        accumulate_grad_batches=shares.accumulation,
        limit_val_batches=None if run.val else 0,
        # StepLoop decides when to validate. This tells callbacks that it is not at an epoch's end.
        check_val_every_n_epoch=None,
        val_check_interval=1,
    )
    trainer.strategy.checkpoint_io = SafeCheckpointIO(journal.writer, hardware.device.is_gpu)
    if isinstance(trainer.strategy, RepeatableDDP):
        trainer.strategy.check_in = roll_call.check_in
    count_in_steps(trainer, run.steps, attempt.first_step, attempt.owes_validation and run.val is not None)
    journal.start(micro_batch=len(shares.positions(0, 0)), workers=hardware.workers, on_gpu=hardware.device.is_gpu)
    heart.enter_attempt()
    _put_checkpoints_in_order(journal)
    try:
        trainer.fit(parts.module, datamodule=data, ckpt_path=attempt.checkpoint)
    except Stopped as stop:
        journal.end("stopped", trainer.global_step, reason=stop.reason, stopped_by=stop.by)
        display.say(f"stopped at step {trainer.global_step:,} by {stop.reason}. The same command continues.")
        return "stopped"
    except Healed:
        journal.end("healed", trainer.global_step)
        return "healed"
    finally:
        heart.set_training(False)
    journal.end("finished", trainer.global_step)
    display.say(f"finished at step {trainer.global_step:,}")
    return "finished"


def _tensorboard(journal: Journal) -> list[Any]:
    run = journal.run
    if not run.folder or run.settings.trainer.logger is False:
        return []
    board = RunBoard(run.folder.tensorboard, journal.attempt.first_step)
    if journal.writer:
        board.open()
    return [board]


def _put_checkpoints_in_order(journal: Journal) -> None:
    attempt, step = journal.attempt, journal.attempt.first_step
    if not (journal.log and journal.writer):
        return
    for damage in attempt.damage.values():
        done = Intervention("fallback", step, damage, attempt.remedies)
        done = done.doing("fallback", f"The run goes on from step {step:,}.")
        journal.intervention(done)
        print(done)
    set_aside(journal.writer, list(attempt.damage))
    if attempt.checkpoint:
        take_up(journal.writer, Path(attempt.checkpoint), step)
    # What a run had finished with stays when it is lengthened.
    is_milestone = step in journal.run.milestones or step == journal.log.history.finished_at
    name_newest(journal.writer, step, journal.scores.get("best_step"), is_milestone)
