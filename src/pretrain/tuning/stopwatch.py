"""Times the steps of a trial in their steady state, and finds out what they wait for."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import lightning.pytorch as pl

from pretrain.data.batches import Images
from pretrain.data.loader import Loader
from pretrain.host.accelerator import Mark
from pretrain.host.collectives import sent_by
from pretrain.tuning.study import Order

_WARM_UP_MICRO_BATCHES = 3  # compiling, and recording a CUDA graph


class Measured(Exception):
    """Raised on all ranks at the same step."""


class SteeredLoader:
    """A loader that can lose its head start, or be left out."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.to_drop = 0
        self.repeats = False

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Images]:
        for batch in self.loader:
            if self.to_drop:
                self.to_drop -= 1
                continue
            yield batch
            while self.repeats:
                yield batch

    def drop_stock(self) -> None:
        """What the workers made during a slow warm-up would pass for speed."""
        self.to_drop = self.loader.workers * self.loader.prefetch


class Stopwatch(pl.Callback):
    def __init__(self, order: Order, report: Callable[[str, float], None]) -> None:
        self.order, self.report = order, report

    def setup(self, trainer: Any, pl_module: pl.LightningModule, stage: str) -> None:
        self._loader = trainer.datamodule.training = SteeredLoader(trainer.datamodule.training)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._trainer = trainer
        self._course = self._steps()
        next(self._course)

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            next(self._course)

    def _steps(self) -> Iterator[None]:
        """A step passes at each yield."""
        trainer, loader, seconds = self._trainer, self._loader, self.order.seconds
        warm_up = -(-_WARM_UP_MICRO_BATCHES // trainer.accumulate_grad_batches)
        self.report("warm_up_seconds", (yield from self._timed(warm_up)))
        # Workers deliver in waves, one batch each. The first wave comes late, and only whole ones have the true pace.
        wave = sent_by(0, max(1, -(-loader.loader.workers // trainer.accumulate_grad_batches)))
        if sent_by(0, loader.loader.workers):
            loader.drop_stock()
            yield from self._timed(wave)
        self.report("pace", (yield from self._pace(wave, seconds)))
        if self.order.diagnoses:
            loader.repeats = True
            if sent_by(0, loader.loader.workers):
                yield from self._pace(1, seconds / 2)  # they still fill their queues
            self.report("pace_without_data", (yield from self._pace(1, seconds / 2)))
            if trainer.world_size > 1:
                trainer.strategy.model.require_backward_grad_sync = False  # type: ignore[union-attr]
                self.report("pace_alone", (yield from self._pace(1, seconds / 2)))
        raise Measured

    def _pace(self, wave: int, least_seconds: float) -> Generator[None, None, float]:
        steps, seconds, more = 0, 0.0, wave
        while True:
            seconds += yield from self._timed(more)
            steps += more
            pace = seconds / steps
            is_hopeless = pace > (self.order.hopeless_pace or math.inf) and seconds > least_seconds / 4
            if seconds >= least_seconds or is_hopeless:
                return pace
            more = min(2 * steps, wave * int((least_seconds - seconds) / pace / wave + 1))

    def _timed(self, steps: int) -> Generator[None, None, float]:
        """All ranks get the first one's figure, and so decide alike."""
        start = time.perf_counter()
        for _ in range(steps):
            yield
        Mark(self._trainer.strategy.root_device).wait()
        return sent_by(0, time.perf_counter() - start)
