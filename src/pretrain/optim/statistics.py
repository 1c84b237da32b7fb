"""Lets a skipped step leave BatchNorm's running statistics as they were."""

import torch
from torch import Tensor, nn


class RunningStatistics:
    def __init__(self, model: nn.Module) -> None:
        self._layers = [layer for layer in model.modules() if has_statistics(layer)]
        self._buffers: list[Tensor] = []
        self._kept: Tensor | None = None

    def keep(self) -> None:
        """Before each forward pass; only the first of a step counts."""
        if self._layers and self._kept is None:
            names = ("running_mean", "running_var")
            self._buffers = [getattr(layer, name) for layer in self._layers if layer.training for name in names]
            self._kept = torch.cat(self._buffers) if self._buffers else None

    def restore_if(self, skipped: Tensor) -> None:
        if self._kept is not None:
            values = torch.where(skipped.bool(), self._kept, torch.cat(self._buffers))
            torch._foreach_copy_(self._buffers, values.split([len(each) for each in self._buffers]))
            self._kept = None


def has_statistics(layer: nn.Module) -> bool:
    return isinstance(layer, nn.modules.batchnorm._NormBase) and layer.running_mean is not None
