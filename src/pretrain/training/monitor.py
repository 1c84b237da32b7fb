"""Measures a run, and hands the figures to the journal, the loggers and the screen."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import fmean
from typing import Any

import lightning.pytorch as pl
from torchvision.utils import make_grid

from pretrain.training.datamodule import ImageData
from pretrain.training.journal import Journal
from pretrain.training.loggers import add_mark
from pretrain.training.progress import Display
from pretrain.training.pulse import Pulse, StepReport
from pretrain.training.scores import describe_scores
from pretrain.training.starvation import IDLE, DataWatch

_SHEET_IMAGES = 32
_TAGS = {
    "loss": "train/loss",
    "lr": "train/lr",
    "grad_norm": "train/grad_norm",
    "loss_scale": "train/loss_scale",
    "skipped_steps": "train/skipped_steps",
    "images_per_second": "speed/images_per_second",
    "mfu": "speed/mfu",
    "data_wait": "speed/data_wait",
}


class Monitor(pl.Callback):
    def __init__(
        self, journal: Journal, pulse: Pulse, data: ImageData, display: Display, peak_images: float, watch: DataWatch
    ) -> None:
        """`peak_images` is how many images a second all devices would train on at their peak FLOP/s."""
        self.journal, self.pulse, self.data, self.display = journal, pulse, data, display
        self.peak_images, self.watch = peak_images, watch
        self._reports: list[StepReport] = []
        self._marked = 0
        pulse.listeners.append(self._note)

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self._since = time.perf_counter()
        self._trainer = trainer
        self.display.start()
        self.mark_interventions()

    def mark_interventions(self) -> None:
        """At the start also those of earlier attempts, which a rollback hid or which no logger saw."""
        done = self.journal.log.history.interventions if self.journal.log else []
        for number, each in list(enumerate(done))[self._marked :]:
            _on_boards(self._trainer, partial(add_mark, number=number, text=str(each), step=each.step))
        self._marked = len(done)

    def on_train_batch_start(self, trainer: pl.Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0 and trainer.is_global_zero and trainer.loggers:
            pixels = self.data.augment_on(pl_module.device).to_pixels(batch.images[:_SHEET_IMAGES])
            _on_boards(
                trainer, lambda board: board.add_image("augmented", make_grid(pixels.cpu()), trainer.global_step + 1)
            )

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches:
            return
        step, run = trainer.global_step, self.journal.run
        self.display.advance(step)
        is_first = step == self.journal.attempt.first_step + 1  # on its own, since it includes all start-up
        if is_first or step % trainer.log_every_n_steps == 0 or step == run.steps.total:
            self._log_training(trainer)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.pulse.catch_up()
        self._validation_began = time.perf_counter()
        self.journal.is_validating = True

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self._since += time.perf_counter() - self._validation_began
        self.journal.is_validating = False
        if trainer.sanity_checking:
            return
        step, scores = trainer.global_step, pl_module.scores
        self.journal.validated(step, scores)
        _log(trainer, {f"val/{name.replace('val_', '')}": value for name, value in scores.items()})
        self.display.say(f"step {step:,}: {describe_scores(scores)}")

    def on_sanity_check_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self._since = time.perf_counter()

    def teardown(self, trainer: pl.Trainer, pl_module: Any, stage: str) -> None:
        self.display.stop()

    def on_exception(self, trainer: pl.Trainer, pl_module: Any, exception: BaseException) -> None:
        self.display.stop()

    def _note(self, report: StepReport) -> None:
        self._reports.append(report)
        self.journal.vitals.record(report.step, report.loss, report.skipped, report.is_for_loss_scale)
        if report.skipped:
            self.journal.event("skip", report.step, message=report.why_skipped)
            self.display.say(line := report.skip_line())
            _on_boards(self._trainer, lambda board: board.add_text("skipped", f"    {line}", report.step))

    def _log_training(self, trainer: pl.Trainer) -> None:
        """Each figure is the mean over the steps since the last time."""
        self.pulse.catch_up()
        assert self.data.clock is not None
        run, times, now = self.journal.run, self.data.clock.read(), time.perf_counter()
        taken = [report for report in self._reports if not report.skipped]
        speed = len(self._reports) * run.settings.data.global_batch_size / (now - self._since)
        metrics = {
            "loss": fmean(report.loss for report in taken) if taken else math.nan,
            "lr": trainer.optimizers[0].param_groups[0]["lr"],
            "grad_norm": fmean(report.gradient_norm for report in taken) if taken else math.nan,
            "loss_scale": self._reports[-1].loss_scale,
            "skipped_steps": len(self._reports) - len(taken),
            "images_per_second": speed,
            "mfu": speed / self.peak_images,
            "data_wait": float(times[:, IDLE].max()) / (now - self._since),
        }
        is_first = trainer.global_step == self.journal.attempt.first_step + 1
        if not is_first and (advice := self.watch.note(now - self._since, times, self.data.clock.hosts)):
            self.display.say(advice)
        self._reports.clear()
        self._since = now
        _log(trainer, {_TAGS[name]: value for name, value in metrics.items()})
        metrics["seconds_left"] = (run.steps.total - trainer.global_step) * run.settings.data.global_batch_size / speed
        self.journal.metrics(trainer.global_step, metrics)
        self.display.show(trainer.global_step, metrics)


def _on_boards(trainer: pl.Trainer, write: Callable[[Any], None]) -> None:
    for logger in trainer.loggers if trainer.is_global_zero else []:
        if isinstance(logger, pl.loggers.TensorBoardLogger):
            with suppress(OSError):  # of a user's own, which warns when it next logs
                write(logger.experiment)


def _log(trainer: pl.Trainer, metrics: dict[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(metrics, trainer.global_step)
    _on_boards(trainer, lambda board: board.flush())
