"""What a model costs to train, measured on one image."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode, flop_registry

from pretrain.errors import InputError
from pretrain.settings.data import Sides, Size, in_pixels, sides_of


class Cost(NamedTuple):
    parameters: int
    flops_per_image: float
    """Forward and backward."""
    activation_bytes_per_image: int
    """Kept for the backward pass in fp32, with unfused attention: an upper estimate."""
    loader_bytes_per_image: int = 0
    smaller: tuple[tuple[Sides, "Cost"], ...] = ()
    """With progressive resizing: at each of the earlier sizes."""


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards each module is in the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def measure_cost(network: nn.Module, channels: int, image_size: Size) -> Cost:
    """Also proves that the model can take images of this size."""
    try:
        return measure_pass(network, lambda: network(torch.zeros(1, channels, *sides_of(image_size))))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"the model cannot take images of {in_pixels(image_size)}: {error}. "
            "Change data.image_size or model.arch_kwargs."
        ) from None


def measure_pass(network: nn.Module, forward: Callable[[], object]) -> Cost:
    weights = {tensor.untyped_storage().data_ptr() for tensor in network.parameters()}
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        return kept.setdefault(tensor.untyped_storage().data_ptr(), tensor.detach())

    counter = FlopCounterMode(display=False, custom_mapping={op: _with_backward(f) for op, f in flop_registry.items()})
    # The counter does not know the CPU's fused attention.
    with evaluating(network), sdpa_kernel(SDPBackend.MATH), counter, saved_tensors_hooks(keep, keep):
        forward()
    return Cost(
        parameters=sum(tensor.numel() for tensor in network.parameters()),
        flops_per_image=counter.get_total_flops(),
        activation_bytes_per_image=sum(t.untyped_storage().nbytes() for at, t in kept.items() if at not in weights),
    )


def _with_backward(formula: Callable[..., int]) -> Callable[..., int]:
    """The backward pass takes twice the forward's. A teacher has none."""

    def count(*args: Any, **kwargs: Any) -> int:
        return formula(*args, **kwargs) * (3 if torch.is_grad_enabled() else 1)

    count._get_raw = True  # type: ignore[attr-defined]  # it takes tensors, as the registered formulas do
    return count
