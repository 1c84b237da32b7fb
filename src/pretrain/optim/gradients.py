"""Measures and normalises all of a model's gradients at once, without waiting for the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

_LEAST_NORM = 1e-12  # so that a gradient of zeros stays one


def gradients_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [grad for group in optimizer.param_groups for p in group["params"] if (grad := p.grad) is not None]


def tensor_norms(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(list(tensors)))


def normalise_layers(gradients: list[Tensor], norms: Tensor) -> Tensor:
    """Scale each gradient to norm 1, and return the new norm of the whole. As in LARS and LAMB, a layer is a tensor."""
    return _scale(gradients, norms, norms.clamp(min=_LEAST_NORM).reciprocal())


def clip_layers(gradients: list[Tensor], norms: Tensor, most: float) -> Tensor:
    """Likewise, but only those above that norm, and down to it."""
    return _scale(gradients, norms, most / norms.clamp(min=most))


def _scale(gradients: list[Tensor], norms: Tensor, factors: Tensor) -> Tensor:
    torch._foreach_mul_(gradients, factors.unbind())
    return torch.linalg.vector_norm(norms * factors)
