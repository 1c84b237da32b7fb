"""What the guard and layer-wise normalisation cost in a ViT-Tiny step, and the hold-up of a ViT-Base save.

All are timed inside real runs, by callbacks. The shares are far below the noise between two runs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import lightning.pytorch as pl
import torch

from benchmarks.timing import ratio
from pretrain.training.device import precision
from pretrain.training.loop import checkpoint_content
from pretrain.training.step_end import StepEnd

GUARD_CALLBACKS = ("Heartbeats", "NanCatcher", "StepEnd")
GUARD_HOOKS = ("on_train_batch_start", "on_before_backward", "on_train_batch_end")


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock, self.seconds = clock, 0.0

    def watch(self, owner: object, name: str, sign: int = 1) -> None:
        work = getattr(owner, name)

        def timed(*args: object, **kwargs: object) -> object:
            start = self.clock()
            try:
                return work(*args, **kwargs)
            finally:
                self.seconds += sign * (self.clock() - start)

        setattr(owner, name, timed)


class ShareOfStep(pl.Callback):
    what: str
    clock = time.perf_counter

    def __init__(self) -> None:
        self.stopwatch, self.marks = Stopwatch(self.clock), []

    def on_train_batch_start(self, *_: object) -> None:
        self.marks.append((self.clock(), self.stopwatch.seconds))

    def on_train_end(self, *_: object) -> None:
        steps, parts = torch.tensor(self.marks[1:], dtype=torch.float64).diff(dim=0).T.tolist()
        step, part = median(steps), median(parts)
        print(f"FIGURE {self.what}: {1000 * part:.1f} ms of a ViT-Tiny step of {1000 * step:.0f} ms: {part / step:.2%}")


class NormalisingCost(ShareOfStep):
    """It takes each tensor's norm from the guard, which measures them anyway."""

    what = "layer-wise gradient normalisation, in CPU time"
    clock = time.process_time  # it waits for nothing, so other work on the machine need not count

    def on_train_start(self, *_: object) -> None:
        self.stopwatch.watch(precision, "normalise_layers")


class GuardCost(ShareOfStep):
    """All that the precision plugin does beside the passes and the optimizer, and all that ends a step."""

    what = "the guard"

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        plugin = precision.precision_of(trainer)
        step = plugin.optimizer_step

        def step_without_passes(optimizer: object, model: object, closure: object, **kwargs: object) -> object:
            passes = type("Passes", (), {"run": closure})()
            self.stopwatch.watch(passes, "run", sign=-1)
            return step(optimizer, model, passes.run, **kwargs)

        plugin.optimizer_step = step_without_passes
        self.stopwatch.watch(plugin, "optimizer_step")
        self.stopwatch.watch(trainer.optimizers[0], "step", sign=-1)
        for callback in trainer.callbacks:
            for hook in GUARD_HOOKS if type(callback).__name__ in GUARD_CALLBACKS else ():
                self.stopwatch.watch(callback, hook)
        self.stopwatch.watch(trainer.fit_loop, "end_step")


class SaveCost(pl.Callback):
    """Takes turns, a pair after each step. The disk is idle when either begins."""

    def __init__(self) -> None:
        self.held, self.plain = [], []

    def on_train_batch_end(self, trainer: pl.Trainer, *_: object) -> None:
        if trainer.global_step == 1:  # the optimizer has only now made its state
            return
        step_end = next(each for each in trainer.callbacks if isinstance(each, StepEnd))
        start = time.perf_counter()
        step_end._save(trainer.fit_loop, wait=False)
        self.held.append(time.perf_counter() - start)
        step_end.checkpointer.finish_save(must_succeed=True)
        start = time.perf_counter()
        with open("plain.ckpt", "wb") as file:
            torch.save(checkpoint_content(trainer), file)
            file.flush()
            os.fsync(file.fileno())
        self.plain.append(time.perf_counter() - start)
        self.gigabytes = os.path.getsize("plain.ckpt") / 1e9
        os.remove("plain.ckpt")

    def on_train_end(self, *_: object) -> None:
        print(
            f"FIGURE a ViT-Base save of {self.gigabytes:.2f} GB holds up training for {median(self.held):.2f} s "
            f"(the first: {self.held[0]:.2f} s); a plain save and sync takes {median(self.plain):.2f} s: "
            f"{ratio(self.plain, self.held)}"
        )


def measure(callback: str, arch: str, batch_size: int, steps: int, *flags: str) -> None:
    settings = {
        "run_dir": "run",
        "model.arch": arch,
        "data.train": "visualatom-1k",
        "data.global_batch_size": batch_size,
        "checkpoint.keep": 1,
        "trainer.accelerator": "cpu",
        "trainer.max_steps": steps,
        "trainer.callbacks": json.dumps({"class_path": f"benchmarks.overheads.{callback}"}),
    }
    command = [sys.executable, "-m", "pretrain", "fit", *(f"--{key}={value}" for key, value in settings.items())]
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
        output = subprocess.check_output([*command, *flags], cwd=folder, env=env, text=True)
    print(output.partition("FIGURE ")[2].splitlines()[0], flush=True)


FIGURES = {
    "guard": partial(measure, "GuardCost", "vit_tiny_patch16_224", batch_size=16, steps=16),
    "normalising": partial(
        measure, "NormalisingCost", "vit_tiny_patch16_224", 16, 16, "--model.normalise_layer_gradients"
    ),
    "save": partial(measure, "SaveCost", "vit_base_patch16_224", batch_size=2, steps=6),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=FIGURES)
    only = parser.parse_args().only
    for name in [only] if only else FIGURES:
        FIGURES[name]()
