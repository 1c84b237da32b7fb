"""What happens at the end of a step, in order. Each part decides its own matter, and only this file joins them."""

from contextlib import nullcontext
from typing import Any

import lightning.pytorch as pl
import torch

from pretrain.errors import DivergedError
from pretrain.host.collectives import decided_by_first
from pretrain.recovery.escalation import Incident
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.supervisor.signals import StopSignals
from pretrain.training.checkpoints.checkpointer import Checkpointer
from pretrain.training.datamodule import ImageData
from pretrain.training.deadline import Deadline
from pretrain.training.device.hardware import Hardware
from pretrain.training.distributed.step_reports import StepReport, StepReporter
from pretrain.training.feature_watch import FeatureWatch
from pretrain.training.guard.diagnosis import broken_weights, ranks_with_broken_weights
from pretrain.training.guard.guard import Guard, Healed
from pretrain.training.logging.attempt_log import AttemptLog
from pretrain.training.logging.step_metrics import StepMetrics
from pretrain.training.loop import StepLoop
from pretrain.training.module_hooks import publish
from pretrain.training.stopping import Stopped, Stopper
from pretrain.training.unreadable import UnreadableImages


class StepEnd(pl.Callback):
    """All ranks pass through it alike: what one rank wants reaches all of them in a step's report."""

    def __init__(
        self,
        log: AttemptLog,
        metrics: StepMetrics,
        data: ImageData,
        hardware: Hardware,
        signals: StopSignals,
        heart: Heartbeat,
    ) -> None:
        run = log.run
        self.attempt_log, self.metrics, self.hardware = log, metrics, hardware
        self.reporter = StepReporter(self._take_report)
        self.guard = Guard(log, hardware, heart) if run.settings.guard.enabled and run.folder else None
        self.unreadable = UnreadableImages(log, data, metrics.display, heart)
        self.checkpointer = Checkpointer(log, heart, hardware.device.torch_device)
        self.stopper = Stopper(signals, heart, run.job.deadline)
        self.deadline = log.attempt.window and Deadline(log, log.attempt.window, self.checkpointer)
        self.watch = FeatureWatch(log, hardware, metrics, self._may_stop)
        self._logged: dict[str, float] = {}

    def end_step(self, loop: StepLoop) -> None:
        """After the optimizer's step, the updates in `ModuleHooks`, and every callback's `on_train_batch_end`."""
        trainer, step = loop.trainer, loop.step

        # 1. Share the loss and each rank's requests. The report comes back two steps later, to `_take_report`.
        if step > loop.first_step:
            requests = {"save": self.checkpointer.is_overdue, "unreadable": self.unreadable.has_news}
            if self.deadline:
                requests["cooldown"] = self.deadline.wants_decision(step)
            self.reporter.share(trainer, requests | self._stop_requests())

        # 2. Log. Of an ordinary step's work, only this waits for the device.
        self.metrics.display.advance(step)
        if step > loop.first_step and loop.logs_at(step):
            self.reporter.catch_up()
            self.metrics.log_training(trainer)

        # 3. Validate, and end the epoch if this was its last step.
        if validates := loop.steps.validates_after(step) or step == loop.first_step or loop.is_over:
            self._validate(loop)
        loop.end_epoch_if_due()
        if (is_last := loop.is_over) and not validates:  # a callback ended the run at the epoch's end
            self._validate(loop)

        # 4. Look for trouble, before a checkpoint could keep it.
        if is_last or (self.guard and self.guard.catcher.is_set):
            self.reporter.catch_up()
        for incident in self.guard.incidents(trainer, is_last) if self.guard else ():
            self._heal(loop, incident)
        if refusal := self.unreadable.refusal():
            if not is_last:  # that checkpoint would pass for a finished run's
                self._save(loop, wait=True)
            raise refusal

        # 5. Start or change the cooldown, if the run would not end when its window closes.
        if self.deadline and self.deadline.is_requested and not is_last:
            self.reporter.catch_up()  # or the requests that are under way would ask again
            stages = loop.steps.stages
            if news := self.deadline.decide(step, lambda: self._save(loop, wait=True)):
                self.metrics.display.say(news)
            if loop.steps.stages != stages:  # the loader is ahead, at another image size
                raise Healed

        # 6. Save.
        if self.checkpointer.is_due(trainer) or is_last:
            self._save(loop, wait=is_last)
        if loop.steps.starts_stage(step) and not is_last:
            self._before_larger_images(loop)

        # 7. Stop, if a user, a scheduler or the time limit asks for it.
        if self.stopper.reason and not is_last:
            self._save(loop, wait=True)
            raise Stopped(self.stopper.reason)

    def _take_report(self, report: StepReport) -> None:
        if self.attempt_log.run.steps.starts_stage(report.step - 1):
            self.attempt_log.loss_history.expect_another_level()
        self.attempt_log.loss_history.record(report.step, report.loss, report.skipped, report.is_for_loss_scale)
        self.metrics.note(report)
        if "unreadable" in report.requests:
            self.unreadable.report(report.step, "train")
        if "save" in report.requests:
            self.checkpointer.is_requested = True
        if self.deadline and "cooldown" in report.requests:
            self.deadline.is_requested = True
        self.stopper.note(report.requests)

    def _stop_requests(self) -> dict[str, bool]:
        return self.stopper.requests(self.reporter.lag_steps, self.checkpointer.seconds_to_stop)

    def _validate(self, loop: StepLoop) -> None:
        trainer: Any = loop.trainer
        if not self.attempt_log.run.is_scored:
            return
        self.reporter.catch_up()
        with self.metrics.paused(), self.deadline.validating() if self.deadline else nullcontext():
            self.attempt_log.is_validating = True
            # The first may meet a bad shard, or not fit. That must not cost the training.
            if not self.attempt_log.scores:
                self._save(loop, wait=True)
            trainer.lightning_module.probe_scores = scores = self.watch.measure(trainer)
            if trainer.enable_validation:
                loop.validate()
                return
            publish(trainer, scores)
            for each in trainer.callbacks:  # those that wait for a score; any other would miss a validation's start
                if each is self or isinstance(each, pl.callbacks.EarlyStopping | pl.callbacks.Checkpoint):
                    each.on_validation_end(trainer, trainer.lightning_module)

    def _may_stop(self, trainer: Any) -> None:
        """A validation may outlast any grace period. The next attempt does it again."""
        self.stopper.heart.beat()
        if reason := self.stopper.vote(self._stop_requests(), trainer.lightning_module.device):
            self._save(trainer.fit_loop, wait=True)
            raise Stopped(reason)

    def _save(self, loop: StepLoop, wait: bool) -> None:
        self.reporter.catch_up()
        if ranks := ranks_with_broken_weights(loop.trainer.lightning_module):
            if not self.guard:
                raise DivergedError(f"the weights at step {loop.step:,} are not finite. Lower model.lr.")
            self._heal(loop, broken_weights(loop.trainer, ranks))
        self.checkpointer.save(loop.trainer, loop.is_over, wait)

    def _before_larger_images(self, loop: StepLoop) -> None:
        """They may not fit. That must cost no work, and the supervisor must know which micro-batch to halve."""
        log, step = self.attempt_log, loop.step
        micro_batch = log.run.shares(self.hardware, step).largest_micro_batch
        log.event("resize", step, image_size=loop.steps.stage_at(step).size, micro_batch=micro_batch)
        self._save(loop, wait=False)
        decided_by_first(self.checkpointer.finish_save)

    def _heal(self, loop: StepLoop, incident: Incident) -> None:
        """Returns only if the cure is to go on skipping."""
        assert self.guard is not None
        decided_by_first(self.checkpointer.finish_save)  # a rollback chooses among those on disk
        cure = self.guard.cure(loop.trainer, incident)
        self.metrics.mark_interventions()
        if cure.action == "give_up":
            error = DivergedError(cure.message)
            error.faulty_ranks = incident.ranks
            raise error
        self.metrics.display.say(str(cure))
        if cure.action == "diagnosis":
            return
        if cure.action in ("promotion", "precision") and not loop.is_over:  # the weights are sound, so lose no step
            self.attempt_log.loss_history.start_afresh()
            self._save(loop, wait=True)
        raise Healed

    # Lightning's hooks, for what must happen within a step or a validation.

    def on_fit_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.unreadable.look_for_absent()  # before the workers are forked

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self._loop: Any = trainer.fit_loop
        if (chance_loss := pl_module.objective.chance_loss) is not None:
            self.attempt_log.loss_history.let_rise_to(chance_loss)
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in self._logged.items()})
        self.checkpointer.start(pl_module)
        self.metrics.start(trainer)
        self.reporter.start()

    def on_train_batch_start(self, trainer: pl.Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.metrics.show_first_images(batch)

    def on_before_backward(self, trainer: pl.Trainer, pl_module: Any, loss: Any) -> None:
        self.metrics.clock.note_forward(trainer.global_step + 1)

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.reporter.add(trainer, outputs, getattr(pl_module, "loss_terms", {}))

    def on_validation_batch_start(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        swaps_weights = any(isinstance(each, pl.callbacks.WeightAveraging) for each in trainer.callbacks)
        if not (trainer.sanity_checking or swaps_weights):
            self._may_stop(trainer)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        """Here, so that a user's ModelCheckpoint stores the new scores."""
        self.attempt_log.is_validating = False
        if not trainer.sanity_checking:
            self.metrics.log_validation(trainer, pl_module, self.watch.collapse)
        if "val_unreadable" in pl_module.scores:
            self.unreadable.report(trainer.global_step, "val")

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self.checkpointer.add_record(checkpoint)

    def state_dict(self) -> dict[str, float]:
        """An attempt that makes up for a validation may end an epoch of which it saw no batch."""
        return self._loop.logged_so_far() if self.attempt_log.is_validating else {}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        self._logged = state_dict

    def close(self) -> None:
        self.metrics.display.stop()
        self.checkpointer.close()
