"""LAMB (You et al., 2020) as timm's `Lamb` computes it, but able to skip a step without asking the host."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pretrain.optim.fused import adamw_step
from pretrain.optim.gradients import gradients_of, tensor_norms

_MOST_GRADIENT_NORM = 1.0  # as in timm and apex, whatever other clipping there is


class Lamb(torch.optim.Optimizer):
    """Adam's update, rescaled for each tensor that has weight decay to `lr` times that tensor's norm."""

    # The protocol of torch's fused optimizers: whoever scales the loss sets these two before each step.
    _step_supports_amp_scaling = True
    grad_scale: Tensor | None
    found_inf: Tensor | None

    def __init__(
        self, params: Any, lr: float, betas: tuple[float, float], eps: float, weight_decay: float = 0.0
    ) -> None:
        # `fused` makes load_state_dict put the step counts on the device.
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "fused": True})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        if gradients := gradients_of(self):
            with torch.no_grad():
                norm = torch.linalg.vector_norm(tensor_norms(gradients))
                scale, skipped = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
                divisor = (norm / _MOST_GRADIENT_NORM).clamp(min=1.0 if scale is None else scale)
                for group in self.param_groups:
                    self._update(group, divisor, torch.zeros_like(norm) if skipped is None else skipped)
        return loss

    def _update(self, group: dict[str, Any], gradient_divisor: Tensor, skipped: Tensor) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return
        moves = list(torch._foreach_mul(weights, -group["weight_decay"]))
        adamw_step(moves, weights, self.state, group | {"lr": 1.0, "weight_decay": 0.0}, skipped, gradient_divisor)
        rate = group["lr"] * (1 - skipped)
        if group["weight_decay"]:
            weight_norms, move_norms = tensor_norms(weights), tensor_norms(moves)
            trust = torch.where((weight_norms > 0) & (move_norms > 0), weight_norms / move_norms, 1.0)
            torch._foreach_mul_(moves, (rate * trust).unbind())
        else:
            torch._foreach_mul_(moves, rate)
        torch._foreach_add_(weights, moves)
