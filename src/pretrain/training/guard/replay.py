"""Computes a caught micro-batch again, in as few chunks as fit. CUDA graphs may hold most of the GPU's memory."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from pretrain.data.batch import Batch
from pretrain.host.accelerator import release_cached_memory
from pretrain.models.fp32 import name_of
from pretrain.models.overflow import overflowing_modules
from pretrain.recovery.verdicts import is_out_of_memory
from pretrain.training.modules import Pretraining

T = TypeVar("T")


class Suspect(NamedTuple):
    batch: Batch
    dropout_seed: int


class Replay:
    def __init__(self, module: Pretraining, suspect: Suspect) -> None:
        self.module, self.batch, self._seed = module, suspect.batch.to(module.device), suspect.dropout_seed
        self._rows = self.at_once = len(self.batch.images)

    def in_chunks(self, work: Callable[[list[slice]], T], mixed: bool) -> T:
        while True:
            size = self.at_once if mixed else -(-self.at_once // 2)  # fp32 takes twice the memory
            try:
                return work([slice(first, min(first + size, self._rows)) for first in range(0, self._rows, size)])
            except (RuntimeError, MemoryError) as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
            self.at_once = -(-self.at_once // 2)
            gc.collect()
            release_cached_memory(self.module.device)

    def is_finite(self, mixed: bool) -> bool:
        return self.in_chunks(partial(self.are_finite, mixed=mixed), mixed)

    def are_finite(self, chunks: list[slice], mixed: bool) -> bool:
        weights = [each for each in self.module.parameters() if each.requires_grad]

        def is_finite(loss: Tensor) -> bool:
            gradients = torch.autograd.grad(loss, weights, allow_unused=True)
            return all(each.isfinite().all() for each in (loss, *gradients) if each is not None)

        return all(is_finite(self._loss(mixed, rows)) for rows in chunks)

    def mean_loss(self, chunks: list[slice]) -> float:
        """For an image, in fp32."""
        with torch.no_grad():
            total = sum(self._loss(False, rows).item() for rows in chunks) * self.module.trainer.accumulate_grad_batches
        return total / (sum(rows.stop - rows.start for rows in chunks) * self.batch.loss_weight or 1)

    def overflowing_modules(self, chunks: list[slice]) -> tuple[str, ...]:
        paths = overflowing_modules(self.module, *(partial(self._loss, True, rows) for rows in chunks))
        return tuple(map(name_of, paths))

    def _loss(self, mixed: bool, rows: slice) -> Tensor:
        """Unscaled, and so only as large as the least loss scale would make it."""
        self.module.seed_dropout(self._seed)
        precision = self.module.trainer.precision_plugin
        with precision.forward_context() if mixed else nullcontext():
            return self.module.loss_of(self.batch.rows(rows)) / self.module.trainer.accumulate_grad_batches
