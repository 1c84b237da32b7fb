"""An exponential moving average of a model's weights."""

from torch import Tensor, nn
from torch.optim.sgd import sgd


class MovingAverage:
    def __init__(self, average: nn.Module, live: nn.Module, decay: float) -> None:
        self.decay = decay
        pairs = zip(average.state_dict().values(), live.state_dict().values(), strict=True)
        self._averaged: list[Tensor] = []
        self._live: list[Tensor] = []
        for averaged, current in pairs:
            if averaged.is_floating_point() and not current.isinf().any():  # averaging makes NaN of a mask's infinity
                self._averaged.append(averaged)
                self._live.append(current)

    def update(self, skipped: Tensor) -> None:
        """`skipped` is 1 or 0 on the device, so the host need not wait to learn which."""
        # The one fused kernel that can skip. With these numbers it is: average += (1 - decay) * (live - average).
        sgd(
            self._averaged,
            self._live,
            [None] * len(self._live),
            fused=True,
            found_inf=skipped,
            lr=self.decay - 1,
            weight_decay=-1.0,
            momentum=0.0,
            dampening=0.0,
            nesterov=False,
            maximize=False,
        )
