"""Harms real two-rank fp16 runs at random moments. Each must end with the weights of an unbroken run."""

import argparse
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

from benchmarks.faults import DISK_BYTES, FAULTS, Run, lose_the_output, signal_a_rank

STEPS, SAVE_EVERY, HANG_SECONDS = 600, 10, 3
SETTINGS = {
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
OBJECTIVES = {
    "classify": {"config": "smoke"},
    "distill": {"config": "smoke-distill", "objective.teacher_settings": "null"},
    "mae": {"config": "smoke-mae", "objective.init_args": "{decoder_width: 16, decoder_depth: 1, decoder_heads: 2}"},
    "simmim": {"config": "smoke-simmim"},
    "dino": {
        "config": "smoke-dino",
        "objective.init_args": "{prototypes: 64, head_width: 32, bottleneck: 16}",
        "guard.patience_steps": STEPS,  # so small a DINO collapses, and would be rolled back without any fault
    },
}
OPTIMIZERS = ("adamw", "muon")


class Outcome(NamedTuple):
    objective: str
    optimizer: str
    fault: str
    in_a_save: bool
    seconds: float
    """Until a new attempt has made a step."""
    steps_lost: int


@contextmanager
def small_disk() -> Iterator[Path]:
    """A tmpfs in a namespace of its own, which needs no root and ends with this process."""
    mount = ["unshare", "-rm", "sh", "-c", f"mount -t tmpfs -o size={DISK_BYTES} tmpfs disk && echo && read _"]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "disk").mkdir()
        with subprocess.Popen(mount, cwd=scratch, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            if not holder.stdout.readline():
                raise SystemExit("The drill needs user namespaces, to mount the disk that it fills.")
            yield Path(f"/proc/{holder.pid}/cwd/disk")


def strike(run: Run, fault: Callable, draws: random.Random) -> tuple[bool, float, int]:
    if fault is lose_the_output and run.reader.poll() is not None:
        strike(run, signal_a_rank, draws)  # only a new command has an output to lose
    run.go_on(draws.randrange(1, 25))
    if in_a_save := draws.random() < 1 / 3:
        run.until(run.is_saving, pause=0.0005)
    else:
        time.sleep(draws.uniform(0, 0.1))
    began = time.time()
    if fault(run, draws):
        return in_a_save, 0, 0
    struck = time.time()
    run.until(lambda: (start := run.last_start())["time"] > struck and run.step() > start["step"], pause=0.1)
    start, steps = run.last_start(), [event for event in run.folder.read_events() if event["event"] == "metrics"]
    reached = [event["step"] for event in steps if event["time"] < start["time"]][-1]
    recovered = next(event["time"] for event in steps if event["time"] > start["time"])
    return in_a_save, recovered - began, max(0, reached - start["step"])


def unbroken_run(path: Path, settings: dict) -> Run:
    run = Run(path, settings, path.with_suffix(".log"))
    run.end(0)
    return run


def drill(objective: str, optimizer: str, plan: list[Callable], seed: int, scratch: Path) -> Iterator[list[Outcome]]:
    """The outcomes of each run, once it has ended with the right weights."""
    settings = OBJECTIVES[objective] | SETTINGS | {"model.optimizer": optimizer}
    if objective == "distill":
        teacher = unbroken_run(scratch / "teacher", OBJECTIVES["classify"] | SETTINGS | {"trainer.max_steps": 50})
        settings |= {"objective.teacher": teacher.folder.path}
    right = unbroken_run(scratch / "unbroken", settings).weights()
    while plan:
        with small_disk() as disk:
            run, outcomes = Run(disk / "run", settings, scratch / f"{len(plan)}.log"), []
            try:
                while plan and run.step() < STEPS - 120:
                    draws, fault = random.Random(f"{seed} {objective} {optimizer} {len(plan)}"), plan.pop(0)
                    outcomes.append(Outcome(objective, optimizer, fault.__name__, *strike(run, fault, draws)))
                run.end(0)
                weights = run.weights()
                run.require(all(torch.equal(weights[name], right[name]) for name in right), "the weights differ")
            except SystemExit as failure:
                kept = shutil.copytree(run.folder.path, tempfile.mkdtemp(), dirs_exist_ok=True)
                shutil.copy(run.log, kept)
                raise SystemExit(f"{failure}. The run and its log are in {kept}.") from None
        print(f"{objective}, {optimizer}: the unbroken run's weights after {len(outcomes)} faults", flush=True)
        yield outcomes


def print_table(outcomes: list[Outcome]) -> None:
    print(f"\n{len(outcomes)} faults. A save every {SAVE_EVERY} steps; a hang after {HANG_SECONDS} s. Median (worst):")
    print(f"{'fault':30}{'times':>6}{'in a save':>11}{'restarts':>10}{'seconds to recover':>20}{'steps lost':>12}")
    for name in (fault.__name__ for fault in FAULTS):
        own = [each for each in outcomes if each.fault == name]
        seconds, lost = zip(*[(each.seconds, each.steps_lost) for each in own if each.seconds] or [(0, 0)], strict=True)
        counts = f"{len(own):6}{sum(each.in_a_save for each in own):11}{sum(map(bool, seconds)):10}"
        recover, steps = f"{median(seconds):.1f} ({max(seconds):.1f})", f"{median(lost):.0f} ({max(lost)})"
        print(f"{name.replace('_', ' '):30}{counts}{recover:>20}{steps:>12}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="for each objective with each optimizer")
    parser.add_argument("--objectives", nargs="+", choices=OBJECTIVES, default=OBJECTIVES)
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=OPTIMIZERS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--outcomes", type=Path, default=os.devnull, help="a file of ended runs, to go on after a stop")
    options = parser.parse_args()
    with options.outcomes.open("a") as file:
        outcomes = [Outcome(*each) for line in options.outcomes.read_text().splitlines() for each in json.loads(line)]
        for recipe in product(options.objectives, options.optimizers):
            plan = [FAULTS[number % len(FAULTS)] for number in range(options.faults)]
            random.Random(f"{options.seed} {recipe}").shuffle(plan)
            if plan := plan[sum(each[:2] == recipe for each in outcomes) :]:
                with tempfile.TemporaryDirectory() as scratch:
                    for of_a_run in drill(*recipe, plan, options.seed, Path(scratch)):
                        print(json.dumps(of_a_run), file=file, flush=True)
                        outcomes += of_a_run
    print_table(outcomes)


if __name__ == "__main__":
    main()
