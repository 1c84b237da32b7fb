"""How soon `parts/fast` reaches the CIFAR-10 accuracy of timm's train.py, with a small ViT and a small Swin."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

MODELS = {
    "ViT": ("vit_tiny_patch16_224", {"patch_size": 4, "embed_dim": 64, "depth": 4, "num_heads": 2}),
    "Swin": (
        "swin_tiny_patch4_window7_224",
        {"patch_size": 2, "embed_dim": 32, "depths": [2, 2, 2], "num_heads": [1, 2, 4], "window_size": 4},
    ),
}
BATCH, WARM_UP_SHARE, CROP_AREA, SEEDS = 128, 0.1, [0.7, 1.0], (1, 2, 3)
RATES = {"adamw": (1e-3, 2e-3, 4e-3), "muon": (2e-3, 4e-3, 8e-3)}
EPOCHS = {"timm adamw": 3, "timm muon": 2, "pretrain muon": 2}


class Trial(NamedTuple):
    model: str
    rival: str
    rate: float
    epochs: float
    seed: int


class Result(NamedTuple):
    top1: float
    seconds: float
    """From the start of the process to its end, with the validation and the checkpoint."""


def timm_run(trial: Trial, options: argparse.Namespace, folder: Path) -> tuple[list[object], str]:
    """With a rate for each update, fused AdamW, no colour jitter, and one validation: its best settings here."""
    arch, arch_kwargs = MODELS[trial.model]
    optimizer = trial.rival.split()[1]
    settings = {
        **{"data_dir": str(options.cifar), "train_split": "train", "val_split": "test", "num_classes": 10},
        **{"model": arch, "model_kwargs": arch_kwargs | {"img_size": 32}, "drop_path": 0.0, "img_size": 32},
        **{"opt": optimizer, "opt_kwargs": {"fused": True} if optimizer == "adamw" else {"nesterov": True}},
        **{"lr": trial.rate, "weight_decay": 0.05, "momentum": 0.95, "batch_size": BATCH, "seed": trial.seed},
        **{"epochs": trial.epochs, "warmup_epochs": WARM_UP_SHARE * trial.epochs, "sched_on_updates": True},
        **{"scale": CROP_AREA, "color_jitter": 0.0, "crop_pct": 1.0, "mean": [0.5] * 3, "std": [0.5] * 3},
        **{"device": "cpu", "amp": options.precision == "bf16", "amp_dtype": "bfloat16", "workers": 1},
        **{"val_interval": trial.epochs, "output": str(folder), "experiment": "run"},
    }
    import yaml

    (folder / "args.yaml").write_text(yaml.safe_dump(settings))
    return [options.train_py, "--config", folder / "args.yaml"], "summary.csv"


def our_run(trial: Trial, options: argparse.Namespace, folder: Path) -> tuple[list[object], str]:
    arch, arch_kwargs = MODELS[trial.model]
    steps = round(trial.epochs * (50_000 // BATCH))
    settings = {
        **{"data.train": str(options.cifar / "train"), "data.val": str(options.cifar / "test"), "data.image_size": 32},
        **{"model.arch": arch, "model.arch_kwargs": arch_kwargs, "seed_everything": trial.seed},
        **{"model.lr": trial.rate, "model.warmup_steps": round(WARM_UP_SHARE * steps), "trainer.max_steps": steps},
        **{"data.global_batch_size": BATCH, "data.eval_crop": 1.0, "data.mean": [0.5] * 3, "data.std": [0.5] * 3},
        **{"data.augment.crop_area": CROP_AREA, "data.augment.rand_augment": None},
        **{"data.augment.erase_prob": 0, "data.augment.mix_prob": 0, "trainer.val_check_interval": steps},
        **{"trainer.accelerator": "cpu", "trainer.precision": options.precision, "run_dir": str(folder / "run")},
    }
    flags = [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]
    return ["-m", "pretrain", "fit", "--config=parts/fast", *flags, *options.flags], "result.json"


def run(trial: Trial, options: argparse.Namespace, cores: SimpleQueue) -> Result:
    core = cores.get()
    with tempfile.TemporaryDirectory() as name:
        arguments, scores = (timm_run if trial.rival.startswith("timm") else our_run)(trial, options, Path(name))
        command, began = ["taskset", "-c", core, sys.executable, *arguments], time.monotonic()
        done = subprocess.run([*map(str, command)], capture_output=True, text=True)
        seconds = time.monotonic() - began
        cores.put(core)
        if done.returncode:
            sys.exit(f"{trial} failed:\n{done.stderr[-4000:]}")
        text = Path(name, "run", scores).read_text()
    top1 = [*csv.DictReader(text.splitlines())][-1]["eval_top1"] if "csv" in scores else json.loads(text)["top1"]
    print(f"  {', '.join(map(str, trial))}: {float(top1):.2f}% in {seconds:.0f} s", flush=True)
    return Result(float(top1), seconds)
