"""When checkpoints are written, and what they say about their run."""

import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import lightning.pytorch as pl
import torch

from pretrain.errors import DivergedError
from pretrain.health.heartbeat import Heartbeat
from pretrain.models.checkpoint import CHECKPOINT_FORMAT, RECORD
from pretrain.recovery.retention import steps_to_keep
from pretrain.recovery.shelf import keep_only, name_newest
from pretrain.recovery.vitals import Vitals
from pretrain.runs.folder import RunWriter
from pretrain.training.diagnosis import ranks_with_broken_weights
from pretrain.training.journal import Journal
from pretrain.training.loop import StepCallback, checkpoint_content, is_last_step
from pretrain.training.peers import decided_by_first
from pretrain.training.pulse import Pulse, StepReport
from pretrain.training.saving import BackgroundSaver, SafeCheckpointIO, SaveError

_MOST_FAILURES_IN_A_ROW = 3
# Until a save has been timed: weights, their average and two moments, onto a busy shared disk.
_BYTES_PER_PARAMETER, _BYTES_PER_SECOND = 16, 100e6


class Checkpoints(StepCallback):
    def __init__(self, journal: Journal, pulse: Pulse, heart: Heartbeat, device: torch.device) -> None:
        self.journal, self.pulse, self.heart = journal, pulse, heart
        self.settings = journal.run.settings.checkpoint
        self.enabled = journal.run.folder is not None and journal.run.settings.trainer.enable_checkpointing
        self.on_broken_weights: Callable[[pl.Trainer, list[int]], None] = _give_up
        self._saver = BackgroundSaver(device)
        self._saved_step, self._saved_at = journal.attempt.first_step, time.monotonic()
        self._is_wished = False
        self._failures = 0
        pulse.wishes["save"] = self._is_overdue
        pulse.listeners.append(self._note_wish)

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        parameters = sum(each.numel() for each in pl_module.network.parameters())
        self._guessed_seconds = parameters * _BYTES_PER_PARAMETER / _BYTES_PER_SECOND
        if self.journal.attempt.owes_validation:
            self._saved_step, self._is_wished = -1, True

    def on_validation_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        """The first validation may meet a bad shard, or not fit in memory. That must not cost the training."""
        if not (self.journal.scores or trainer.sanity_checking or self._saved_step < 0):
            self.save(trainer, wait=True)
            self._saved_step, self._is_wished = -1, True

    def on_step_end(self, trainer: pl.Trainer) -> None:
        step, every = trainer.global_step, self.settings.every_steps
        if self.enabled and self.journal.writer and step == self.journal.attempt.first_step + 1:
            module, states = trainer.lightning_module, [each.state_dict() for each in trainer.optimizers]
            self._saver.prepare({"state_dict": module.state_dict(), "optimizer_states": states})
        if not self._saver.is_busy:
            self.finish_save()
        is_notable = self.journal.scores.get("best_step") == step or step in self.journal.run.milestones
        if is_last_step(trainer):
            self.save(trainer, wait=True)
        elif self._is_wished or is_notable or (every and step % every == 0):
            self.save(trainer)

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        journal, run = self.journal, self.journal.run
        checkpoint["epoch"] = trainer.global_step // run.steps.per_epoch
        checkpoint[RECORD] = {
            "format": CHECKPOINT_FORMAT,
            "classes": run.classes,
            "scores": journal.scores,
            "vitals": asdict(journal.vitals),
            "owes_validation": journal.is_validating,
            **journal.remedies.as_record(),
            **run.recipe.as_record(),
        }

    def teardown(self, trainer: pl.Trainer, pl_module: Any, stage: str) -> None:
        self._saver.close()

    def on_exception(self, trainer: pl.Trainer, pl_module: Any, exception: BaseException) -> None:
        self._saver.close()

    @property
    def seconds_to_stop(self) -> float:
        """What a last save would take if it were asked for now."""
        if not (self.enabled and self.journal.writer):
            return 0.0
        return (self._saver.seconds or self._guessed_seconds) * (1 + self._saver.is_busy)

    def save(self, trainer: pl.Trainer, wait: bool = False) -> None:
        """Call it on all ranks. With `wait` it returns with the checkpoint on disk, or raises."""
        step, writer = trainer.global_step, self.journal.writer
        self.pulse.catch_up()
        self._is_wished = False
        if broken := ranks_with_broken_weights(trainer.lightning_module):
            self.on_broken_weights(trainer, broken)
        if not self.enabled:
            return
        if step != self._saved_step:
            self._saved_step, self._saved_at = step, time.monotonic()
            content = checkpoint_content(trainer)
            if writer:
                self.finish_save()
                self._saver.start(content, partial(self._write, writer, is_last_step(trainer)))
        if wait:
            decided_by_first(partial(self.finish_save, must_succeed=True))

    def finish_save(self, must_succeed: bool = False) -> None:
        """A disk may be full for a while, and stopping for that would lose the work as surely."""
        try:
            with self.heart.excused():
                if self._saver.finish():
                    self._failures = 0
        except SaveError as error:
            self._failures += 1
            if must_succeed or self._failures >= _MOST_FAILURES_IN_A_ROW:
                raise SaveError(f"{error} Make room or get access; the same command then continues.") from None
            print(f"warning: {error} Training goes on until {_MOST_FAILURES_IN_A_ROW} saves fail.", file=sys.stderr)
            self.journal.event("save_failed", self.journal.vitals.step, message=str(error))

    def _write(self, writer: RunWriter, is_last: bool, content: dict[str, Any]) -> None:
        """In the background."""
        step, record = content["global_step"], content[RECORD]
        best_step, run = record["scores"].get("best_step"), self.journal.run
        SafeCheckpointIO(writer).save_checkpoint(content, writer.checkpoint_at(step))
        self.journal.event("checkpoint", step)
        try:
            name_newest(writer, step, best_step, step in run.milestones)
        except OSError as error:
            raise SaveError(f"cannot write {writer.last}: {error.strerror}. Older checkpoints are whole.") from None
        is_guarded = run.settings.guard.enabled and (record["owes_validation"] or not is_last)
        healthy_through = Vitals(**record["vitals"]).healthy_through if is_guarded else None
        keep_only(writer, steps_to_keep(writer.checkpoint_steps(), self.settings.keep, best_step, healthy_through))

    def _is_overdue(self) -> bool:
        minutes = self.settings.every_minutes
        is_old = minutes and time.monotonic() - self._saved_at > 60 * minutes
        return bool(self.enabled and self.journal.writer and is_old and not self._saver.is_busy)

    def _note_wish(self, report: StepReport) -> None:
        self._is_wished |= "save" in report.wishes


def _give_up(trainer: pl.Trainer, ranks: list[int]) -> None:
    raise DivergedError(f"the weights at step {trainer.global_step:,} are not finite. Lower model.lr.")
