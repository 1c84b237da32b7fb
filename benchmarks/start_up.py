"""How long a user waits for help and for the first step, and what the order of 21 million images costs."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder

PRETRAIN = [sys.executable, "-m", "pretrain"]
# ViT-Base as shipped, on a batch that a CPU can finish.
FIRST_STEP = ["fit", "--config", str(Path(__file__).parent.parent / "configs/visualatom-21k.yaml")]
FIRST_STEP += ["--data.global_batch_size", "2"]


def seconds_until(arguments: list[str], line_start: str, **env: str) -> float:
    start = time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            arguments, cwd=folder, env={**os.environ, **env}, stdout=subprocess.PIPE, text=True
        ) as process,
    ):
        next(line for line in process.stdout if line.startswith(line_start))
        seconds = time.perf_counter() - start
        process.kill()
    return seconds


def resident_megabytes() -> float:
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def main() -> None:
    open_source("visualatom-1k")  # its imports do not count
    before = resident_megabytes()
    samples = len(open_source("visualatom-21k"))
    for block in (1, 40):
        order = SampleOrder(samples, 8192, samples // 8192, seed=0, samples_per_block=block)
        for step in range(0, 230_000, 1000):
            order.indices(step, np.arange(8192))
    print(f"source and order of {samples:,} images: {resident_megabytes() - before:.1f} MB")
    print(f"fit --help: {seconds_until([*PRETRAIN, 'fit', '--help'], 'usage'):.2f} s")
    seconds = seconds_until([sys.executable, "-uc", "import timm, lightning; print()"], "")
    print(f"import of torch, timm and Lightning: {seconds:.1f} s")
    print(f"visualatom-21k, end of the first step: {seconds_until([*PRETRAIN, *FIRST_STEP], 'step 1/'):.1f} s")
    with tempfile.TemporaryDirectory() as empty:
        seconds = seconds_until([*PRETRAIN, *FIRST_STEP], "step 1/", NUMBA_CACHE_DIR=empty)
    print(f"the same on the very first start, which compiles the kernels: {seconds:.1f} s")


if __name__ == "__main__":
    main()
