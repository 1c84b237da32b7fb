"""How soon `parts/fast` reaches the CIFAR-10 accuracy of timm's train.py, with a small ViT and a small Swin."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from statistics import fmean
from typing import NamedTuple

import yaml

MODELS = {
    "ViT": ("vit_tiny_patch16_224", {"patch_size": 4, "embed_dim": 64, "depth": 4, "num_heads": 2}),
    "Swin": (
        "swin_tiny_patch4_window7_224",
        {"patch_size": 2, "embed_dim": 32, "depths": [2, 2, 2], "num_heads": [1, 2, 4], "window_size": 4},
    ),
}
BATCH, WARM_UP_SHARE, CROP_AREA, SEEDS = 128, 0.1, [0.7, 1.0], (1, 2, 3)
MIDDLE_RATES = {"ViT": {"adamw": 3e-3, "muon": 6e-3}, "Swin": {"adamw": 1.5e-3, "muon": 3e-3}}
"""Half and twice each are tried too."""
TARGET_EPOCHS = 3
LENGTHS = (0.75, 1, 1.25, 1.5, 2, 3)
"""In epochs. A rival takes the first of them at which the mean of its seeds reaches the target."""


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


def one_long_epoch(cifar: Path, epochs: float, links: Path) -> Path:
    """timm takes only whole epochs."""
    for folder in (cifar / "train").iterdir():
        (links / "train" / folder.name).mkdir(parents=True)
        files = sorted(folder.iterdir())
        for number in range(round(epochs * len(files))):
            (links / "train" / folder.name / f"{number}.jpg").symlink_to(files[number % len(files)])
    (links / "test").symlink_to(cifar / "test")
    return links


def timm_run(trial: Trial, options: argparse.Namespace, folder: Path) -> tuple[list[object], str]:
    """With a rate for each update, fused AdamW, no colour jitter, and one validation: its best settings here."""
    arch, arch_kwargs = MODELS[trial.model]
    optimizer, data, epochs = trial.rival.split()[1], options.cifar, trial.epochs
    if epochs % 1:
        data, epochs = one_long_epoch(data, epochs, folder / "links"), 1
    settings = {
        **{"data_dir": str(data), "train_split": "train", "val_split": "test", "num_classes": 10},
        **{"model": arch, "model_kwargs": arch_kwargs | {"img_size": 32}, "drop_path": 0.0, "img_size": 32},
        **{"opt": optimizer, "opt_kwargs": {"fused": True} if optimizer == "adamw" else {"nesterov": True}},
        **{"lr": trial.rate, "weight_decay": 0.05, "momentum": 0.95, "batch_size": BATCH, "seed": trial.seed},
        **{"epochs": epochs, "warmup_epochs": WARM_UP_SHARE * epochs, "sched_on_updates": True},
        **{"scale": CROP_AREA, "color_jitter": 0.0, "crop_pct": 1.0, "mean": [0.5] * 3, "std": [0.5] * 3},
        **{"device": "cpu", "amp": options.precision == "bf16", "amp_dtype": "bfloat16", "workers": 1},
        **{"val_interval": epochs, "output": str(folder), "experiment": "run"},
    }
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
    for line in options.trials.read_text().splitlines():
        earlier, result = json.loads(line)
        if Trial(*earlier) == trial:
            return Result(*result)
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
    with options.trials.open("a") as trials:
        print(json.dumps([trial, [float(top1), seconds]]), file=trials)
    return Result(float(top1), seconds)


class Bench:
    """Each trial runs once, alone on a core."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.cores, self.results = options, SimpleQueue(), {}
        for core in os.sched_getaffinity(0):
            self.cores.put(core)
        self.pool, self.lock = ThreadPoolExecutor(self.cores.qsize()), threading.Lock()

    def measure(self, trials: Iterable[Trial]) -> list[Result]:
        trials = list(trials)
        with self.lock:
            for trial in trials:
                if trial not in self.results:
                    self.results[trial] = self.pool.submit(run, trial, self.options, self.cores)
        return [self.results[trial].result() for trial in trials]

    def best_rate(self, model: str, rival: str, epochs: float) -> float:
        """On the first seed."""
        rates = [MIDDLE_RATES[model][rival.split()[1]] * factor for factor in (0.5, 1, 2)]
        results = self.measure(Trial(model, rival, rate, epochs, SEEDS[0]) for rate in rates)
        return max(zip(results, rates, strict=True))[1]

    def compare(self, model: str) -> list[str]:
        rate = self.best_rate(model, "timm adamw", TARGET_EPOCHS)
        peer = self.measure(Trial(model, "timm adamw", rate, TARGET_EPOCHS, seed) for seed in SEEDS)
        target, lines = fmean(each.top1 for each in peer), [row(model, "timm adamw", rate, TARGET_EPOCHS, peer, peer)]
        for rival in ("timm muon", "pretrain muon"):
            rate = self.best_rate(model, rival, LENGTHS[0])
            for epochs in LENGTHS:
                results = self.measure(Trial(model, rival, rate, epochs, seed) for seed in SEEDS)
                if fmean(each.top1 for each in results) >= target:
                    break
            lines.append(row(model, rival, rate, epochs, results, peer))
        return lines


def row(model: str, rival: str, rate: float, epochs: float, results: list[Result], peer: list[Result]) -> str:
    (top1, seconds), (target, peer_seconds) = ([*map(fmean, zip(*each, strict=True))] for each in (results, peer))
    outcome = f"{peer_seconds / seconds:.2f}x as soon" if top1 >= target else "does not reach it"
    spread = f"{min(results).top1:.1f} to {max(results).top1:.1f}"
    return f"{model}, {rival}, rate {rate:g}, {epochs:g} epochs: {top1:.1f}% ({spread}) in {seconds:.0f} s; {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to pretrain fit.")
    parser.add_argument("cifar", type=Path, help="CIFAR-10 as the class folders train/ and test/")
    parser.add_argument("train_py", type=Path, help="timm's train.py")
    parser.add_argument("--precision", choices=("bf16", "fp32"), default="bf16", help="fp32 for a CPU without bf16")
    parser.add_argument("--trials", type=Path, default=os.devnull, help="a file of ended trials, to go on after a stop")
    options, flags = parser.parse_known_args()
    options.cifar, options.flags = options.cifar.absolute(), flags
    options.trials.open("a").close()
    with ThreadPoolExecutor() as models:
        print(*chain(*models.map(Bench(options).compare, MODELS)), sep="\n")


if __name__ == "__main__":
    main()
