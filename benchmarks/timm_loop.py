"""The peer: the DeiT recipe from timm's parts, put together as its train.py does by default.

python -m benchmarks.timm_loop FOLDER ARCH ARCH_KWARGS_JSON BATCH EPOCHS WORKERS
"""

import json
import sys
from collections.abc import Iterable

import timm
import torch
from timm.data import FastCollateMixup, create_dataset, create_loader
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler


def deit_loader(folder: str, batch_size: int, workers: int) -> tuple[Iterable, int]:
    """Gives normalised, erased and mixed batches with soft targets. Also returns the class count."""
    dataset = create_dataset("", folder, is_training=True)
    classes = len(dataset.reader.class_to_idx)
    loader = create_loader(
        dataset,
        input_size=(3, 224, 224),
        batch_size=batch_size,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="random",
        re_prob=0.25,
        re_mode="pixel",
        collate_fn=FastCollateMixup(0.8, 1.0, label_smoothing=0.1, num_classes=classes),
        num_workers=workers,
        device=torch.device("cpu"),
    )
    return loader, classes


def main(folder: str, arch: str, arch_kwargs: str, batch_size: str, epochs: str, workers: str) -> None:
    loader, classes = deit_loader(folder, int(batch_size), int(workers))
    model = timm.create_model(arch, num_classes=classes, drop_path_rate=0.1, **json.loads(arch_kwargs))
    optimizer = create_optimizer_v2(model, "adamw", lr=1e-3, weight_decay=0.05)
    schedule = CosineLRScheduler(optimizer, int(epochs) * len(loader), warmup_t=5, t_in_epochs=False)
    criterion, step = SoftTargetCrossEntropy(), 0
    for _ in range(int(epochs)):
        for images, targets in loader:
            loss = criterion(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            schedule.step_update(step)
    torch.save({"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pth.tar")


if __name__ == "__main__":
    main(*sys.argv[1:])
