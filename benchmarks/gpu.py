"""One GPU: ViT-B/16 beside timm and beside synthetic data, the price of a promotion and of a step, the fast part."""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.images import mean_kilobytes, with_links, write_noise_jpegs
from benchmarks.race import all_started, race, times_as_fast, warm_up
from benchmarks.rivals import Task, pretrain_fit, timm_loop, timm_train_py
from pretrain.host.process import usable_cores
from pretrain.training.device.hardware import divide_cores

TURNS, FILES, LINKS = 3, 500, 400
_ASK = """import torch, timm
gpu = torch.cuda.get_device_properties(0)
print(gpu.major, gpu.total_memory >> 30, f"{gpu.name}, torch {torch.__version__}, timm {timm.__version__}")"""


class Gpu(NamedTuple):
    generation: int
    gigabytes: int
    name: str


def first_gpu() -> Gpu:
    """Asked in another process, so that this one holds none of its memory."""
    asked = subprocess.run([sys.executable, "-c", _ASK], capture_output=True, text=True)
    if asked.returncode:
        sys.exit("error: this needs a GPU that torch can use. `pretrain doctor` says what is missing.")
    generation, gigabytes, name = asked.stdout.strip().split(maxsplit=2)
    return Gpu(int(generation), int(gigabytes), name)


def end_to_end(task: Task, photos: Path, train_py: Path | None, seconds: float) -> None:
    workers = min(usable_cores(), 32)
    ours = pretrain_fit("pretrain", task, photos, wave=divide_cores(usable_cores(), True, True)[0])
    synthetic = pretrain_fit("pretrain, synthetic data", task, None)
    peer = timm_train_py(train_py, task, photos, workers) if train_py else timm_loop("timm", task, photos, workers)
    with all_started(rivals := [ours, peer, synthetic]):
        warm_up(rivals)
        race(rivals, TURNS, seconds)
    print(f"ViT-B/16 in {task.precision}, batch {task.batch_size}, from JPEGs of {mean_kilobytes(photos):.0f} kB")
    print(f"  pretrain: {ours.speed()}")
    for other in (peer, synthetic):
        print(f"  {other.name}: {other.speed()}; pretrain is {times_as_fast(ours, other)}", flush=True)


def overheads(base: Task, seconds: float) -> None:
    half, tiny = (
        replace(base, precision="fp16", batch_size=base.batch_size // 2),
        replace(base, arch="vit_tiny_patch16_224"),
    )
    plain = pretrain_fit("plain", half, None)
    promoted = [
        pretrain_fit(f"{module} in fp32", half, None, **{"model.fp32_modules": f"[{module}]"})
        for module in ("blocks.6", "blocks.6.mlp")
    ]
    ours, bare = pretrain_fit("pretrain", tiny, None), timm_loop("a bare loop", tiny, None)
    with all_started(rivals := [plain, *promoted, ours, bare]):
        warm_up(rivals)
        race(rivals, TURNS, seconds)
    print(f"ViT-B/16 in fp16, batch {half.batch_size}, synthetic data\n  plain: {plain.speed()}")
    for rival in promoted:
        print(f"  {rival.name}: {rival.speed()}; {times_as_fast(rival, plain)}")
    print(f"ViT-Tiny in {tiny.precision}, batch {tiny.batch_size}, synthetic data\n  {bare.name}: {bare.speed()}")
    print(f"  pretrain: {ours.speed()}; {times_as_fast(ours, bare)}", flush=True)


def fast_paths(base: Task, seconds: float) -> None:
    task = replace(base, batch_size=base.batch_size // 2)
    changes = {
        "Muon": "model.optimizer=muon",
        "at 112 px": "data.start_image_size=auto",
        "whole": "model.compile=whole",
    }
    plain = pretrain_fit("plain", task, None)
    others = [pretrain_fit(name, task, None, **dict([change.split("=")])) for name, change in changes.items()]
    with all_started(rivals := [plain, *others]):
        warm_up(rivals)
        race(rivals, TURNS, seconds)
    print(f"{task.arch}, batch {task.batch_size}, synthetic data\n  AdamW, compiled by block: {plain.speed()}")
    for rival in others:
        print(f"  {rival.name}: {rival.speed()}; {times_as_fast(rival, plain)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="class folders of your own JPEGs, 100,000 or more")
    parser.add_argument("--train_py", type=Path, help="timm's train.py, to race instead of our loop of timm's parts")
    parser.add_argument("--only", choices=("end_to_end", "overheads", "fast"))
    options = parser.parse_args()
    gpu = first_gpu()
    print(f"{gpu.name}, {usable_cores()} cores. Medians of {TURNS} turns, with their range.", flush=True)
    batch_size = next((size for least, size in ((75, 256), (39, 96), (22, 32)) if gpu.gigabytes >= least), 16)
    task = Task("vit_base_patch16_224", batch_size, "bf16" if gpu.generation >= 8 else "fp16", "cuda")
    if options.only in (None, "end_to_end"):
        with tempfile.TemporaryDirectory() as scratch:
            photos = options.photos or with_links(
                write_noise_jpegs(Path(scratch, "own"), FILES), Path(scratch, "all"), LINKS
            )
            end_to_end(task, photos.absolute(), options.train_py and options.train_py.absolute(), seconds=6)
    if options.only in (None, "overheads"):
        overheads(task, seconds=2)
    if options.only in (None, "fast"):
        fast_paths(task, seconds=2)


if __name__ == "__main__":
    main()
