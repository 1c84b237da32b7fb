"""Harms real two-rank fp16 runs at random moments. Each must end with the weights of an unbroken run."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

import torch

from pretrain.host.process import STOP_SIGNALS
from pretrain.runs.folder import RunFolder

STEPS, SAVE_EVERY, HANG_SECONDS, PATIENCE_SECONDS = 400, 10, 3, 120
RECIPE = {
    "config": Path(__file__).parent.parent / "configs/smoke.yaml",
    "model.arch_kwargs": "{embed_dim: 32, depth: 2, num_heads: 2}",
    "model.drop_path": 0.1,
    "model.ema_decay": 0.9,
    "data.global_batch_size": 10,
    "data.held_out_instances": 2,
    "data.micro_batch_size": 3,
    "data.num_workers": 1,
    "trainer.accelerator": "cpu",
    "trainer.devices": 2,
    "trainer.precision": "fp16",
    "trainer.max_steps": STEPS,
    "trainer.log_every_n_steps": 1,
    "trainer.val_check_interval": 25,
    "checkpoint.every_steps": SAVE_EVERY,
    "restart.hang_after": HANG_SECONDS,
    "restart.max_times": 1000,
    "restart.max_without_progress": 1000,
}


class Run:
    def __init__(self, path: Path) -> None:
        self.folder, self.log = RunFolder(path), path.with_suffix(".log")
        self.start()

    def start(self) -> None:
        flags = [f"--{key}={value}" for key, value in {**RECIPE, "run_dir": self.folder.path}.items()]
        with self.log.open("a") as log:
            command = [sys.executable, "-m", "pretrain", "fit", *flags]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def family(self) -> dict[int, int]:
        """Each live process of the command, and its parent."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, parent, _, session = path.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.process.pid and state != "Z":
                    found[int(path.parent.name)] = int(parent)
        return found

    def ranks(self) -> list[int]:
        return sorted(pid for pid, parent in self.family().items() if parent == self.process.pid)

    def workers(self) -> list[int]:
        ranks = self.ranks()
        return sorted(pid for pid, parent in self.family().items() if parent in ranks)

    def step(self) -> int:
        return next(self.folder.last_events("metrics", "attempt_start"), {"step": 0})["step"]

    def last_start(self) -> dict:
        return next(self.folder.last_events("attempt_start"), {"time": 0})

    def is_saving(self) -> bool:
        return any(name.endswith(".partial") for name in os.listdir(self.folder.checkpoints))

    def until(self, condition: Callable[[], object], pause: float = 0.01) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            self.require(time.monotonic() < deadline, "it hangs")
            time.sleep(pause)

    def end(self, status: int) -> None:
        self.until(lambda: self.process.poll() is not None and not self.family())
        self.require(self.process.returncode == status, f"it exits {self.process.returncode}, not {status}")

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            for pid in self.family():
                send(pid, signal.SIGKILL)
            sys.exit(f"{self.log.read_text()[-5000:]}\nFAILED: {otherwise}")

    def weights(self) -> dict[str, torch.Tensor]:
        return torch.load(self.folder.last, weights_only=True)["state_dict"]


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def kill_a_rank(run: Run, draws: random.Random) -> None:
    send(draws.choice(run.ranks()), signal.SIGKILL)


def kill_a_rank_and_its_restart(run: Run, draws: random.Random) -> None:
    before = set(run.ranks())
    kill_a_rank(run, draws)
    run.until(lambda: len(set(run.ranks()) - before) == 2)
    time.sleep(draws.uniform(0, 0.8))
    kill_a_rank(run, draws)


def kill_a_loader_worker(run: Run, draws: random.Random) -> None:
    send(run.workers()[draws.randrange(2)], signal.SIGKILL)


def freeze_a_rank(run: Run, draws: random.Random) -> None:
    send(draws.choice(run.ranks()), signal.SIGSTOP)


def signal_a_rank(run: Run, draws: random.Random) -> None:
    send(draws.choice(run.ranks()), draws.choice(STOP_SIGNALS))
    run.end(75)
    run.start()


def signal_every_process(run: Run, draws: random.Random) -> None:
    os.killpg(run.process.pid, draws.choice(STOP_SIGNALS))
    run.end(75)
    run.start()


def kill_the_command(run: Run, draws: random.Random) -> None:
    run.process.kill()
    run.end(-signal.SIGKILL)
    run.start()


def kill_and_cut_the_checkpoint(run: Run, draws: random.Random) -> None:
    run.until(lambda: len(run.folder.checkpoint_steps()) > 1)
    run.process.kill()
    run.end(-signal.SIGKILL)
    newest = run.folder.checkpoints_newest_first()[0]
    os.truncate(newest, draws.randrange(newest.stat().st_size))
    run.start()


FAULTS = (
    kill_a_rank,
    kill_a_rank_and_its_restart,
    kill_a_loader_worker,
    freeze_a_rank,
    signal_a_rank,
    signal_every_process,
    kill_the_command,
    kill_and_cut_the_checkpoint,
)


def strike(run: Run, fault: Callable, draws: random.Random) -> tuple[float, int, bool]:
    """The seconds until a new attempt has made a step, the steps that it repeats, and whether a save was hit."""
    target = run.step() + draws.randrange(1, 25)
    run.until(lambda: run.step() >= target)
    if in_a_save := draws.random() < 1 / 3:
        run.until(run.is_saving, pause=0.0005)
    else:
        time.sleep(draws.uniform(0, 0.1))
    began = time.time()
    fault(run, draws)
    struck = time.time()
    run.until(lambda: (start := run.last_start())["time"] > struck and run.step() > start["step"], pause=0.1)
    start, steps = run.last_start(), [event for event in run.folder.read_events() if event["event"] == "metrics"]
    reached = [event["step"] for event in steps if event["time"] < start["time"]][-1]
    recovered = next(event["time"] for event in steps if event["time"] > start["time"])
    return recovered - began, max(0, reached - start["step"]), in_a_save


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=104)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draws, found, runs = random.Random(options.seed), defaultdict(list), 0
    plan = [FAULTS[number % len(FAULTS)] for number in range(options.faults)]
    draws.shuffle(plan)
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = Run(Path(scratch, "unbroken"))
        unbroken.end(0)
        while plan:
            runs += 1
            run = Run(Path(scratch, str(runs)))
            while plan and run.step() < STEPS - 60:
                fault = plan.pop()
                found[fault].append(strike(run, fault, draws))
            run.end(0)
            ours, theirs = run.weights(), unbroken.weights()
            run.require(all(torch.equal(ours[name], theirs[name]) for name in theirs), "the weights differ")
            print(f"run {runs} has the unbroken run's weights; {len(plan)} faults to go", flush=True)
    print(f"\nA save every {SAVE_EVERY} steps; a hang after {HANG_SECONDS} s. The median, and the worst:")
    print(f"{'fault':30}{'times':>6}{'in a save':>11}{'seconds to recover':>20}{'steps lost':>12}")
    for fault in filter(found.get, FAULTS):
        seconds, lost, in_saves = zip(*found[fault], strict=True)
        recover, steps = f"{median(seconds):.1f} ({max(seconds):.1f})", f"{median(lost):.0f} ({max(lost)})"
        print(f"{fault.__name__.replace('_', ' '):30}{len(seconds):6}{sum(in_saves):11}{recover:>20}{steps:>12}")


if __name__ == "__main__":
    main()
