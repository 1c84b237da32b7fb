"""The two kernels of torch that update many tensors at once, and skip on the device.

No foreach operation can mask a NaN, so whatever must skip is built from these. `skipped` is 1 or 0, on the device.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd


def descend(weights: list[Tensor], moves: list[Tensor], rate: float, decay: float, skipped: Tensor | None) -> None:
    """weight -= rate * (move + decay * weight)"""
    unused: dict[str, Any] = {"momentum": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False}
    sgd(weights, moves, [None] * len(moves), fused=True, found_inf=skipped, lr=rate, weight_decay=decay, **unused)


def adamw_step(
    targets: list[Tensor],
    weights: list[Any],
    state: dict[Tensor, Any],
    options: dict[str, Any],
    skipped: Tensor | None,
    gradient_divisor: Tensor | None = None,
) -> None:
    """Moves `targets` by the gradients of `weights`. `options` are those of a parameter group."""
    states = [state[weight] for weight in weights]
    for weight, own in zip(weights, states, strict=True):
        if not own:
            own["step"] = torch.zeros((), dtype=torch.float32, device=weight.device)
            own["exp_avg"], own["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
    adam(
        params=targets,
        grads=[weight.grad for weight in weights],
        exp_avgs=[own["exp_avg"] for own in states],
        exp_avg_sqs=[own["exp_avg_sq"] for own in states],
        max_exp_avg_sqs=[],
        state_steps=[own["step"] for own in states],
        fused=True,
        grad_scale=gradient_divisor,
        found_inf=skipped,
        decoupled_weight_decay=True,
        amsgrad=False,
        beta1=options["betas"][0],
        beta2=options["betas"][1],
        lr=options["lr"],
        weight_decay=options["weight_decay"],
        eps=options["eps"],
        maximize=False,
    )
