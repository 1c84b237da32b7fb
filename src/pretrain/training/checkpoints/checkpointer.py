"""When checkpoints are written, and what they say about their run."""

import sys
import time
from dataclasses import asdict
from functools import partial
from typing import Any

import lightning.pytorch as pl
import torch

from pretrain.host.collectives import decided_by_first
from pretrain.models.formats.checkpoint import CHECKPOINT_FORMAT, RECORD
from pretrain.recovery.checkpoint_store import keep_only, name_newest
from pretrain.recovery.divergence import LossHistory
from pretrain.recovery.retention import steps_to_keep
from pretrain.recovery.verdicts import MAKE_ROOM
from pretrain.runs.folder import RunWriter
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.training.checkpoints.saving import BackgroundSaver, SafeCheckpointIO, SaveError
from pretrain.training.logging.attempt_log import AttemptLog
from pretrain.training.loop import checkpoint_content

_MOST_FAILURES_IN_A_ROW = 3
# Until a save has been timed: weights, their average and two moments, onto a busy shared disk.
_BYTES_PER_PARAMETER, _BYTES_PER_SECOND = 16, 100e6


class Checkpointer:
    def __init__(self, log: AttemptLog, heart: Heartbeat, device: torch.device) -> None:
        self.log, self.heart = log, heart
        self.settings = log.run.settings.checkpoint
        self.enabled = log.run.folder is not None and log.run.settings.trainer.enable_checkpointing
        self.is_requested = False
        """By the first rank's clock. All ranks learn it at the same step."""
        self._writer = log.writer if self.enabled else None
        self._saver = BackgroundSaver(device)
        self._saved, self._saved_at = (log.attempt.first_step, log.attempt.owes_validation), time.monotonic()
        self._failures = 0

    def start(self, module: pl.LightningModule) -> None:
        parameters = sum(each.numel() for name, each in module.named_parameters() if not name.startswith("ema."))
        self._guessed_seconds = parameters * _BYTES_PER_PARAMETER / _BYTES_PER_SECOND

    def close(self) -> None:
        self._saver.close()

    def is_due(self, trainer: pl.Trainer) -> bool:
        """Call it after each step. It also gets ready for the first save, and hears how the last one went."""
        step, every = trainer.global_step, self.settings.every_steps
        if self._writer and step == self.log.attempt.first_step + 1:
            module, states = trainer.lightning_module, [each.state_dict() for each in trainer.optimizers]
            self._saver.prepare({"state_dict": module.state_dict(), "optimizer_states": states})
        if not self._saver.is_busy:
            self.finish_save()
        is_notable = self.log.scores.get("best_step") == step or self.log.run.is_milestone(step)
        lacks_scores = self._saved == (step, True)
        return self.is_requested or is_notable or lacks_scores or bool(every and step % every == 0)

    @property
    def is_overdue(self) -> bool:
        minutes = self.settings.every_minutes
        is_old = minutes and time.monotonic() - self._saved_at > 60 * minutes
        return bool(self._writer and is_old and not self._saver.is_busy)

    def add_record(self, checkpoint: dict[str, Any]) -> None:
        log, run = self.log, self.log.run
        checkpoint["epoch"] = checkpoint["global_step"] // run.steps.per_epoch
        cuts = [list(cut) for cut in run.steps.cuts if cut.step < checkpoint["global_step"]]
        checkpoint[RECORD] = {
            "format": CHECKPOINT_FORMAT,
            "classes": run.head_classes,
            **({} if run.head_classes else {"data_classes": run.classes}),
            "multi_label": run.is_multi_label,
            "scores": log.scores,
            "vitals": asdict(log.loss_history),
            "owes_validation": log.is_validating,
            **({"cuts": cuts} if cuts else {}),
            **log.remedies.as_record(),
            **run.recipe.as_record(),
        }

    @property
    def seconds_to_stop(self) -> float:
        """What a last save would take if it were asked for now."""
        return (self._saver.seconds or self._guessed_seconds) * (1 + self._saver.is_busy) if self._writer else 0.0

    def save(self, trainer: pl.Trainer, is_last: bool = False, wait: bool = False) -> None:
        """Call it on all ranks. With `wait` it returns with the checkpoint on disk, or raises."""
        self.is_requested = False
        if not self.enabled:
            return
        if (moment := (trainer.global_step, self.log.is_validating)) != self._saved:
            self._saved, self._saved_at = moment, time.monotonic()
            content = checkpoint_content(trainer)
            if self._writer:
                self.finish_save()
                self._saver.start(content, partial(self._write, self._writer, is_last))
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
                raise SaveError(f"{error} {MAKE_ROOM}") from None
            print(f"warning: {error} Training goes on until {_MOST_FAILURES_IN_A_ROW} saves fail.", file=sys.stderr)
            self.log.event("save_failed", self.log.loss_history.step, message=str(error))

    def _write(self, writer: RunWriter, is_last: bool, content: dict[str, Any]) -> None:
        """In the background."""
        step, record = content["global_step"], content[RECORD]
        best_step, run = record["scores"].get("best_step"), self.log.run
        SafeCheckpointIO(writer).save_checkpoint(content, writer.checkpoint_at(step))
        self.log.event("checkpoint", step)
        try:
            name_newest(writer, step, best_step, run.is_milestone(step))
        except OSError as error:
            raise SaveError(f"cannot write {writer.last}: {error.strerror}. Older checkpoints are intact.") from None
        is_guarded = run.settings.guard.enabled and (record["owes_validation"] or not is_last)
        healthy_through = LossHistory(**record["vitals"]).healthy_through if is_guarded else None
        keep_only(writer, steps_to_keep(writer.checkpoint_steps(), self.settings.keep, best_step, healthy_through))
