"""An exponential moving average of a model's weights."""

import torch
from torch import Tensor, nn


class MovingAverage:
    def __init__(self, average: nn.Module, live: nn.Module, decay: float) -> None:
        self.decay = decay
        pairs = zip(average.state_dict().values(), live.state_dict().values(), strict=True)
        self._averaged: list[Tensor] = []
        self._live: list[Tensor] = []
        for averaged, current in pairs:
            if averaged.is_floating_point():
                self._averaged.append(averaged)
                self._live.append(current)

    def update(self, skipped: Tensor) -> None:
        """`skipped` is 1 or 0 on the device, so the host need not wait to learn which."""
        moves = torch._foreach_sub(self._live, self._averaged)
        torch._foreach_mul_(moves, (1 - skipped) * (1 - self.decay))
        torch._foreach_add_(self._averaged, moves)
