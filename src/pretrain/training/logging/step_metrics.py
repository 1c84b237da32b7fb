"""Measures a run, and hands the figures to the run's events, the loggers and the screen."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from statistics import fmean
from typing import Any

import lightning.pytorch as pl
from torch import Tensor
from torchvision.utils import make_grid

from pretrain.metrics.breakdown import breakdown_of, confusion_picture
from pretrain.runs.scores import describe_scores, tag_of
from pretrain.settings.data import Sides
from pretrain.training.datamodule import ImageData
from pretrain.training.device.hardware import Hardware
from pretrain.training.distributed.step_reports import StepReport
from pretrain.training.logging.attempt_log import AttemptLog
from pretrain.training.logging.data_wait import IDLE, DataWaitAdvisor, DeviceClock
from pretrain.training.logging.progress import Display
from pretrain.training.logging.tensorboard import add_mark, add_sheet

_SHEET_IMAGES, _CLASSES_SHOWN = 32, 50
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


class StepMetrics:
    def __init__(
        self, log: AttemptLog, data: ImageData, display: Display, hardware: Hardware, peak: dict[Sides, float]
    ) -> None:
        """`peak` is how many images of each size a second all devices would train on at their peak FLOP/s."""
        self.log, self.data, self.display, self.peak = log, data, display, peak
        self.clock = DeviceClock(hardware.device.torch_device, log.run.job.rank.index)
        self._advisor = DataWaitAdvisor(hardware)
        self._reports: list[StepReport] = []
        self._marked, self._has_shown_images = 0, False

    def start(self, trainer: pl.Trainer) -> None:
        self.clock.start()
        self._trainer, self._since = trainer, time.perf_counter()
        self.display.start()
        self.mark_interventions()

    def mark_interventions(self) -> None:
        """At the start also those of earlier attempts, which a rollback hid or which no logger saw."""
        done = self.log.history.interventions
        for number, each in list(enumerate(done))[self._marked :]:
            _on_boards(self._trainer, partial(add_mark, number=number, text=str(each), step=each.step))
        self._marked = len(done)

    def show_first_images(self, batch: Any) -> None:
        trainer, step = self._trainer, self.log.attempt.first_step + 1
        if not self._has_shown_images and trainer.is_global_zero and trainer.loggers:
            pixels = self.data.augment_on(self.clock.device).to_pixels(batch.images[:_SHEET_IMAGES])
            _on_boards(trainer, partial(add_sheet, tag="augmented", sheet=make_grid(pixels.cpu()), step=step))
        self._has_shown_images = True

    def show_reconstructions(self, rows: Tensor | None) -> None:
        if rows is not None:
            sheet, step = make_grid(rows, nrow=len(rows) // 3), self._trainer.global_step
            _on_boards(self._trainer, lambda board: board.add_image("reconstructions", sheet, step))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """This time does not count against the speed."""
        began = time.perf_counter()
        yield
        self._since += time.perf_counter() - began

    def log_validation(self, trainer: pl.Trainer, module: Any, collapse: str | None) -> None:
        step, scores = trainer.global_step, module.scores
        run, results, by_class = self.log.run, module.by_class, None
        if results and run.val and trainer.is_global_zero:
            by_class = breakdown_of(results, step, run.classes, run.val.source, module.views)
            table = "".join(f"    {line}\n" for line in by_class.lines(_CLASSES_SHOWN))
            _on_boards(trainer, lambda board: board.add_text("classes", table, step))
            if by_class.confusion is not None:
                picture = confusion_picture(results)
                _on_boards(trainer, lambda board: board.add_image("confusion", picture, step, dataformats="HWC"))
        self.log.validated(step, scores, collapse, by_class)
        _log(trainer, {tag_of(name): value for name, value in scores.items()})
        self.display.say(f"step {step:,}: {describe_scores(scores)}")
        if collapse:
            self.display.say(f"step {step:,}: warning: {collapse}")
            _on_boards(trainer, lambda board: board.add_text("collapse", f"    {collapse}", step))

    def note(self, report: StepReport) -> None:
        self._reports.append(report)
        self.clock.add_up(report.step)
        if report.skipped:
            self.log.event("skip", report.step, message=report.why_skipped)
            self.display.say(line := report.skip_line())
            _on_boards(self._trainer, lambda board: board.add_text("skipped", f"    {line}", report.step))

    def log_training(self, trainer: Any) -> None:
        """Each figure is the mean over the steps since the last time."""
        run, times, now = self.log.run, self.clock.read(), time.perf_counter()
        taken = [report for report in self._reports if not report.skipped]
        speed = len(self._reports) * run.settings.data.global_batch_size / (now - self._since)
        metrics = {
            "loss": fmean(report.loss for report in taken) if taken else math.nan,
            "lr": trainer.lightning_module.rates.used,
            "grad_norm": fmean(report.gradient_norm for report in taken) if taken else math.nan,
            "loss_scale": self._reports[-1].loss_scale,
            "skipped_steps": len(self._reports) - len(taken),
            "images_per_second": speed,
            "mfu": speed * fmean(1 / self.peak[run.steps.stage_at(each.step - 1).size] for each in self._reports),
            "data_wait": float(times[:, IDLE].max()) / (now - self._since),
        }
        is_first = trainer.global_step == self.log.attempt.first_step + 1
        if not is_first and (advice := self._advisor.note(now - self._since, times, self.clock.hosts)):
            self.display.say(advice)
        self._reports.clear()
        self._since = now
        names = sorted({name for report in taken for name in report.terms})
        terms = {name: fmean(report.terms.get(name, 0.0) for report in taken) for name in names}
        tagged = {f"train/{name}{'_term' * (name in _TAGS)}": value for name, value in terms.items()}
        _log(trainer, {_TAGS[name]: value for name, value in metrics.items()} | tagged)
        metrics["seconds_left"] = run.steps.work_left(trainer.global_step) * run.settings.data.global_batch_size / speed
        self.log.metrics(trainer.global_step, metrics | ({"loss_terms": terms} if terms else {}))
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
