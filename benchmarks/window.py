"""A real run with `--finish_by`, too long for its window, that is slowed by half midway.

From then on all its processes are suspended for half of the time. The window counts from the command's start.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import torch

TINY = Path(__file__).parent.parent / "tests/tiny.yaml"
TURN_SECONDS = 0.05
LR, MIN_LR = 1e-3, 1e-5
SETTINGS = {
    "model.arch_kwargs": "{patch_size: 4, embed_dim: 96, depth: 4, num_heads: 3}",
    "model.schedule": "cooldown",
    "model.lr": LR,
    "model.min_lr": MIN_LR,
    "data.train.init_args.instances": 2000,
    "data.held_out_instances": 50,
    "data.image_size": 32,
    "data.global_batch_size": 16,
    "trainer.max_steps": 100_000,
    "trainer.val_check_interval": 300,
    "trainer.log_every_n_steps": 10,
    "checkpoint.every_minutes": 0.5,
}


def run_slowed(run_dir: Path, seconds: float, slowed_at: float) -> None:
    flags = [f"--{key}={value}" for key, value in (SETTINGS | {"run_dir": run_dir, "finish_by": f"{seconds}s"}).items()]
    command = [sys.executable, "-m", "pretrain", "fit", "--config", TINY, *flags]
    run = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        while run.poll() is None:
            for number in (signal.SIGSTOP, signal.SIGCONT):
                if time.time() > slowed_at:
                    os.killpg(run.pid, number)
                time.sleep(TURN_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
    if run.returncode:
        sys.exit(f"the run exited {run.returncode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="the window")
    parser.add_argument("--slowed_at", type=float, default=0.5, help="a share of it; 0.88 lies in the cooldown")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        began = time.time()
        run_slowed(folder := Path(scratch), options.seconds, slowed_at := began + options.slowed_at * options.seconds)
        took, result = time.time() - began, json.loads((folder / "result.json").read_text())
        events = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
        saved_step = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["global_step"]
    metrics = [each for each in events if each["event"] == "metrics"]
    before, after = (
        median(each["images_per_second"] for each in metrics if (each["time"] > slowed_at) == is_slowed)
        for is_slowed in (False, True)
    )
    decisions, last_rate = sum(each["event"] == "cooldown" for each in events), metrics[-1]["lr"]
    print(f"speed      {before:,.0f} images/s, then {after:,.0f}")
    print(f"cooldown   from step {result['cooldown_from']:,} to {result['cut_to']:,}, in {decisions} decisions")
    print(f"last rate  {last_rate:.2e}, from {LR:.0e} towards {MIN_LR:.0e}")
    is_whole = result["cut_to"] == result["val_step"] == saved_step and last_rate < LR / 10
    is_met = is_whole and 0.9 <= took / options.seconds <= 1
    print(f"ended      after {took:.1f} of {options.seconds:g} s ({took / options.seconds:.1%}): ", end="")
    print("annealed, validated and saved within the last 10%" if is_met else "the target is missed")


if __name__ == "__main__":
    main()
