"""What a user might add from a file of their own, and probes that watch a run from inside."""

import json
import multiprocessing
import os
import time
import zlib
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pretrain.formulas import Formula
from pretrain.training.modules import Pretraining


def callback(name, **arguments):
    return ["--trainer.callbacks+", json.dumps({"class_path": f"{__name__}.{name}", "init_args": arguments})]


class Stripes(Formula):
    size = 16

    def __init__(self, grey: int = 255, seconds: float = 0.0, **kwargs):
        super().__init__(**kwargs)
        self.grey, self.seconds = grey, seconds

    def draw_window(self, class_index, instance, top, left, height, width):
        time.sleep(self.seconds)
        rows = (np.arange(top, top + height) + instance) % (class_index + 2) == 0
        return np.repeat(rows[:, None], width, axis=1).astype(np.uint8) * self.grey


class ConstantLoss(Pretraining):
    def __init__(self, settings, classes, learning_rate=None, value: float = 0.0):
        super().__init__(settings, classes, learning_rate)
        self.value = value

    def summed_loss(self, logits, targets):
        return (0 * logits).sum() + self.value * len(logits)


class ImageLog(pl.Callback):
    """Appends a checksum of each finished image and its target."""

    def __init__(self, folder: str):
        self.folder = Path(folder)

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.folder.mkdir(exist_ok=True)
        with open(self.folder / str(trainer.global_rank), "a") as file:
            for image, target in zip(batch.images, batch.targets, strict=True):
                crc = zlib.crc32(image.numpy().tobytes() + target.numpy().tobytes())
                print(trainer.global_step, crc, file=file)

    @staticmethod
    def read(folder):
        lines = (line.split() for path in Path(folder).iterdir() for line in path.read_text().splitlines())
        return sorted((int(step), int(crc)) for step, crc in lines)


class OperationLog(pl.Callback):
    """Writes down the tensor operations from the start of one step to that of the next."""

    def __init__(self, step: int):
        self.step, self.names, self.mode = step, [], None

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        names = self.names

        class Recording(TorchDispatchMode):
            def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
                output = operation(*args, **(kwargs or {}))
                names.append(f"{operation} {getattr(output, 'dtype', '')}")
                return output

        if trainer.global_step == self.step and not self.mode:
            self.mode = Recording().__enter__()
        elif trainer.global_step > self.step and self.mode:
            self.mode = self.mode.__exit__(None, None, None)
            Path(f"operations-{trainer.global_rank}").write_text("\n".join(names))


class OneGraph(pl.Callback):
    """Makes a recompilation after the first step an error, and writes down what was compiled."""

    def on_train_batch_end(self, trainer, *_):
        torch._dynamo.config.error_on_recompile = trainer.global_step > 0

    def on_train_end(self, trainer, pl_module):
        counters = torch._dynamo.utils.counters
        found = {"graphs": counters["stats"]["unique_graphs"], "breaks": list(counters["graph_break"])}
        found["without_cuda_graph"] = counters["inductor"]["cudagraph_skips"]
        Path(f"misses-{trainer.global_rank}").write_text(str(counters["inductor"]["fxgraph_cache_miss"]))
        Path(f"compiled-{trainer.global_rank}").write_text(json.dumps(found))


class Whereabouts(pl.Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if batch_idx:  # the worker leaves after the last batch
            return
        (worker,) = multiprocessing.active_children()
        found = {
            "cores": sorted(os.sched_getaffinity(0)),
            "worker_cores": sorted(os.sched_getaffinity(worker.pid)),
            "channels_last": batch.images.is_contiguous(memory_format=torch.channels_last),
            "bucket_bytes": getattr(trainer.strategy.model, "bucket_bytes_cap", None),
        }
        Path(f"whereabouts-{trainer.global_rank}").write_text(json.dumps(found))


class NanGradient(pl.Callback):
    """Spoils the gradient of one rank's first micro-batch in each of these steps."""

    def __init__(self, steps: list[int], rank: int = 0):
        self.steps, self.rank = steps, rank

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        first = batch_idx % trainer.accumulate_grad_batches == 0
        self.due = first and trainer.global_rank == self.rank and trainer.global_step + 1 in self.steps

    def on_before_backward(self, trainer, pl_module, loss):
        if self.due:
            loss.register_hook(lambda gradient: gradient * torch.nan)
