"""Does pre-training on formulas help on real images? A small ViT, a few labels a class, against a start from scratch.

Every start gets the same fine-tuning and its own best rate. A trial seed picks that rate; the table is of three other
seeds, each with its own labelled images. All are scored on the whole test set, at the last step. Each start also runs
four times as long, and if that helps the one from scratch, it gets sixteen times. The same command continues where it
was stopped.
"""

import argparse
import json
import multiprocessing
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from pretrain.cli.main import main as pretrain

SCRATCH = "scratch"
FORMULAS = {
    # The fractals of ofdb-1k with as many points a pixel, on a canvas that is five times as quick to draw.
    "OFDB": {"class_path": "pretrain.formulas.OFDB", "init_args": {"size": 128, "points": 25_000}},
    "VisualAtom": {"class_path": "pretrain.formulas.VisualAtom", "init_args": {"classes": 200}},
}
TRIAL_SEED, SEEDS = 0, (1, 2, 3)
RATES = (3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
FIRST_RATE = 1e-3
SHORT, LONG, LONGEST = 1, 4, 16
REAL_GAIN_POINTS = 1.0

# Forks share one import of torch, which would take longer than a fine-tuning.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["pretrain.api.rank"])


@dataclass(frozen=True)
class Photos:
    name: str
    train: Path
    test: Path


@dataclass(frozen=True)
class Study:
    folder: Path
    labels_per_class: int
    pretraining_steps: int = 4000
    finetuning_steps: int = 250
    is_quick: bool = False

    def pretrained(self, formula: str) -> Path:
        run_dir = self.folder / formula
        settings = {
            "data.train": json.dumps(FORMULAS[formula]),
            "data.held_out_instances": 5,
            # Shrunk to 28 px the drawings are dim. This gives them the contrast that the photos will have.
            "data.mean": [0.12] * 3,
            "data.std": [0.2] * 3,
            "data.global_batch_size": 128,
            "data.augment.crop_area": [0.3, 1.0],
            "data.augment.mix_prob": 0,
            "model.lr": 2e-3,
            "trainer.val_check_interval": 1000,
            "trainer.log_every_n_steps": 100,
        }
        fit("smoke", run_dir, self.pretraining_steps, settings)
        return run_dir

    def top1(self, start: str, photos: Photos, rate: float, seed: int, length: int = SHORT) -> float:
        steps = length * self.finetuning_steps
        settings = {
            "seed_everything": seed,
            "model.init_from": "null" if start == SCRATCH else self.folder / start,
            "model.lr": rate,
            "data.train": photos.train,
            "data.val": photos.test,
            "data.images_per_class": self.labels_per_class,
            "data.images_per_class_seed": seed,
            "data.global_batch_size": min(50, 10 * self.labels_per_class),
            "data.augment.crop_area": [0.7, 1.0],
            "trainer.limit_val_batches": 1 if self.is_quick else "null",
        }
        run_dir = self.folder / f"{photos.name}-{self.labels_per_class}" / f"{start}-{steps}-lr{rate:g}-seed{seed}"
        return fit("smoke-finetune", run_dir, steps, settings)["top1"]

    def best_rate(self, start: str, photos: Photos) -> float:
        """Climbs until both neighbours are worse, so that no start is held back by the edge of a grid."""
        scores: dict[float, float] = {}
        best = FIRST_RATE
        while True:
            at = RATES.index(best)
            untried = [rate for rate in RATES[max(at - 1, 0) : at + 2] if rate not in scores]
            if self.is_quick or not untried:
                return best
            scores |= {rate: self.top1(start, photos, rate, TRIAL_SEED) for rate in untried}
            best = max(scores, key=scores.__getitem__)


def fit(config: str, run_dir: Path, steps: int, settings: dict[str, object]) -> dict[str, float]:
    """`pretrain fit` in a process of its own, on one core. Returns the run's result."""
    settings = {
        "config": config,
        "run_dir": run_dir,
        "model.warmup_steps": steps // 10,
        "data.num_workers": 0,
        "trainer.accelerator": "cpu",
        "trainer.max_steps": steps,
        "trainer.check_val_every_n_epoch": "null",
        **settings,
    }
    log = run_dir.parent / f"{run_dir.name}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    process = _processes.Process(target=_run, args=([f"--{key}={value}" for key, value in settings.items()], log))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"{log.read_text()}\n{run_dir} ended with status {process.exitcode}.")
    result = json.loads((run_dir / "result.json").read_text())
    print(f"{run_dir}: {result['top1']:.2f}%", file=sys.stderr)
    return result


def _run(flags: list[str], log: Path) -> None:
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), stream)
    sys.exit(pretrain(["fit", *flags]))


def table_rows(study: Study, photos: Photos) -> list[str]:
    """A gain is over the best length from scratch, with the same labelled images."""
    rates = {start: study.best_rate(start, photos) for start in (SCRATCH, *FORMULAS)}
    scores: dict[tuple[str, int], list[float]] = {}
    for start, rate in rates.items():
        for length in (SHORT, LONG, LONGEST) if start == SCRATCH else (SHORT, LONG):
            if length != LONGEST or fmean(scores[start, LONG]) - fmean(scores[start, SHORT]) > REAL_GAIN_POINTS:
                scores[start, length] = [study.top1(start, photos, rate, seed, length) for seed in SEEDS]
    rows, to_beat = [], max((own for (start, _), own in scores.items() if start == SCRATCH), key=fmean)
    for (start, length), own in scores.items():
        gains = [score - plain for score, plain in zip(own, to_beat, strict=True)]
        gain = "" if start == SCRATCH else f"{fmean(gains):+.1f} ± {stdev(gains):.1f}"
        top1, each = f"{fmean(own):.1f} ± {stdev(own):.1f}", ", ".join(f"{score:.1f}" for score in own)
        steps = length * study.finetuning_steps
        rows.append(f"| {photos.name} | {start} | {steps:,} | {rates[start]:g} | {top1} | {each} | {gain} |")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/transfer"), help="gets a run folder for each run")
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), metavar="FOLDER")
    parser.add_argument("--cifar10", type=Path, metavar="FOLDER", help="holds train/ and test/, a folder a class")
    parser.add_argument("--labels", type=int, default=20, help="for each class; 20 by default")
    parser.add_argument("--quick", action="store_true", help="a few steps of each, to check the script")
    options = parser.parse_args()
    if options.labels < 1:
        parser.error("--labels must be 1 or more.")
    sets = [Photos("Fashion-MNIST", *(options.fashion / f"{each}-images-idx3-ubyte.gz" for each in ("train", "t10k")))]
    if options.cifar10:
        sets.append(Photos("CIFAR-10", options.cifar10 / "train", options.cifar10 / "test"))
    for path in (path for photos in sets for path in (photos.train, photos.test) if not path.exists()):
        parser.error(f"{path} does not exist. Check --fashion and --cifar10.")
    os.environ["OMP_NUM_THREADS"] = "1"
    study = Study(options.out, options.labels)
    if options.quick:
        study = Study(options.out / "quick", options.labels, pretraining_steps=3, finetuning_steps=3, is_quick=True)
    for formula in FORMULAS:
        study.pretrained(formula)
    rows = [row for photos in sets for row in table_rows(study, photos)]
    print(f"Top-1 in percent with {options.labels} labels a class: mean ± standard deviation of {len(SEEDS)} seeds\n")
    print("| Data | Start | Steps | Rate | Top-1 | Each seed | Gain |\n|---|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
