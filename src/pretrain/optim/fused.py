"""The two kernels of torch that update many tensors at once, and skip on the device.

No foreach operation can mask a NaN, so whatever must skip is built from these. `skipped` is 1 or 0, on the device.
"""

from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_JOINED_COUNTS = WeakTensorKeyDictionary()
"""By the first of some weights' counts of steps: the tensor that they are all views of, and the other views."""


def descend(weights: list[Tensor], moves: list[Tensor], rate: float, decay: float, skipped: Tensor | None) -> None:
    """weight -= rate * (move + decay * weight)"""
    unused: dict[str, Any] = dict.fromkeys(("momentum", "dampening"), 0.0)
    unused |= dict.fromkeys(("nesterov", "maximize", "is_first_step"), False)
    for own, own_moves in _by_type(weights, moves):
        torch._fused_sgd_(own, own_moves, [], found_inf=skipped, lr=rate, weight_decay=decay, **unused)


def adamw_step(
    targets: list[Tensor],
    weights: list[Any],
    state: dict[Tensor, Any],
    options: dict[str, Any],
    skipped: Tensor | None,
    gradient_divisor: Tensor | None = None,
) -> None:
    """Moves `targets` by the gradients of `weights`. `options` are those of a parameter group."""
    has_maximum = options.get("amsgrad", False)
    for own_targets, own in _by_type(targets, weights):
        states = [state[weight] or _begin(state[weight], weight, has_maximum) for weight in own]
        counts, views = _joined_counts(states, own[0].device)
        counts.add_(1)
        torch._fused_adamw_(
            own_targets,
            [weight.grad for weight in own],
            [each["exp_avg"] for each in states],
            [each["exp_avg_sq"] for each in states],
            [each["max_exp_avg_sq"] for each in states] if has_maximum else [],
            views,
            lr=options["lr"],
            beta1=float(options["betas"][0]),
            beta2=float(options["betas"][1]),
            weight_decay=options["weight_decay"],
            eps=options["eps"],
            amsgrad=has_maximum,
            maximize=options.get("maximize", False),
            grad_scale=gradient_divisor,
            found_inf=skipped,
        )
        if skipped is not None:
            counts.sub_(skipped)


def _by_type(tensors: list[Any], others: list[Any]) -> list[tuple[list[Any], list[Any]]]:
    """A kernel takes one type at a time. torch's own sorting takes as long as the rest of a step's call."""
    if len(types := {each.dtype for each in tensors}) == 1:
        return [(tensors, others)]
    places = ([at for at, each in enumerate(tensors) if each.dtype == kind] for kind in types)
    return [([tensors[at] for at in own], [others[at] for at in own]) for own in places]


def _begin(state: dict[str, Tensor], weight: Tensor, has_maximum: bool) -> dict[str, Tensor]:
    state["step"] = torch.zeros((), dtype=torch.float32, device=weight.device)
    for name in ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * has_maximum):
        state[name] = torch.zeros_like(weight)
    return state


def _joined_counts(states: list[dict[str, Tensor]], device: torch.device) -> tuple[Tensor, list[Tensor]]:
    """So that one operation moves them all. They are joined anew after a load, or when other weights have gradients."""
    views = [state["step"] for state in states]
    joined, others = _JOINED_COUNTS.get(views[0], (None, None))
    if others is None or len(others) != len(views) - 1 or not all(map(is_, others, views[1:])):
        joined = torch.stack(views).to(device)
        views = list(joined.unbind())
        for state, view in zip(states, views, strict=True):
            state["step"] = view
        _JOINED_COUNTS[views[0]] = joined, views[1:]
    return joined, views
