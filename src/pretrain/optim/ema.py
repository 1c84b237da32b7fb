"""Exponential moving averages, which a skipped step leaves as they are."""

from typing import NamedTuple

from torch import Tensor, nn

from pretrain.optim.fused import descend


class Average(NamedTuple):
    averaged: list[Tensor]
    live: list[Tensor]
    decay: float

    @classmethod
    def of_model(cls, average: nn.Module, live: nn.Module, decay: float) -> "Average":
        pairs = zip(average.state_dict().values(), live.state_dict().values(), strict=True)
        # Averaging makes NaN of a mask's infinity.
        kept = [(own, theirs) for own, theirs in pairs if own.is_floating_point() and not theirs.isinf().any()]
        return cls([own for own, _ in kept], [theirs for _, theirs in kept], decay)

    def update(self, skipped: Tensor | None) -> None:
        """`skipped` is 1 or 0 on the device, so the host need not wait to learn which."""
        descend(self.averaged, self.live, self.decay - 1, -1.0, skipped)  # average += (1 - decay) * (live - average)
