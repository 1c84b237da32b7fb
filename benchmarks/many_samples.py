"""Shards of 200,000 and 2,000,000 samples beside a tiny set: indexing, a second start, and a worker's memory.

Each set is hard links to one shard, so the disk plays no part. Every link is scanned and indexed on its own.
"""

import io
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import webdataset
from PIL import Image

from pretrain.data.shards.index import indexes_of

PER_SHARD, SIZES, WORKERS = 2000, (2000, 200_000, 2_000_000), (1, 5)
FIT = [sys.executable, "-m", "pretrain", "fit", "--config", str(Path(__file__).parent.parent / "tests/tiny.yaml")]
FIT += ["--data.held_out_instances=0", "--data.global_batch_size=256", "--trainer.max_steps=100000"]


def write_shard(path: Path) -> None:
    draws = np.random.default_rng(0)
    with webdataset.TarWriter(str(path), mtime=0) as writer:
        for number in range(PER_SHARD):
            Image.fromarray(draws.integers(0, 256, (8, 8, 3), np.uint8)).save(file := io.BytesIO(), "PNG")
            writer.write({"__key__": f"{number:06}", "png": file.getvalue(), "cls": int(draws.integers(1000))})


def indexing_seconds(shard: Path, folder: Path, samples: int) -> float:
    folder.mkdir()
    shards = [folder / f"train-{number:06}.tar" for number in range(samples // PER_SHARD)]
    for link in shards:
        link.hardlink_to(shard)
    start = time.process_time()
    assert sum(index.samples for index in indexes_of(shards, workers=1)) == samples
    return time.process_time() - start


@contextmanager
def run_at(step: int, folder: Path, workers: int) -> Iterator[int]:
    """The process id of a run that has reached this step."""
    with tempfile.TemporaryDirectory() as run_dir:
        flags = [f"--data.train={folder}", f"--data.num_workers={workers}", f"--run_dir={run_dir}"]
        events = Path(run_dir, "events.jsonl")
        with subprocess.Popen([*FIT, *flags], stdout=subprocess.DEVNULL) as process:
            while not (events.exists() and re.search(rf'"metrics", "step": {step}\b', events.read_text())):
                assert process.poll() is None
                time.sleep(0.05)
            yield process.pid
            process.terminate()


def start_seconds(folder: Path) -> float:
    start = time.perf_counter()
    with run_at(2, folder, workers=1):
        return time.perf_counter() - start


def megabytes(pid: int, kinds: str = "Pss") -> float:
    """Of a process and all below it, with each shared page counted once."""
    own = sum(map(int, re.findall(rf"(?:{kinds}):\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()))) / 1000
    below = [child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()]
    return own + sum(megabytes(int(child), kinds) for child in below)


def megabytes_a_worker(folder: Path) -> float:
    totals = []
    for workers in WORKERS:
        with run_at(100, folder, workers) as pid:
            totals.append(megabytes(pid))
    return (totals[1] - totals[0]) / (WORKERS[1] - WORKERS[0])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_shard(shard := Path(scratch, "shard.tar"))
        folders = {samples: Path(scratch, str(samples)) for samples in SIZES}
        indexing = {samples: indexing_seconds(shard, folder, samples) for samples, folder in folders.items()}
        starts = [{samples: start_seconds(folder) for samples, folder in folders.items()} for _ in range(3)]
        for samples, folder in folders.items():
            print(
                f"{samples:>9,} samples: indexed in {indexing[samples]:.2f} s of CPU "
                f"({1e6 * indexing[samples] / samples:.1f} us each); a second start takes "
                f"{median(turn[samples] for turn in starts):.1f} s; a worker adds {megabytes_a_worker(folder):.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
