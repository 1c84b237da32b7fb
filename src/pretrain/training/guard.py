"""The guard's first and last rung, skipping and stopping, for any LightningModule.

Trainer(plugins=[SkippingPrecision("16-mixed")], callbacks=[NanGuard()])
"""

from dataclasses import asdict
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.utilities import rank_zero_info

from pretrain.errors import DivergedError
from pretrain.recovery.vitals import Vitals
from pretrain.training.diagnosis import ranks_with_broken_weights
from pretrain.training.precision import SkippingPrecision
from pretrain.training.pulse import Pulse, StepReport

__all__ = ["DivergedError", "NanGuard", "SkippingPrecision"]


class NanGuard(Pulse):
    """Reports skipped steps, and raises DivergedError on all ranks when training is past saving."""

    def __init__(self, patience_steps: int | None = 50) -> None:
        """`patience_steps` is how long an exploded loss may stay up. None is for a loss that rises by design."""
        super().__init__()
        self.patience_steps = patience_steps
        self.vitals = Vitals()
        self.listeners.append(self._note)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.vitals)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.vitals = Vitals(**state_dict)

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        super().on_train_batch_end(trainer, pl_module, outputs)
        self._judge(at_end=False)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.catch_up()
        self._judge(at_end=True)
        if ranks_with_broken_weights(pl_module):
            raise DivergedError(f"the weights at step {trainer.global_step:,} are not finite. Lower the rate.")

    def _note(self, report: StepReport) -> None:
        self.vitals.record(report.step, report.loss, report.skipped, report.is_for_loss_scale)
        if report.skipped:
            rank_zero_info(report.skip_line())

    def _judge(self, at_end: bool) -> None:
        exploded = self.patience_steps and self.vitals.explosion(self.patience_steps, at_end)
        if finding := exploded or self.vitals.hopeless(at_end):
            raise DivergedError(f"at step {self.vitals.step:,}, {finding}. Lower the rate, or raise the precision.")
