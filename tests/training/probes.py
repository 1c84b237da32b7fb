"""Callbacks that make a run quick or repeatable enough for a test."""

import json
import math
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import torch
from torch._dynamo.backends.distributed import DDPOptimizer
from torch.utils._pytree import tree_leaves

from pretrain.optim import muon
from pretrain.training.device import hardware
from pretrain.training.logging import attempt_log, data_wait


def probe(name):
    return ["--trainer.callbacks+", json.dumps({"class_path": f"{__name__}.{name}"})]


class FixedWeights(pl.Callback):
    """numpy's old generator never changes, and how torch and timm draw first weights may."""

    def on_train_start(self, trainer, pl_module):
        draws = np.random.RandomState(0)
        for name, weight in sorted(pl_module.network.named_parameters()):
            centre = 1.0 if "norm" in name and name.endswith("weight") else 0.0
            weight.data.copy_(torch.tensor(draws.normal(centre, 0.1, weight.shape)))


class NoKernels(pl.Callback):
    """Compiling traces both passes as ever, and leaves out the C++ compiler, which takes most of its time."""

    def __init__(self):
        torch.compile = partial(torch.compile, backend="aot_eager")


class Impatient(pl.Callback):
    def __init__(self):
        data_wait._LEAST_SECONDS = 0.5


class Traffic(pl.Callback):
    """Writes down each step's collectives and its operations on files."""

    def __init__(self):
        attempt_log._RESULT_SECONDS = math.inf  # or the clock would decide
        self.steps, self.files, self.profile = {"pieces": 0}, [], None
        sys.addaudithook(self._audit)
        split = DDPOptimizer.compile_fn

        def counting(optimizer, *arguments, **options):
            compiled = split(optimizer, *arguments, **options)
            self.steps["pieces"] = max(self.steps["pieces"], len(optimizer.buckets))
            return compiled

        DDPOptimizer.compile_fn = counting

    def _audit(self, event, arguments):
        is_file_operation = event == "open" or event.startswith(("os.", "shutil.", "pathlib."))
        if is_file_operation and threading.current_thread() is threading.main_thread():  # the lease has its own
            self.files.append(f"{event} {arguments[0]}")

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if batch_idx % trainer.accumulate_grad_batches:
            return
        if self.profile:
            files = list(self.files)
            self.profile.stop()
            self.steps[trainer.global_step] = {"files": files, "collectives": self.profile.found}
        self.profile = Collectives()
        self.files.clear()

    def on_train_end(self, *_):
        self.profile.stop()
        Path("traffic.json").write_text(json.dumps(self.steps))


class Collectives:
    """Counts at torch's dispatcher, which DDP's own calls pass too, and which compiled code does not mind."""

    def __init__(self):
        self.found, self._library = [], torch.library.Library("c10d", "IMPL")
        for name in ("allreduce_", "broadcast_", "allgather_", "_allgather_base_", "reduce_", "barrier"):
            self._library.impl(name, partial(self._note, name), "BackendSelect", with_keyset=True)

    def _note(self, name, keys, *arguments, **options):
        self.found.append([name, sum(each.numel() for each in tree_leaves(arguments[0]))])
        return getattr(torch.ops.c10d, name).default.redispatch(
            keys.remove(torch.DispatchKey.BackendSelect), *arguments, **options
        )

    def stop(self):
        self._library._destroy()


class CountsMatrices(pl.Callback):
    """Those that this rank orthogonalises."""

    def __init__(self):
        self.count, work = 0, muon.orthogonalised

        def counted(matrices, *arguments):
            self.count += len(matrices) * (matrices.shape[1] <= matrices.shape[2])  # a tall one comes again
            return work(matrices, *arguments)

        muon.orthogonalised = counted

    def on_train_start(self, *_):
        self.count = 0  # the optimizer has been tried out

    def on_train_end(self, trainer, pl_module):
        Path(f"matrices-{trainer.global_rank}").write_text(str(self.count))


class LittleMemory(pl.Callback):
    """Room for the tiny ViT and about three images of 28 px."""

    def __init__(self):
        estimate = hardware._images_that_fit
        hardware._images_that_fit = lambda device, *more: estimate(replace(device, memory_bytes=1_400_000), *more)


class Shapes(pl.Callback):
    """Of each micro-batch, by step; and the steps at which epochs end."""

    def __init__(self):
        self.seen = {"train": {}, "val": [], "epoch_ends": []}

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.seen["train"].setdefault(trainer.global_step, []).append([len(batch.images), batch.images.shape[-1]])

    def on_validation_batch_start(self, trainer, pl_module, batch, *_):
        self.seen["val"].append(batch.images.shape[-1])

    def on_train_epoch_end(self, trainer, pl_module):
        self.seen["epoch_ends"].append(trainer.global_step)
        Path("shapes.json").write_text(json.dumps(self.seen))


class SaysWhatIsCompiled(pl.Callback):
    """And spares the compiling."""

    def on_train_start(self, trainer, pl_module):
        torch.compiler.set_stance("force_eager")
        print("compiled:", [name for name, each in pl_module.named_modules() if each._compiled_call_impl])
