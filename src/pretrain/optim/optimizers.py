"""Fused optimizers, which can skip a step without asking the host."""

from fnmatch import fnmatch
from typing import Any

import torch
from torch import nn

from pretrain.settings.model import ModelSettings


def parameter_groups(network: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """Always both groups, so that a saved optimizer fits whatever the decay is now."""
    exempt_names: set[str] = getattr(network, "no_weight_decay", set)()
    decayed: list[nn.Parameter] = []
    exempt: list[nn.Parameter] = []
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            named = name.endswith(".bias") or any(fnmatch(name, pattern) for pattern in exempt_names)
            (exempt if named or parameter.ndim <= 1 else decayed).append(parameter)
    return [{"params": decayed, "weight_decay": weight_decay}, {"params": exempt, "weight_decay": 0.0}]


def build_optimizer(network: nn.Module, settings: ModelSettings) -> torch.optim.Optimizer:
    groups = parameter_groups(network, settings.weight_decay)
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "adamw":
        optimizer = torch.optim.AdamW(groups, settings.lr, settings.betas, settings.eps, fused=True)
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
