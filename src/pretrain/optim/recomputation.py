"""Activation checkpointing: the backward pass computes each block's activations again, instead of keeping them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from timm.layers import set_reentrant_ckpt
from torch import nn

from pretrain.errors import InputError
from pretrain.optim.statistics import has_statistics


def recompute_activations(network: Any, enable: bool = True) -> None:
    # The other kind supports neither the guard's replay nor frozen first layers, and an environment variable picks it.
    set_reentrant_ckpt(False)
    network.set_grad_checkpointing(enable)


def require_recomputation(network: nn.Module, arch: str) -> None:
    try:
        recompute_activations(network)
    except (AttributeError, AssertionError, NotImplementedError):
        raise InputError(
            f"timm's {arch} cannot recompute its activations. "
            "Turn model.activation_checkpointing off, and lower data.micro_batch_size instead."
        ) from None
    recompute_activations(network, False)


@contextmanager
def statistics_kept(network: nn.Module) -> Iterator[None]:
    """Around a backward pass, whose second run of each BatchNorm would count the batch twice."""
    layers = (layer for layer in network.modules() if has_statistics(layer) and layer.training)
    buffers = [buffer for layer in layers for buffer in layer.buffers(recurse=False)]
    before = [buffer.clone() for buffer in buffers]
    yield
    if buffers:
        torch._foreach_copy_(buffers, before)
