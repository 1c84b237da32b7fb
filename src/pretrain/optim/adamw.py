"""torch's fused AdamW, with the same state and results, in a third of the host's time."""

from collections.abc import Callable
from typing import Any

import torch

from pretrain.optim.fused import adamw_step


class AdamW(torch.optim.AdamW):
    """torch's `step` checks, sorts and counts tensor by tensor, which takes longer than ViT-B's update on a GPU."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        skipped, scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        with torch.no_grad():
            for group in self.param_groups:
                if weights := [weight for weight in group["params"] if weight.grad is not None]:
                    adamw_step(weights, weights, self.state, group, skipped, scale)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None
