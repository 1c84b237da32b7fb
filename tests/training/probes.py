"""Callbacks that make a run quick or repeatable enough for a test."""

import json
from functools import partial

import lightning.pytorch as pl
import numpy as np
import torch

from pretrain.training import starvation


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
        starvation._LEAST_SECONDS = 0.5
