"""`pretrain fit` beside a timm loop, each from its process's start to its saved checkpoint.

Both train in fp32 on the same JPEGs with all cores. We take our defaults; timm, the better of two layouts.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.images import write_photos
from benchmarks.timing import ratio, take_turns

ARCH, IMAGES, ROUNDS = "vit_tiny_patch16_224", 512, 3
CASES = {  # the model's arguments, the batch size and the epochs
    "bound by data (patch 32, width 64, depth 2)": (
        {"patch_size": 32, "embed_dim": 64, "depth": 2, "num_heads": 2},
        64,
        8,
    ),
    "bound by compute (ViT-Tiny)": ({}, 32, 1),
}


def run(*command: object, **env: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent), **env}
        subprocess.run([sys.executable, "-m", *map(str, command)], cwd=folder, env=env, check=True, capture_output=True)


def compare(title: str, photos: Path, arch_kwargs: dict, batch_size: int, epochs: int) -> None:
    shape, cores = json.dumps(arch_kwargs), len(os.sched_getaffinity(0))
    ours = {
        "run_dir": "run",
        "model.arch": ARCH,
        "model.arch_kwargs": shape,
        "model.drop_path": 0.1,
        "model.warmup_steps": 5,
        "data.train": photos,
        "data.global_batch_size": batch_size,
        "trainer.max_epochs": epochs,
        "trainer.accelerator": "cpu",
        "trainer.precision": "fp32",
    }
    peer = ("benchmarks.timm_loop", photos, ARCH, shape, batch_size, epochs)
    seconds = take_turns(
        {
            "pretrain": lambda: run("pretrain", "fit", *(f"--{key}={value}" for key, value in ours.items())),
            "timm, all threads": lambda: run(*peer, 0 if not arch_kwargs else 1),
            "timm, all workers": lambda: run(*peer, cores, OMP_NUM_THREADS="1" if arch_kwargs else str(cores)),
        },
        ROUNDS,
    )
    own = seconds.pop("pretrain")
    best = min(seconds, key=lambda name: median(seconds[name]))
    print(f"{title}: pretrain {median(own):.1f} s, {best} {median(seconds[best]):.1f} s: {ratio(seconds[best], own)}")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        photos = write_photos(Path(scratch), IMAGES)
        for title, case in CASES.items():
            compare(title, photos, *case)


if __name__ == "__main__":
    main()
