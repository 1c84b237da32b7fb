"""Fused optimizers, which can skip a step without asking the host."""

from fnmatch import fnmatch
from typing import Any

import torch
from timm.optim import param_groups_layer_decay
from torch import nn

from pretrain.optim.lamb import Lamb
from pretrain.settings.model import ModelSettings


def parameter_groups(network: nn.Module, weight_decay: float, layer_decay: float | None = None) -> list[dict[str, Any]]:
    """Two for each rate, even if empty, so that a saved optimizer fits whatever the weight decay is now.

    The first group learns at the schedule's own rate, which is the one that is logged.
    """
    exempt_names: set[str] = getattr(network, "no_weight_decay", set)()
    layers = param_groups_layer_decay(network, layer_decay=layer_decay) if layer_decay else []
    scales = {parameter: layer["lr_scale"] for layer in layers for parameter in layer["params"]}
    groups: dict[tuple[float, bool], dict[str, Any]] = {
        (scale, exempt): {"params": [], "weight_decay": 0.0 if exempt else weight_decay, "lr_scale": scale}
        for scale in sorted({1.0, *scales.values()}, reverse=True)
        for exempt in (False, True)
    }
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            named = name.endswith(".bias") or any(fnmatch(name, pattern) for pattern in exempt_names)
            groups[scales.get(parameter, 1.0), named or parameter.ndim <= 1]["params"].append(parameter)
    return list(groups.values())


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """Torch itself ignores `lr_scale`."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("lr_scale", 1.0)


def build_optimizer(network: nn.Module, settings: ModelSettings) -> torch.optim.Optimizer:
    groups = parameter_groups(network, settings.weight_decay, settings.layer_decay)
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "adamw":
        optimizer = torch.optim.AdamW(groups, settings.lr, settings.betas, settings.eps, fused=True)
    elif settings.optimizer == "lamb":
        optimizer = Lamb(groups, settings.lr, settings.betas, settings.eps)
    else:
        nesterov = settings.nesterov and settings.momentum > 0
        optimizer = torch.optim.SGD(groups, settings.lr, settings.momentum, nesterov=nesterov, fused=True)
    optimizer.register_load_state_dict_pre_hook(_keep_own_options)
    optimizer.register_load_state_dict_post_hook(prepare_for_skips)
    return optimizer


def _keep_own_options(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """A saved optimizer would bring back its old weight decay and betas."""
    return {**saved, "param_groups": optimizer.state_dict()["param_groups"]}


def prepare_for_skips(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised if its first step is skipped."""
    if isinstance(optimizer, torch.optim.SGD) and optimizer.defaults["fused"]:
        for group in optimizer.param_groups:
            for parameter in group["params"] if group["momentum"] else ():
                if optimizer.state[parameter].get("momentum_buffer") is None:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
