"""Our own time on the host in a step: all of a real run but the model's two passes and the loader's work.

The model has ViT-B's 152 tensors, each so small that arithmetic takes next to no time, as on a GPU. The clock is the
CPU time of the training thread. `--before SRC` takes turns with another checkout's `src`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import lightning.pytorch as pl
import torch

from benchmarks.timing import ratio

ROOT = Path(__file__).parent.parent
WARM_UP_STEPS, STEPS_A_TURN, TURNS = 20, 50, 12  # a turn has one step that logs
SETTINGS = {
    "run_dir": "run",
    "model.arch": "vit_base_patch16_224",
    "model.arch_kwargs": "{embed_dim: 8, num_heads: 1, mlp_ratio: 1}",
    "data.train": "{class_path: pretrain.formulas.VisualAtom, init_args: {classes: 16, instances: 1000}}",
    "data.image_size": 16,
    "data.global_batch_size": 8,
    "data.num_workers": 1,
    "trainer.accelerator": "cpu",
    "trainer.max_steps": WARM_UP_STEPS + STEPS_A_TURN * TURNS + 1,
    "trainer.log_every_n_steps": STEPS_A_TURN,
    "trainer.callbacks": json.dumps({"class_path": "benchmarks.host_time.Turns"}),
}
CASES = {
    "AdamW": {},
    "AdamW, clipping and a moving average": {"trainer.gradient_clip_val": 1.0, "model.ema_decay": 0.999},
}


class Turns(pl.Callback):
    """Prints a turn's seconds a step, and waits for a line before the next."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.left_out = 0.0
        self._leave_out(pl_module.objective, "forward")
        self._leave_out(torch.autograd, "backward")
        self._leave_out(type(trainer.fit_loop._data_fetcher.iterator), "__next__")

    def _leave_out(self, owner: object, name: str) -> None:
        work = getattr(owner, name)

        def timed(*args: object, **kwargs: object) -> object:
            start = time.thread_time()
            result = work(*args, **kwargs)
            self.left_out += time.thread_time() - start
            return result

        setattr(owner, name, timed)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: object) -> None:
        done = trainer.global_step - WARM_UP_STEPS
        if done >= 0 and done % STEPS_A_TURN == 0:
            seconds = time.thread_time() - self.since - self.left_out if done else 0.0
            print(f"\nTURN {seconds / STEPS_A_TURN}", flush=True)
            sys.stdin.readline()
            self.since, self.left_out = time.thread_time(), 0.0


def start(source: Path, settings: dict, folder: str) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-m", "pretrain", "fit", *(f"--{key}={value}" for key, value in settings.items())],
        cwd=tempfile.mkdtemp(dir=folder),
        env={**os.environ, "PYTHONPATH": f"{source.resolve()}{os.pathsep}{ROOT}", "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def turn_of(run: subprocess.Popen) -> float:
    return float(next(line for line in run.stdout if line.startswith("TURN ")).split()[1])


def measure(title: str, sources: dict[str, Path]) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in sources}
    with tempfile.TemporaryDirectory() as folder:
        runs = {name: start(source, SETTINGS | CASES[title], folder) for name, source in sources.items()}
        for run in runs.values():
            turn_of(run)
        for _ in range(TURNS):
            for name, run in runs.items():
                print(file=run.stdin, flush=True)
                seconds[name].append(turn_of(run))
        for run in runs.values():
            run.communicate()
    figures = [f"{name} {1000 * median(each):.2f} ms" for name, each in seconds.items()]
    figures += [ratio(seconds["before"], seconds["now"])] if "before" in seconds else []
    print(f"{title}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", type=Path, metavar="SRC")
    before = parser.parse_args().before
    for case in CASES:
        measure(case, {**({"before": before} if before else {}), "now": ROOT / "src"})
