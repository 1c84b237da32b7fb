"""The peer: the DeiT recipe from timm's parts, with the fastest options of its train.py, and no logging."""

import itertools
import json
import sys
from collections.abc import Iterable

import timm
import torch
from timm.data import FastCollateMixup, create_dataset, create_loader
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler

from benchmarks import step_clock


def deit_loader(
    folder: str, batch_size: int, workers: int, device: str = "cpu", size: int = 224
) -> tuple[Iterable, int]:
    """Gives normalised, erased and mixed batches with soft targets, without end. Also returns the class count."""
    dataset = create_dataset("", folder, is_training=True)
    classes = len(dataset.reader.class_to_idx)
    loader = create_loader(
        dataset,
        input_size=(3, size, size),
        batch_size=batch_size,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="random",
        re_prob=0.25,
        re_mode="pixel",
        collate_fn=FastCollateMixup(0.8, 1.0, label_smoothing=0.1, num_classes=classes),
        num_workers=workers,
        pin_memory=device == "cuda",
        device=torch.device(device),
    )
    return itertools.chain.from_iterable(itertools.repeat(loader)), classes


def one_batch(batch_size: int, device: str) -> tuple[Iterable, int]:
    images, logits = torch.randn(batch_size, 3, 224, 224, device=device), torch.randn(batch_size, 1000, device=device)
    return itertools.repeat((images, logits.softmax(1))), 1000


def main(
    arch: str, arch_kwargs: dict, batch_size: int, precision: str, device: str, steps: int, photos: str, workers: int
) -> None:
    step_clock.start()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if device == "cuda" else torch.contiguous_format
    batches, classes = deit_loader(photos, batch_size, workers, device) if photos else one_batch(batch_size, device)
    model = timm.create_model(arch, num_classes=classes, drop_path_rate=0.1, **arch_kwargs)
    model.to(device, memory_format=layout)
    optimizer = create_optimizer_v2(model, "adamw", lr=1e-3, weight_decay=0.05, fused=True)
    schedule = CosineLRScheduler(optimizer, steps, warmup_t=steps // 10, t_in_epochs=False)
    forward, criterion = torch.compile(model) if device == "cuda" else model, SoftTargetCrossEntropy()
    scaler = torch.amp.GradScaler(device, enabled=precision == "fp16")
    for step, (images, targets) in enumerate(itertools.islice(batches, steps), 1):
        with torch.autocast(device, torch.float16 if precision == "fp16" else torch.bfloat16, precision != "fp32"):
            loss = criterion(forward(images.contiguous(memory_format=layout)), targets)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step_update(step)
    torch.save({"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pth.tar")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
