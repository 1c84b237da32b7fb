"""How long `campaign status` takes on large tables, as a whole process, and how soon a huge grid is refused.

python -m benchmarks.campaign_status
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from pretrain.campaign.file_reader import read_table
from pretrain.campaign.state import State, Submission
from pretrain.campaign.table import CampaignPaths, Site

METRICS = {"event": "metrics", "step": 9, "time": 0, "loss": 2.5, "images_per_second": 900.0, "seconds_left": 60.0}
EVENTS = f"{json.dumps(METRICS)}\n" * 1000  # more than status reads of the end of a log


def write_table(file: Path, *lengths: int) -> None:
    grid = dict(zip(("seed_everything", "trainer.max_steps"), map(list, map(range, lengths)), strict=False))
    file.write_text(json.dumps({"site": "local", "gpu_budget": 64, "runs": [{"config": "smoke", "grid": grid}]}))


def pretend_it_runs(file: Path) -> None:
    """Each run has a job and a full folder, which is the most that there can be to read."""
    paths = CampaignPaths(file)
    state = State(read_table(paths, paths.read_file(), lambda _: Site()).table, time.time(), polled=time.time())
    for serial, name in enumerate(state.table.runs):
        state.entry(name).submission = Submission(serial, 0, "", "", 1, None, "", "", 0, 0, False, "1", "running")
        folder = paths.home / state.table.run_dir(name)
        (folder / "lease").mkdir(parents=True)
        (folder / "lease/1").write_text('{"host": "node1", "pid": 1, "pid_space": "elsewhere"}')
        (folder / "result.json").write_text('{"status": "running", "step": 9, "total_steps": 99}')
        (folder / "events.jsonl").write_text(EVENTS)
    paths.own.mkdir()
    paths.state.write_bytes(state.as_bytes())


def seconds_of(action: str, file: Path, expect: int) -> float:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "pretrain", "campaign", action, file], capture_output=True)
        seconds.append(time.perf_counter() - start)
        assert done.returncode == expect, done.stderr
    return median(seconds)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for runs in (1_000, 10_000):
            write_table(file := Path(folder, f"{runs}.yaml"), runs)
            pretend_it_runs(file)
            print(f"status of {runs:,} runs: {seconds_of('status', file, 0):.2f} s", flush=True)
        write_table(file := Path(folder, "huge.yaml"), 1000, 1000)
        print(f"refusing a grid of 1,000,000 runs: {seconds_of('check', file, 2):.2f} s")


if __name__ == "__main__":
    main()
