"""Records this release for all later ones to be tested against: `python -m tests.released.record`.

Run it once for each release that adds a name or changes a stored format. What it wrote earlier is never changed.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from pretrain import __version__
from tests.commands import IMPORTING_TESTS, PRETRAIN, result, wait_for
from tests.faults import fault
from tests.released.interface import interface

RECORDS = Path(__file__).parent
MADE_IN = Path("/tmp/lab")
"""Stored files hold absolute paths."""
RECIPES = {"on-formula": ["--config", "small.yaml"], "on-shards": ["--config", "small.yaml", "--data.train", "shards"]}
_SINCE_0_2_0 = {
    "distill": "--objective.name distill --objective.teacher model",
    "mae": "--objective.name mae --objective.init_args '{decoder_width: 8, decoder_depth: 1, decoder_heads: 2}'",
    "simmim": "--objective.name simmim",
    "dino": "--objective.name dino --objective.init_args '{prototypes: 16, head_width: 8, local_size: 7}'",
    "muon-resizing": "--model.optimizer muon --data.image_size 28 --data.start_image_size 14 --data.balance sample",
    "deep-multi-label": "--data.train tagged --data.val tagged --data.value_range auto",
}
NEWER_RECIPES = {name: ["--config", "small.yaml", *shlex.split(flags)] for name, flags in _SINCE_0_2_0.items()}

# Without dropout, whose draws are torch's.
_SMALL = """
model:
  arch: vit_tiny_patch16_224
  arch_kwargs: {patch_size: 7, embed_dim: 8, depth: 1, num_heads: 2}
  lr: 0.01
  eps: 1e-3  # or the rounding of a gradient near 0 would decide a whole step
  warmup_steps: 2
  ema_decay: 0.9
data:
  train: &atoms
    class_path: pretrain.formulas.VisualAtom
    init_args: {classes: 4, instances: 10, rings: [4, 24], vertices: [40, 80]}
  val: *atoms
  image_size: 14
  global_batch_size: 8
  num_workers: 0
trainer: {accelerator: cpu, precision: fp32, max_steps: 12, log_every_n_steps: 2, check_val_every_n_epoch: null}
checkpoint: {keep: 1}
"""
_TABLE = """
site: local
gpu_budget: 1
poll_every: 0.2s
defaults: {gpus: 0, config: small.yaml}
runs:
  - name: first
"""
_FINE_TUNE = "  - {name: second, from: first, overrides: {data.train: shards}}\n"


def _pretrain(*arguments, expect=0):
    status = subprocess.run([*PRETRAIN, *map(str, arguments)], env=IMPORTING_TESTS).returncode
    assert status == expect, (arguments, status)


def _store_runs(recipes, folder):
    for name, recipe in recipes.items():
        _pretrain("fit", *recipe, "--run_dir", f"{folder}/{name}")
        stop = fault("Crash", how="SIGUSR1", step=4)
        _pretrain("fit", *recipe, "--run_dir", f"{folder}/{name}-stopped", *stop, expect=75)
        Path("Crash-4-0").unlink()


def _store_deep_tagged_shards():
    for at, pixels in enumerate(np.random.default_rng(0).integers(0, 4096, (24, 16, 16), np.uint16)):
        Image.fromarray(pixels).save(f"{at}.png")
    rows = [f"{at}.png,{['cat', 'cat;dog', 'dog'][at % 3]}\n" for at in range(24)]
    Path("tags.csv").write_text("".join(["path,label\n", *rows]))
    Path("tags.yaml").write_text("data: {train: {table: tags.csv, label_separator: ';'}}")
    _pretrain("data", "shard", "tags.yaml", "tagged")


def _store_one_of_each():
    Path("small.yaml").write_text(_SMALL)
    _pretrain("data", "shard", "small.yaml", "shards", "--resize", 16, "--samples_per_shard", 20)
    _pretrain("data", "index", "shards")
    _store_runs(RECIPES, "runs")
    _pretrain("export", "runs/on-formula", "model")
    _store_deep_tagged_shards()
    _store_runs(NEWER_RECIPES, "newer")
    _pretrain("export", "newer/deep-multi-label", "deep-model")
    _pretrain("tune", "--config", "small.yaml", "--search", "speed.memory_format", "--budget", "10m")
    # The campaign is left with one finished run, and one whose job ended after its last look.
    Path("table.yaml").write_text(_TABLE)
    _pretrain("campaign", "run", "table.yaml", "--quick")
    Path("table.yaml").write_text(_TABLE + _FINE_TUNE)
    _pretrain("campaign", "run", "table.yaml", "--quick", "--once")
    second = Path("runs/campaigns/table/first+second")
    wait_for(lambda: (second / "result.json").exists() and result(second)["status"] == "finished")
    wait_for(lambda: all(json.loads(path.read_text())["ended"] for path in second.glob("jobs/*/job.json")))


def main():
    names, files = RECORDS / f"{__version__}.txt", RECORDS / f"{__version__}.tar.gz"
    if files.exists():
        sys.exit(f"{__version__} is recorded already. Raise __version__ first.")
    MADE_IN.mkdir()
    try:
        os.chdir(MADE_IN)
        _store_one_of_each()
        # A tar keeps the hard links between checkpoints. Its float seconds lose the nanoseconds that an index checks.
        times = {str(path): path.stat().st_mtime_ns for path in Path("shards").glob("*.tar")}
        Path("times.json").write_text(json.dumps(times))
        with tarfile.open(files, "w:gz") as tar:
            tar.add(".", filter=lambda member: None if "tensorboard" in member.name else member)
    finally:
        shutil.rmtree(MADE_IN)
    names.write_text("".join(f"{line}\n" for line in sorted(interface())))


if __name__ == "__main__":
    main()
