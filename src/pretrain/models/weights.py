"""Puts stored weights into a model, and refuses weights of another model."""

from typing import Any

from torch import Tensor, nn

from pretrain.errors import InputError, some_of


def load_weights(network: nn.Module, weights: dict[str, Tensor], origin: str, keep_head: bool) -> None:
    """Without `keep_head` the model keeps its own new head, even if the stored one has the same shape."""
    own = network.state_dict()
    if not keep_head:
        head = _head_prefixes(network)
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith(head)}
        weights |= {name: tensor for name, tensor in own.items() if name.startswith(head)}
    reshaped = [name for name in own if name in weights and weights[name].shape != own[name].shape]
    differences = {
        "lacks": [name for name in own if name not in weights],
        "has no place for": [name for name in weights if name not in own],
        "has another shape for": [f"{n} ({list(weights[n].shape)}, not {list(own[n].shape)})" for n in reshaped],
    }
    if any(differences.values()):
        found = "; ".join(f"it {what} {some_of(names)}" for what, names in differences.items() if names)
        raise InputError(
            f"{origin} does not fit this model: {found}. "
            "Use the model.arch, model.arch_kwargs, model.qk_norm and data.image_size of that run."
        )
    network.load_state_dict(weights)


def _head_prefixes(network: Any) -> tuple[str, ...]:
    heads = network.get_classifier()
    heads = heads if isinstance(heads, tuple | list) else (heads,)  # distilled models have two
    return tuple(f"{name}." for name, module in network.named_modules() if any(module is head for head in heads))
