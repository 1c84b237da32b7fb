"""Builds a network of the user's own, tries it on blank images, and finds its head."""

import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pretrain.errors import InputError
from pretrain.models.build import FROM_ELSEWHERE
from pretrain.models.cost import evaluating
from pretrain.settings.class_paths import import_class, instantiate, named_by, naming_the_line
from pretrain.settings.schema import Settings

_KEY = "model.arch"
_IMAGES = 2
_FIX = "Check its arguments"


def build_own_network(settings: Settings, classes: int) -> nn.Module:
    """From the class_path in `model.arch`. Its `built_from` says how to build it again."""
    spec: Any = settings.model.arch
    kind = import_class(spec.get("class_path", "without a class_path"), (nn.Module,), _KEY)
    given = _given_arguments(kind, spec, settings, classes)
    with naming_the_line(f"{_KEY}: cannot build {kind.__name__}", _FIX), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Initializing zero-element tensors")
        network = instantiate(spec, (nn.Module,), _KEY, **given)
    # A head over 0 classes gives way to its input, as in timm.
    empty = [name for name, layer in network.named_modules() if name and not classes and _has_rows(layer, 0)]
    for name in empty:
        network.set_submodule(name, nn.Identity())
    output = complete(network, settings, classes)
    if not isinstance(output, Tensor) or output.ndim < 2 or (classes and output.shape != (_IMAGES, classes)):
        found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        fix = "" if "num_classes" in given else " Give its constructor a num_classes argument; pretrain sets it."
        raise InputError(
            f"{_KEY}: for {_IMAGES} images {kind.__name__} gives {found}. "
            f"Its forward must return one tensor of [{_IMAGES}, {classes or 'features'}].{fix * bool(classes)}"
        )
    arguments = {**(spec.get("init_args") or {}), **(spec.get("dict_kwargs") or {}), **given}
    network.built_from = {"class_path": spec["class_path"], "init_args": arguments, "removed": empty}
    return network


def complete(network: Any, settings: Settings, classes: int) -> Any:
    """Gives a plain module its `get_classifier`, and refuses options that need more. Returns an output of it."""
    data, name, ran = settings.data, type(network).__name__, []
    shape = [_IMAGES, data.channels, *data.sides]
    failure = f"{name} cannot take images of the shape {shape}"
    with ExitStack() as hooks, torch.no_grad(), evaluating(network), naming_the_line(failure, _FIX):
        for module in network.modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda module, _: ran.append(module)))
        output = network(torch.zeros(shape))
    if not hasattr(network, "get_classifier"):
        network.get_classifier = partial(_layers_named, network, _head_name(network, ran, classes), bool(classes))
    for key, value in network.state_dict().items():
        if not isinstance(value, Tensor):
            raise InputError(f"{name} has {key} in its state_dict, which is not a tensor. Keep it in a buffer.")
    _refuse_options(network, settings)
    return output


def _given_arguments(kind: type, spec: dict[str, Any], settings: Settings, classes: int) -> dict[str, Any]:
    data, drop_path = settings.data, settings.model.drop_path
    given = named_by(
        kind, num_classes=classes, img_size=data.image_size, in_chans=data.channels, drop_path_rate=drop_path
    )
    if drop_path and "drop_path_rate" not in given:
        raise InputError(f"{kind.__name__} has no argument drop_path_rate. Set model.drop_path to 0.")
    for part in ("init_args", "dict_kwargs"):
        for name in filter(given.__contains__, spec[part] if isinstance(spec.get(part), dict) else ()):
            raise InputError(f"Leave {_KEY}.{part}.{name} out. {FROM_ELSEWHERE[name]}")
    return given


def _head_name(network: nn.Module, ran: list[nn.Module], classes: int) -> str | None:
    """The last layer with weights that ran, if it has a row for each class. Without classes, an Identity there."""
    layers = [each for each in ran if list(each.parameters(recurse=False)) or (not classes and _is_identity(each))]
    if not (layers and (_has_rows(layers[-1], classes) if classes else _is_identity(layers[-1]))):
        return None
    return next(name for name, module in network.named_modules() if module is layers[-1]) or None


def _is_identity(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Identity)


def _has_rows(layer: nn.Module, rows: int) -> bool:
    """A lazy layer has no shapes before its first pass."""
    if isinstance(layer, nn.Linear):
        return layer.out_features == rows
    weights = (each for each in layer.parameters(recurse=False) if not nn.parameter.is_lazy(each))
    return any(weight.ndim > 1 and len(weight) == rows for weight in weights)


def _layers_named(network: nn.Module, head: str | None, classifies: bool) -> tuple[nn.Module, ...]:
    """By name, so that a copy of the network finds its own."""
    if head:
        return (network.get_submodule(head),)
    return () if classifies else (nn.Identity(),)


def _refuse_options(network: Any, settings: Settings) -> None:
    has = {
        "layer_decay": ("group_matcher", hasattr(network, "group_matcher") or hasattr(network, "pretrained_cfg")),
        "activation_checkpointing": ("set_grad_checkpointing", hasattr(network, "set_grad_checkpointing")),
        "linear_probe": ("get_classifier", network.get_classifier() != ()),
    }
    for option, (method, is_there) in has.items():
        if getattr(settings.model, option) and not is_there:
            off = "null" if option == "layer_decay" else "false"
            raise InputError(
                f"model.{option} needs the method {method}() as timm's models have it, and {type(network).__name__} "
                f"has none. Add it, or set model.{option} to {off}."
            )
