"""Lightning's loop, in whole steps over one loader. Everything that touches the Trainer's internals is in this file.

One Lightning batch is one micro-batch. An epoch is a count of steps: its hooks fire, and the loader runs on.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.loops import _FitLoop, _TrainingEpochLoop
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.trainer import call
from lightning.pytorch.trainer.connectors.logger_connector import _LoggerConnector
from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector

from pretrain.draws import seed_for
from pretrain.errors import InputError
from pretrain.host.accelerator import seed_generators
from pretrain.optim.steps import Steps
from pretrain.recovery.policy import Attempt


class StepLoop(_FitLoop):
    """`on_fetch` is called before and after each wait for a micro-batch."""

    def __init__(
        self,
        trainer: pl.Trainer,
        steps: Steps,
        attempt: Attempt,
        seed: int,
        end_step: Callable[["StepLoop"], None],
        on_fetch: Callable[[], None],
        is_scored: bool,
        accumulation_at: Callable[[int], int],
    ) -> None:
        super().__init__(trainer, min_epochs=0, max_epochs=steps.epochs)
        first_step, owes_validation = attempt.first_step, attempt.owes_validation
        self.steps, self.first_step, self.owes_validation, self.end_step = steps, first_step, owes_validation, end_step
        self.epoch_loop = _MicroBatches(trainer, steps, on_fetch)
        self.seed, self._is_in_epoch, self.accumulation_at = seed, False, accumulation_at
        # Lightning's saved progress is in micro-batches, which another layout would misread. So all follows the step.
        self.epoch_progress.increment_by((first_step - owes_validation) // steps.per_epoch)
        self.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.increment_by(first_step)
        self.epoch_loop.batch_progress.total.increment_by(first_step * trainer.accumulate_grad_batches)
        self.epoch_loop._batches_that_stepped = first_step
        trainer._logger_connector = _LogsByStep(trainer)
        self._state_validation_interval(is_scored)
        if type(trainer.profiler) is PassThroughProfiler:  # type: ignore[attr-defined]
            trainer.profiler = _NoProfiler()  # type: ignore[attr-defined]

    def run(self) -> None:
        self.setup_data()
        hook_owners: Any = self.trainer._data_connector._datahook_selector
        hook_owners.get_instance = cache(hook_owners.get_instance)  # or it inspects two classes for each batch's hook
        torch.set_grad_enabled(True)
        self.epoch_loop.on_run_start(self._fetcher)
        self.on_run_start()
        if self.owes_validation:  # that step was cut short, even if it was the last
            self._start_epoch()
            self.end_step(self)
        while not self.is_over:
            self._train_step()
            self.end_step(self)
        self.on_run_end()

    @property
    def step(self) -> int:
        """How many are done."""
        return self.epoch_loop.global_step

    @property
    def is_over(self) -> bool:
        """Also true when a callback such as EarlyStopping ends the run."""
        return self.step >= self.steps.last or (self.trainer.should_stop and self._can_stop_early)

    def logs_at(self, step: int) -> bool:
        """The first step stands alone, since it includes all start-up."""
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return step % every == 0 or step in (self.first_step + 1, self.steps.last)

    def validate(self) -> None:
        trainer, connector = self.trainer, self.trainer._logger_connector
        trainer.validating, place = True, connector._first_loop_iter
        call._call_lightning_module_hook(trainer, "on_validation_model_zero_grad")
        self.epoch_loop.val_loop.run()
        trainer.training, connector._first_loop_iter = True, place

    def end_epoch_if_due(self) -> None:
        """As in Lightning, a run's end is an epoch's too."""
        if self.step % self.steps.per_epoch == 0 or self.is_over:
            self.on_advance_end()
            self._is_in_epoch = False

    def logged_so_far(self) -> dict[str, float]:
        """What callbacks could monitor if the epoch ended now. Call it on all ranks."""
        logged = self.trainer.callback_metrics | self.epoch_loop._results.metrics(on_step=False)["callback"]
        return {name: float(value) for name, value in logged.items()}

    def setup_data(self) -> None:
        super().setup_data()
        self.max_batches = self.steps.per_epoch * self.trainer.accumulate_grad_batches

    @property
    def _fetcher(self) -> Any:
        return self._data_fetcher

    def _start_epoch(self) -> None:
        """Also where an attempt starts within one. Its callbacks are new objects, and have seen no start."""
        self.epoch_loop.reset()
        self._count_micro_batches()
        self._is_in_epoch = True
        self.on_advance_start()

    def _count_micro_batches(self) -> None:
        """As if the whole epoch had as many in each step as there are now."""
        trainer, progress = self.trainer, self.epoch_loop.batch_progress.current
        done = (self.step - trainer.current_epoch * self.steps.per_epoch) * trainer.accumulate_grad_batches
        self.max_batches = self.steps.per_epoch * trainer.accumulate_grad_batches
        progress.reset()
        progress.increment_by(done)
        self._fetcher.length, self._fetcher.done = self._fetcher.fetched + self.max_batches - done, False

    def _train_step(self) -> None:
        """Lightning steps the schedulers in here, also those whose interval is an epoch."""
        trainer, device = self.trainer, self.trainer.strategy.root_device
        self.epoch_loop._batches_that_stepped = self.step + 1  # stock callbacks log at this number
        if self.steps.starts_stage(self.step):
            trainer.accumulate_grad_batches = self.accumulation_at(self.step)
            self._count_micro_batches()
        if not self._is_in_epoch:
            self._start_epoch()
        try:
            for index in range(trainer.accumulate_grad_batches):
                # For hooks that draw before the batch starts, such as on_after_batch_transfer.
                seed_generators(device, seed_for("transfer", self.seed, self.step, trainer.global_rank, index))
                self.epoch_loop.advance(self._fetcher)
        except StopIteration:
            raise InputError(
                "on_train_batch_start returned -1, but an epoch cannot end early. "
                "Set trainer.limit_train_batches, or end the run with trainer.should_stop."
            ) from None

    def _state_validation_interval(self, is_scored: bool) -> None:
        """From this, EarlyStopping and ModelCheckpoint choose between an epoch's end and a validation's."""
        trainer, every = self.trainer, self.steps.validate_every or self.steps.total
        if every == self.steps.per_epoch or not is_scored:
            trainer.check_val_every_n_epoch, trainer.val_check_interval = 1, 1.0
        else:
            trainer.check_val_every_n_epoch, trainer.val_check_interval = None, every * trainer.accumulate_grad_batches


class _MicroBatches(_TrainingEpochLoop):
    def __init__(self, trainer: pl.Trainer, steps: Steps, on_fetch: Callable[[], None]) -> None:
        super().__init__(trainer, min_steps=steps.least, max_steps=steps.total)
        self.on_fetch = on_fetch

    @cached_property
    def _step_takes_index(self) -> bool:
        return "batch_idx" in super()._build_kwargs(OrderedDict(), None, 0)

    def _build_kwargs(self, kwargs: OrderedDict, batch: Any, batch_idx: int) -> OrderedDict:
        """Lightning would read the signature of `training_step` for each micro-batch."""
        return OrderedDict(batch=batch, batch_idx=batch_idx) if self._step_takes_index else OrderedDict(batch=batch)

    def _on_before_fetch(self) -> None:
        super()._on_before_fetch()
        self.on_fetch()

    def _on_after_fetch(self) -> None:
        self.on_fetch()
        super()._on_after_fetch()

    def _broadcast_sigterm_tensor(self) -> None:
        """Lightning would broadcast and wait for the device before every micro-batch."""


class _LogsByStep(_LoggerConnector):
    """`self.log` writes when we do, and at our numbers. Lightning counts from 0, and counts validation batches."""

    @property
    def should_update_logs(self) -> bool:
        loop: Any = self.trainer.fit_loop
        if not self.trainer.training:
            return super().should_update_logs
        return loop.logs_at(loop.epoch_loop._batches_that_stepped) or self.trainer.should_stop

    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        if metrics and "step" not in metrics:
            metrics, step = {"epoch": self.trainer.current_epoch, **metrics}, self.trainer.global_step
        super().log_metrics(metrics, step)

    def on_batch_start(self, batch: Any, dataloader_idx: int | None = None) -> None:
        """An epoch's mean is weighted by the size of what this is given."""
        super().on_batch_start(getattr(batch, "images", batch), dataloader_idx)


class _NoProfiler(PassThroughProfiler):
    """Lightning's enters a generator around each of a step's fifty hooks."""

    _NOTHING = nullcontext()

    def profile(self, action_name: str) -> Any:
        return self._NOTHING


class _NoSignals(_SignalConnector):
    def register_signal_handlers(self) -> None:
        """Lightning's handler runs a collective, which can hang, and then exits 0 without saving."""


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
