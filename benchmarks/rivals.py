"""The same training, as `pretrain fit`, as a timm loop and as a bare PyTorch loop."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.race import Rival

ENDLESS = 10**6


@dataclass(frozen=True)
class Task:
    arch: str
    batch_size: int
    precision: str
    device: str
    arch_kwargs: dict = field(default_factory=dict)
    steps: int = ENDLESS


def pretrain_fit(name: str, task: Task, photos: Path | None, wave: int = 1, **more: object) -> Rival:
    """With its defaults, guard, logging and progress bar. Without photos it trains on one batch."""
    probes = ["Clock", *["Synthetic"] * (photos is None)]
    settings = {
        "run_dir": "run",
        "model.arch": task.arch,
        "model.arch_kwargs": json.dumps(task.arch_kwargs),
        "model.drop_path": 0.1,
        "model.warmup_steps": task.steps // 10,
        "data.train": photos or "visualatom-1k",
        "data.global_batch_size": task.batch_size,
        "trainer.max_steps": task.steps,
        "trainer.accelerator": task.device,
        "trainer.devices": 1,
        "trainer.precision": task.precision,
        "trainer.callbacks": json.dumps([{"class_path": f"benchmarks.probes.{probe}"} for probe in probes]),
        **({"model.compile": True} if task.device == "cuda" else {}),  # as by default, but a failure would show
        **({} if photos else {"data.num_workers": 0}),
        **more,
    }
    flags = (f"--{key}={value}" for key, value in settings.items())
    return Rival(name, ["-m", "pretrain", "fit", *flags], task.batch_size, wave)


def timm_loop(name: str, task: Task, photos: Path | None, workers: int = 0, threads: int | None = None) -> Rival:
    """Without photos it is a bare PyTorch loop on one batch."""
    order = {**asdict(task), "photos": photos and str(photos), "workers": workers}
    arguments = ["-m", "benchmarks.timm_loop", json.dumps(order)]
    return Rival(name, arguments, task.batch_size, workers, **({"OMP_NUM_THREADS": str(threads)} if threads else {}))


def timm_train_py(script: Path, task: Task, photos: Path, workers: int) -> Rival:
    """timm's own script, on a GPU, with its fastest flags."""
    flags = f"""--model {task.arch} --batch-size {task.batch_size} --workers {workers} --pin-mem --channels-last
        --amp --amp-dtype bfloat16 --torchcompile inductor --opt adamw --opt-kwargs fused=True --lr 1e-3
        --weight-decay 0.05 --drop-path 0.1 --aa rand-m9-mstd0.5-inc1 --reprob 0.25 --mixup 0.8 --cutmix 1.0"""
    arguments = ["-m", "benchmarks.step_clock", script, "--data-dir", photos, "--val-split", "", *flags.split()]
    return Rival("timm's train.py", arguments, task.batch_size, workers)
