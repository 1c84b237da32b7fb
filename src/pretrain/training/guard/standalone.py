"""The guard for any LightningModule. It skips steps and stops a diverged run, but cures nothing.

Trainer(plugins=[SkippingPrecision("16-mixed")], callbacks=[NanGuard()])
"""

from dataclasses import asdict
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.utilities import rank_zero_info

from pretrain.errors import DivergedError
from pretrain.recovery.divergence import LossHistory
from pretrain.training.device.precision import precision_of
from pretrain.training.distributed.step_reports import StepReport, StepReporter
from pretrain.training.guard.diagnosis import ranks_with_broken_weights


class NanGuard(pl.Callback):
    """Reports skipped steps, and raises DivergedError on all ranks when training is past saving."""

    def __init__(self, patience_steps: int | None = 50) -> None:
        """`patience_steps` is how long an exploded loss may stay up. None is for a loss that rises by design."""
        self.patience_steps = patience_steps
        self.loss_history = LossHistory()
        self._reporter = StepReporter(self._note)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.loss_history)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss_history = LossHistory(**state_dict)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        precision_of(trainer)  # refuses any other plugin
        self._step = trainer.global_step
        self._reporter.start()

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        self._reporter.add(trainer, outputs, {})
        if trainer.global_step > self._step:
            self._step = trainer.global_step
            self._reporter.share(trainer, {})
        self._judge(at_end=False)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._reporter.catch_up()
        self._judge(at_end=True)
        if ranks_with_broken_weights(pl_module):
            raise DivergedError(f"the weights at step {trainer.global_step:,} are not finite. Lower the learning rate.")

    def _note(self, report: StepReport) -> None:
        self.loss_history.record(report.step, report.loss, report.skipped, report.is_for_loss_scale)
        if report.skipped:
            rank_zero_info(report.skip_line())

    def _judge(self, at_end: bool) -> None:
        exploded = self.patience_steps and self.loss_history.explosion(self.patience_steps, at_end)
        if finding := exploded or self.loss_history.hopeless(at_end):
            raise DivergedError(
                f"at step {self.loss_history.step:,}, {finding}. Lower the learning rate, or raise the precision."
            )
