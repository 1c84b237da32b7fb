"""A clock for finish_by that the steps move, so that the machine's own speed decides nothing."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import lightning.pytorch as pl

from pretrain.training import deadline
from pretrain.training.checkpoints import resume


def clock(**arguments):
    return ["--trainer.callbacks+", json.dumps({"class_path": f"{__name__}.Clock", "init_args": arguments})]


def minutes_used(run_dir):
    return float(Path(run_dir, "minutes-0").read_text())


class Overdue(pl.Callback):
    """Each later attempt of this process begins a day too late."""

    def setup(self, *_, **__):
        resume.time = SimpleNamespace(time=lambda: time.time() + 86_400)


class Clock(pl.Callback):
    """A step at 14 px takes a minute, and from `slow_from` on two. The time that has passed outlives a kill."""

    def __init__(self, slow_from: int = 10**9, validation_minutes: float = 0.0, by_pixels: bool = True):
        self.slow_from, self.validation_minutes, self.by_pixels = slow_from, validation_minutes, by_pixels

    def setup(self, trainer, pl_module, stage):
        self.file = Path(trainer.default_root_dir, f"minutes-{trainer.global_rank}")
        self.minutes, began = float(self.file.read_text()) if self.file.exists() else 0.0, time.time()
        deadline.time = SimpleNamespace(time=lambda: began + 60 * self.minutes)

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        side, step = batch.images.shape[-1], trainer.global_step
        minutes = (side / 14) ** 2 if self.by_pixels else 1
        self.passes(minutes * (1 + (step >= self.slow_from)) / trainer.accumulate_grad_batches)
        with self.file.with_name(f"sides-{trainer.global_rank}").open("a") as sides:
            print(step, side, file=sides)

    def on_validation_start(self, *_):
        self.passes(self.validation_minutes)

    def passes(self, minutes):
        self.minutes += minutes
        self.file.write_text(str(self.minutes))
