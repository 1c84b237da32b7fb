"""Keeps part of a model as it is: its weights, and its running statistics too."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from torch import nn

from pretrain.errors import InputError, suggest
from pretrain.models.network import heads_of
from pretrain.settings.model import ModelSettings


class Frozen(NamedTuple):
    """By name, since Lightning replaces BatchNorm layers to synchronise them."""

    parameters: tuple[str, ...]
    modules: tuple[str, ...]

    @classmethod
    def of(cls, network: nn.Module, settings: ModelSettings) -> "Frozen":
        modules, parameters = dict(network.named_modules()), dict(network.named_parameters())
        matched = _matching(settings.frozen, [name for name in (*modules, *parameters) if name])
        whole = [name for name in matched if name in modules]
        weights = {weight for name in whole for weight in modules[name].parameters()}
        weights |= {parameters[name] for name in matched if name in parameters}
        if settings.linear_probe:
            weights |= set(parameters.values()) - {weight for head in heads_of(network) for weight in head.parameters()}
            whole = [""]
        if weights and all(weight in weights or not weight.requires_grad for weight in parameters.values()):
            raise InputError("model.frozen leaves nothing to train. To train the head alone, use model.linear_probe.")
        return cls(tuple(name for name, weight in parameters.items() if weight in weights), tuple(whole))

    def stop_gradients(self, network: nn.Module) -> None:
        """Before DDP and the optimizer see the model."""
        for name in self.parameters:
            network.get_parameter(name).requires_grad_(False)

    def hold_still(self, network: nn.Module) -> None:
        """Frozen modules compute as in evaluation: by their stored statistics, and without dropout."""
        for name in self.modules:
            network.get_submodule(name).eval()


def _matching(patterns: list[str], names: list[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            outermost = ", ".join(name for name in names if "." not in name)
            hint = suggest(pattern, names) or f" Its names begin with: {outermost}."
            raise InputError(f"model.frozen: the model has no module or parameter {pattern}.{hint}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
