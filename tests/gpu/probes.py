"""Callbacks for runs on a GPU."""

import json
from pathlib import Path

import lightning.pytorch as pl
import torch

from tests.second_device.queue import QUEUE


def probe(name, **arguments):
    return ["--trainer.callbacks+", json.dumps({"class_path": f"{__name__}.{name}", "init_args": arguments})]


class NoWaiting(pl.Callback):
    """Makes any wait for all of the device's work an error, from one step to another."""

    def __init__(self, since: int, until: int):
        self.steps = range(since, until)

    def on_train_batch_start(self, trainer, pl_module, *_):
        if pl_module.device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error" if trainer.global_step in self.steps else "default")
        elif trainer.global_step <= self.steps.start:
            QUEUE.waits.clear()
        elif trainer.global_step <= self.steps.stop:
            assert not QUEUE.waits, QUEUE.waits


class Waits(pl.Callback):
    def on_before_backward(self, trainer, pl_module, loss):
        loss.item()


class Busy(pl.Callback):
    """Each backward pass keeps the second device busy for this long."""

    def __init__(self, seconds: float):
        self.seconds = seconds

    def on_after_backward(self, *_):
        QUEUE.occupy(self.seconds)


class Volta(pl.Callback):
    def __init__(self):
        torch.get_device_module("second").capability = (7, 0)


class Inputs(pl.Callback):
    def on_before_backward(self, trainer, pl_module, loss):
        self.found |= {"tf32": torch.backends.cuda.matmul.allow_tf32}
        Path("inputs.json").write_text(json.dumps(self.found))

    def setup(self, trainer, pl_module, stage):
        transfer = trainer.datamodule.transfer_batch_to_device

        def watched(batch, device, dataloader_idx):
            self.found = {"pinned": batch.pixels.is_pinned(), "dtype": str(batch.pixels.dtype)}
            return transfer(batch, device, dataloader_idx)

        trainer.datamodule.transfer_batch_to_device = watched


class SmallGpu(pl.Callback):
    """Really asks for more memory than there is, for a batch of more images than this."""

    def __init__(self, images: int):
        self.images = images

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if len(batch.images) > self.images:
            torch.empty(1 << 50, dtype=torch.uint8, device=pl_module.device)


class ThroughGloo(pl.Callback):
    """NCCL refuses two ranks on one GPU. A run makes its callbacks before it connects."""

    def __init__(self):
        connect = torch.distributed.init_process_group
        torch.distributed.Backend.default_device_backend_map["cuda"] = "gloo"
        torch.distributed.init_process_group = lambda *arguments, **_: connect(*arguments)
