"""Makes Lightning's loop count steps. Everything that touches the Trainer's internals is in this file.

The whole run is one Lightning epoch, and one Lightning batch is one micro-batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.loops import _FitLoop, _TrainingEpochLoop
from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector

from pretrain.optim.steps import Steps


class StepCallback(pl.Callback):
    def on_step_end(self, trainer: pl.Trainer) -> None:
        """After an optimizer step and its validation: the only moment at which a run can be saved."""


class StepLoop(_TrainingEpochLoop):
    def __init__(self, trainer: pl.Trainer, steps: Steps, first_step: int) -> None:
        super().__init__(trainer, min_steps=steps.least, max_steps=steps.total)
        self.steps = steps
        # Lightning's saved progress is in micro-batches, which another layout would misread.
        progress = self.automatic_optimization.optim_progress.optimizer.step.total
        progress.ready = progress.completed = self._batches_that_stepped = first_step

    @property
    def done(self) -> bool:
        return not self._should_accumulate() and super().done

    def on_advance_end(self, data_fetcher: Any) -> None:
        super().on_advance_end(data_fetcher)
        if not self._should_accumulate():
            for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
                if isinstance(callback, StepCallback):
                    callback.on_step_end(self.trainer)

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        if self._should_accumulate() or not self.trainer.enable_validation:
            return False
        return self.steps.validates_after(self.global_step) or self.done

    def _broadcast_sigterm_tensor(self) -> None:
        """Lightning would broadcast and wait for the device before every micro-batch."""


class _ValidatingFirst(_FitLoop):
    """Completes the step whose validation was cut short, even if that was the last step."""

    @property
    def skip(self) -> bool:
        return False

    def on_run_start(self) -> None:
        super().on_run_start()
        self.epoch_loop._batches_that_stepped -= 1
        self.epoch_loop.on_advance_end(self._data_fetcher)  # type: ignore[arg-type]


class _NoSignals(_SignalConnector):
    def register_signal_handlers(self) -> None:
        """Lightning's handler runs a collective, which can hang, and then exits 0 without saving."""


def count_in_steps(trainer: pl.Trainer, steps: Steps, first_step: int, owes_validation: bool) -> None:
    if owes_validation:
        trainer.fit_loop.__class__ = _ValidatingFirst
    trainer.fit_loop.epoch_loop = StepLoop(trainer, steps, first_step)
    trainer.fit_loop.min_epochs = 0  # or min_steps would make it 1, which is the whole run


def leave_signals_alone(trainer: pl.Trainer) -> None:
    trainer._signal_connector = _NoSignals(trainer)


def checkpoint_content(trainer: pl.Trainer) -> dict[str, Any]:
    """What `save_checkpoint` would write, without its wait for the disk. Call it on all ranks."""
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


@contextmanager
def outside_the_loop(module: pl.LightningModule) -> Iterator[None]:
    """For calling `training_step` ourselves: what it logs goes nowhere."""
    setattr(module, "log", lambda *_, **__: None)  # noqa: B010
    try:
        yield
    finally:
        del module.log


def is_last_step(trainer: pl.Trainer) -> bool:
    """Also true when a callback such as EarlyStopping ends the run."""
    return trainer.fit_loop.epoch_loop.done
