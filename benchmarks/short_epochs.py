"""OFDB in 15,238 epochs of 10 steps, beside one long epoch of the same length.

The two runs share one core at the same time, so the machine's moods slow them alike. The model is tiny, so that any
cost of an epoch's end would show.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

EPOCHS, STEPS, BATCH, SECONDS = 15_238, 10, 16, 100
TINY = Path(__file__).parent.parent / "tests/tiny.yaml"


def start(run_dir: Path, epochs: int) -> subprocess.Popen:
    sizes = {"classes": STEPS * BATCH, "instances": EPOCHS // epochs}
    settings = {
        "data.train": json.dumps({"class_path": "pretrain.formulas.OFDB", "init_args": sizes}),
        "data.held_out_instances": 0,
        "data.global_batch_size": BATCH,
        "data.num_workers": 1,
        "trainer.max_epochs": epochs,
        "trainer.log_every_n_steps": 7,
        "time_limit": f"{SECONDS}s",
        "run_dir": run_dir,
    }
    flags = [f"--{key}={value}" for key, value in settings.items()]
    return subprocess.Popen(
        [sys.executable, "-m", "pretrain", "fit", "--config", TINY, *flags], stdout=subprocess.DEVNULL
    )


def progress(run_dir: Path) -> np.ndarray:
    """Two rows: times, and the steps reached by then."""
    assert json.loads((run_dir / "result.json").read_text())["total_steps"] == EPOCHS * STEPS
    events = map(json.loads, (run_dir / "events.jsonl").read_text().splitlines())
    return np.array([(event["time"], event["step"]) for event in events if event["event"] == "metrics"]).T


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        folders = {epochs: Path(scratch, str(epochs)) for epochs in (EPOCHS, 1)}
        for run in [start(folder, epochs) for epochs, folder in folders.items()]:
            assert run.wait() == 75
        runs = [progress(folder) for folder in folders.values()]
    first, last = max(times[2] for times, _ in runs), min(times[-2] for times, _ in runs)
    short, long = (np.ptp(np.interp([first, last], *run)) * BATCH / (last - first) for run in runs)
    print(f"over {last - first:.0f} s: short epochs {short:.1f} images/s, one epoch {long:.1f}: {short / long:.3f}x")


if __name__ == "__main__":
    main()
