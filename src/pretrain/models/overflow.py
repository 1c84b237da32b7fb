"""Finds the fewest modules that must run in fp32 for a batch to come out finite."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pretrain.models.fp32 import InFp32, can_be_promoted, promoted

_NEAR_LIMIT = 0.5
"""An activation past this share of its type's range would soon overflow too."""


def overflowing_modules(network: nn.Module, *losses_of_chunks: Callable[[], Tensor]) -> tuple[str, ...]:
    """Empty if no choice of modules is enough.

    It promotes the first module that overflows, and tries again. Peaks in an fp32 pass would blame every block
    after the culprit, since the residual stream carries its output through them.
    """
    chosen: list[str] = []
    while True:
        with promoted(network, chosen):
            faults = (_first_fault(network, loss) for loss in losses_of_chunks)
            culprit = next((each for each in faults if each is not None), None)
            if culprit is None:
                return tuple(chosen)
            unit = _unit_around(network, culprit)
        if not unit:
            return ()
        chosen = [name for name in chosen if not name.startswith(f"{unit}.")] + [unit]


def _first_fault(network: nn.Module, loss_of_batch: Callable[[], Tensor]) -> str | None:
    """The module in which the pass first leaves its range: "" for the whole, and None if it never does."""
    running: list[str] = []
    entered: list[nn.Module] = []
    faults: list[str] = []
    names = {module: name for name, module in network.named_modules()}

    def enter(name: str, module: nn.Module, inputs: tuple) -> None:
        if not faults and running and inputs and _out_of_range(inputs[0]):
            faults.append(running[-1])  # its caller made that, as Swin's attention makes the input of its softmax
        running.append(name)
        entered.append(module)

    def leave(name: str, module: nn.Module, inputs: tuple, output: Any) -> None:
        if not faults and _out_of_range(output):
            faults.append(name)
        running.pop()

    with ExitStack() as hooks:
        for module, name in names.items():
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(module.register_forward_hook(partial(leave, name)))
        loss = loss_of_batch()
    if faults or not loss.isfinite():
        return faults[0] if faults else ""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    gradients = zip(weights, torch.autograd.grad(loss, weights, allow_unused=True), strict=True)
    spoilt = {weight for weight, gradient in gradients if gradient is not None and not gradient.isfinite().all()}
    # Backward, all that ran before the culprit is spoilt too.
    owners = (module for module in reversed(entered) if spoilt.intersection(module.parameters(recurse=False)))
    return next((names[module] for module in owners), "" if spoilt else None)


def _out_of_range(value: Any) -> bool:
    if not (isinstance(value, Tensor) and value.is_floating_point() and value.numel()):
        return False
    return not value.detach().abs().max().item() <= torch.finfo(value.dtype).max * _NEAR_LIMIT


def _unit_around(network: nn.Module, name: str) -> str:
    """A layer is promoted with the attention, MLP or block that it is part of. If that is in fp32, the next."""
    parts = name.split(".") if name else []
    around = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
    in_fp32 = [at for at, each in enumerate(around) if isinstance(network.get_submodule(each), InFp32)]
    free = [
        each for each in around[max(in_fp32, default=-1) + 1 :] if can_be_promoted(each, network.get_submodule(each))
    ]
    is_layer = free[:1] == [name] and not any(network.get_submodule(name).children())
    if is_layer and len(free) > 1 and not isinstance(network.get_submodule(free[1]), nn.Sequential):
        return free[1]
    return free[0] if free else ""
