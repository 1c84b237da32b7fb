"""Builds a timm model for the data at hand."""

import inspect
import re
from typing import Any

import timm
from timm.layers import to_2tuple
from timm.models import VisionTransformer
from torch import nn

from pretrain.errors import InputError, suggest
from pretrain.settings.data import Size, sides_of
from pretrain.settings.layers import UnknownNameError

FROM_ELSEWHERE = {
    "num_classes": "It comes from the data; see data.num_classes.",
    "img_size": "It comes from data.image_size.",
    "in_chans": "It is the number of values in data.mean, which auto measures.",
    "drop_path_rate": "It is model.drop_path.",
}
_NOT_A_CLASSIFIERS = ("device", "features_only")
LAYER_NORM_EPS = "layer_norm_eps"
"""Our one addition to a ViT's arguments, since timm has none for it that a config file could hold."""
TIMM_VIT_EPS = 1e-6
_SWIN_NAME = re.compile(r"swin(?:v2)?_[a-z]+(?:_patch4)?_window(\d+)_(\d+)(?:\.\w+)?")
_SMALLEST_WINDOW = 4


def build_network(
    arch: str,
    arch_kwargs: dict[str, Any],
    classes: int,
    image_size: Size,
    channels: int,
    drop_path: float = 0.0,
    qk_norm: bool = False,
) -> nn.Module:
    if not timm.is_model(arch):
        raise InputError(f"model.arch: timm has no model {arch}.{suggest(arch, timm.list_models())}")
    derived = {
        "num_classes": classes,
        "img_size": image_size if isinstance(image_size, int) else list(image_size),
        "in_chans": channels,
        "drop_path_rate": drop_path,
    }
    for name, source in FROM_ELSEWHERE.items():
        if arch_kwargs.get(name, derived[name]) != derived[name]:
            raise InputError(f"model.arch_kwargs.{name} is {arch_kwargs[name]}, not {derived[name]}. {source}")
    if arch_kwargs.get("pretrained") or arch_kwargs.get("checkpoint_path"):
        raise InputError("model.arch_kwargs cannot load weights. Use model.init_from.")
    for name in filter(arch_kwargs.get, _NOT_A_CLASSIFIERS):
        raise InputError(
            f"model.arch_kwargs.{name} is not supported: pretrain builds a whole model and moves it. Drop it."
        )
    arguments = {name: value for name, value in {**derived, **arch_kwargs}.items() if value is not None}
    if window := window_for(arch, arch_kwargs, image_size):
        arguments["window_size"] = window
    eps = arguments.pop(LAYER_NORM_EPS, None)
    network = _create(arch, {**arguments, "qk_norm": True} if qk_norm else arguments)
    if qk_norm and not any(list(module.parameters()) for name, module in network.named_modules() if "q_norm" in name):
        raise _no_qk_norm(arch)
    if eps is not None:
        _set_layer_norm_eps(arch, network, eps)
    _refuse_swallowed(arch, network, arch_kwargs)
    return network


def named_window(arch: str) -> int | None:
    return int(swin[1]) if (swin := _SWIN_NAME.fullmatch(arch)) else None


def window_for(arch: str, arch_kwargs: dict[str, Any], image_size: Size) -> int | list[int] | None:
    """A Swin's window, where its own would not tile the image and one in proportion does: 12 at 384 px, for 7 at 224.

    timm would keep the window and pad every stage.
    """
    swin = _SWIN_NAME.fullmatch(arch)
    if not swin or arch_kwargs.get("window_size") or arch_kwargs.get("patch_size") not in (None, 4):
        return None
    own_window, own_size = int(swin[1]), int(swin[2])

    def along(side: int) -> int:
        window, rest = divmod(own_window * side, own_size)
        return window if side % own_size and not rest and window >= _SMALLEST_WINDOW else own_window

    down, across = map(along, sides_of(image_size))
    return [down, across] if down != across else down if down != own_window else None


def unseen_margin(network: nn.Module, image_size: Size) -> list[str]:
    """A note, if the patches do not cover the image."""
    embedding = getattr(network, "patch_embed", None)
    patch, sides = to_2tuple(getattr(embedding, "patch_size", 1))[0], sides_of(image_size)
    if not isinstance(patch, int) or getattr(embedding, "dynamic_img_pad", False):
        return []
    rest, fitting = max(side % patch for side in sides), [side - side % patch for side in sides]
    size = fitting[0] if sides[0] == sides[1] else fitting
    note = f"patches of {patch} px leave the last {rest} px unseen; a data.image_size of {size} would fit"
    return [note] if rest else []


def _create(arch: str, arguments: dict[str, Any]) -> nn.Module:
    try:
        return timm.create_model(arch, **arguments)
    except Exception as error:  # timm checks its arguments with anything from an assert to a KeyError
        unexpected = re.search(r"unexpected keyword argument\W+(?:s\W+)?(\w+)'", str(error))
        name = unexpected[1] if unexpected else None
        # A convolutional model takes any size. A drop path of 0 is spelt out, since Swin's default is 0.1.
        if name in arguments and (name == "img_size" or (name == "drop_path_rate" and not arguments[name])):
            return _create(arch, {key: value for key, value in arguments.items() if key != name})
        if name == "drop_path_rate":
            raise InputError(f"{arch} has no stochastic depth. Set model.drop_path to 0.") from None
        if name == "qk_norm":
            raise _no_qk_norm(arch) from None
        if name:
            module = inspect.getmodule(timm.models.model_entrypoint(arch.partition(".")[0]))
            classes = [kind for kind in vars(module).values() if isinstance(kind, type)]
            raise _unknown_argument(arch, name, _argument_names(classes) - {name}) from None
        cause = str(error) or type(error).__name__
        raise InputError(f"timm cannot build {arch} with {arguments}: {cause}. Check model.arch_kwargs.") from None


def _set_layer_norm_eps(arch: str, network: nn.Module, eps: Any) -> None:
    if not isinstance(network, VisionTransformer):
        raise InputError(f"model.arch_kwargs.{LAYER_NORM_EPS} is for a ViT, and {arch} is not one. Leave it out.")
    if not (isinstance(eps, float) and 0 < eps < 1):
        raise InputError(f"model.arch_kwargs.{LAYER_NORM_EPS} must be a small number, such as 1e-6, not {eps!r}.")
    for module in network.modules():
        if isinstance(module, nn.LayerNorm):
            module.eps = eps


def _refuse_swallowed(arch: str, network: nn.Module, arch_kwargs: dict[str, Any]) -> None:
    """Swin's constructor accepts any keyword and ignores it, so a typo would train another model."""
    if type(network).__name__.startswith("SwinTransformer"):
        known = _argument_names([type(network)]) | {"pretrained", "pretrained_cfg_overlay"}
        for name in sorted(arch_kwargs.keys() - known):
            raise _unknown_argument(arch, name, known)


def _argument_names(classes: list[type]) -> set[str]:
    constructors = (kind.__init__ for kind in classes if issubclass(kind, nn.Module))
    return {name for constructor in constructors for name in inspect.signature(constructor).parameters}


def _no_qk_norm(arch: str) -> InputError:
    return InputError(f"{arch} has no qk-norm. Turn model.qk_norm off, and try model.fp32_attention or a SwinV2.")


def _unknown_argument(arch: str, name: str, known: set[str]) -> InputError:
    message = f"model.arch_kwargs: {arch} has no argument {name}.{suggest(name, known)}"
    return UnknownNameError(message, "model.arch_kwargs", name)
