"""What the rest of `pretrain` asks of a network: a timm model, or any nn.Module."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from pretrain.errors import InputError
from pretrain.models.build import build_network
from pretrain.models.cost import evaluating
from pretrain.models.own_network import build_own_network
from pretrain.settings.schema import Settings

NAME_THE_HEAD = "Give the network a method get_classifier() that returns its last layer."


class Network(Protocol):
    """timm's models are such as they are. A network of your own needs only `forward`, and gets `get_classifier`."""

    def forward(self, images: Tensor) -> Tensor:
        """Logits as (images, classes). Built with 0 classes, it gives its features."""

    def get_classifier(self) -> nn.Module | tuple[nn.Module, ...]:
        """The head: what fine-tuning renews and a linear probe trains. Its input is the features."""


def network_for(settings: Settings, classes: int) -> nn.Module:
    """With 0 classes it has no head."""
    model, data = settings.model, settings.data
    if isinstance(model.arch, dict):
        return build_own_network(settings, classes)
    return build_network(
        str(model.arch), model.arch_kwargs, classes, data.image_size, data.channels, model.drop_path, model.qk_norm
    )


def heads_of(network: Any) -> tuple[nn.Module, ...]:
    """A distilled model has two. Empty for a network that does not end in a layer over the classes."""
    heads = network.get_classifier()
    return tuple(heads) if isinstance(heads, tuple | list) else (heads,)


def features(network: Any, images: Tensor) -> Tensor:
    """What a head would read: (images, features)."""
    if hasattr(network, "forward_features") and hasattr(network, "forward_head"):
        return network.forward_head(network.forward_features(images), pre_logits=True).flatten(1)
    if not (heads := heads_of(network)):
        raise InputError(
            f"cannot find the head of {type(network).__name__}, whose input is the features. {NAME_THE_HEAD}"
        )
    is_headless = isinstance(heads[0], nn.Identity)
    return (network(images) if is_headless else _input_of(heads[0], network, images)).flatten(1)


@torch.compiler.disable  # compiled code passes over a hook that is added later
def _input_of(head: nn.Module, network: nn.Module, images: Tensor) -> Tensor:
    inputs = []
    with head.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        network.forward(images)
    return inputs[-1]


def feature_count(network: nn.Module, settings: Settings) -> int:
    data = settings.data
    with torch.no_grad(), evaluating(network):
        return features(network, torch.zeros(1, data.channels, *data.sides)).shape[1]
