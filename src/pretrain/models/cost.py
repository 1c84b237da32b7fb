"""What a model costs to train, measured on one image."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pretrain.errors import InputError


class Cost(NamedTuple):
    parameters: int
    flops_per_image: float
    """Forward and backward."""
    activation_bytes_per_image: int
    """Kept for the backward pass in fp32, with unfused attention: an upper estimate."""


def measure_cost(network: nn.Module, channels: int, image_size: int) -> Cost:
    """Also proves that the model can take images of this size."""
    weights = {tensor.untyped_storage().data_ptr() for tensor in network.parameters()}
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        return kept.setdefault(tensor.untyped_storage().data_ptr(), tensor.detach())

    counter = FlopCounterMode(display=False)
    network.eval()
    try:
        # The counter does not know the CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), counter, torch.autograd.graph.saved_tensors_hooks(keep, keep):
            network(torch.zeros(1, channels, image_size, image_size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"the model cannot take images of {image_size} px: {error}. Change data.image_size or model.arch_kwargs."
        ) from None
    network.train()
    return Cost(
        parameters=sum(tensor.numel() for tensor in network.parameters()),
        flops_per_image=3 * counter.get_total_flops(),
        activation_bytes_per_image=sum(t.untyped_storage().nbytes() for at, t in kept.items() if at not in weights),
    )
