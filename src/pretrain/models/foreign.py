"""Checkpoints of other trainers: timm's scripts, DeiT's, Lightning's, or a bare state_dict."""

import argparse
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from pretrain.errors import InputError, some_of
from pretrain.models.model_folder import timm_settings
from pretrain.models.stored import MISREADINGS, StoredWeights, Tensors, under

_LIVE = ("current_model_state", "state_dict", "model", "model_state_dict", "model_state", "net", "module")
_AVERAGED = ("state_dict_ema", "model_ema", "ema_state_dict", "ema")
_EMA_PREFIX = re.compile(r"([a-z]+_)?ema(_[a-z]+)?\.")
_HEAD = re.compile(r"(head|head\.fc|head\.l|fc|classifier|classifier\.\d+)\.weight")
_INPUT_ARGUMENTS: dict[str, Any] = {
    **dict.fromkeys(("input_size", "mean", "std"), list | tuple),
    "crop_pct": float,
    "interpolation": str,
}

# The models that the field publishes without a name, by their width and their number of blocks.
_VITS = {(192, 12): "tiny", (384, 12): "small", (768, 12): "base"}
_SWINS = {(96, 12): "tiny", (96, 24): "small", (128, 24): "base", (192, 24): "large"}
_RESNETS = {(64, 8): 18, (64, 16): 34, (256, 16): 50, (256, 33): 101, (256, 50): 152}
_LANDMARKS = ("cls_token", "patch_embed.proj.weight", "layer1.0.conv1.weight")


def foreign_weights(path: Path, content: Any) -> StoredWeights:
    content = content if isinstance(content, dict) else {}
    live = _first_state(content, _LIVE) or _tensors_in(content)
    if not live:
        found = f", only {some_of(map(str, content), most=6)}" if content else ""
        raise InputError(f"{path} holds no weights under a known key{found}. Save the model's state_dict() alone.")
    # Lightning's WeightAveraging puts the average where the live weights usually are.
    average = _first_state(content, ("state_dict",) if "current_model_state" in content else _AVERAGED)
    if beside := {name: live.pop(name) for name in list(live) if _EMA_PREFIX.match(name)}:
        live, average = live or beside, average or beside
    prefix = likeliest_prefix(live, _LANDMARKS)
    try:
        settings, notes = _described_model(content, under(prefix, live))
    except MISREADINGS as error:
        raise InputError(f"{path} does not describe its weights ({error!r}). Save the state_dict() alone.") from None
    return StoredWeights(str(path), live, average, settings, notes=notes)


def likeliest_prefix(names: Iterable[str], wanted: Collection[str]) -> str:
    """What wrappers put before a model's own names, such as `module.` or `model.backbone.`."""
    cuts = ((name, dot.end()) for name in names for dot in re.finditer(r"^|\.", name))
    votes = Counter(name[:cut] for name, cut in cuts if name[cut:] in wanted)
    return min(votes, key=lambda prefix: (-votes[prefix], prefix.count(".")), default="")


def head_size(weights: StoredWeights) -> int | None:
    """How many classes the weights tell apart. None if they have no head."""
    if weights.classes:
        return len(weights.classes)
    heads = [
        (name.count("."), len(tensor))
        for name, tensor in weights.tensors.items()
        # A number in the name marks a part of a block, such as blocks.3.se.fc.
        if tensor.ndim > 1 and re.fullmatch(rf"([a-zA-Z_]+\.)*{_HEAD.pattern}", name) and "pre_logits" not in name
    ]
    return min(reversed(heads), key=lambda head: head[0])[1] if heads else None


def _first_state(content: dict, keys: Iterable[str]) -> Tensors | None:
    states = (_tensors_in(content[key]) for key in keys if isinstance(content.get(key), dict))
    return next(filter(None, states), None)


def _tensors_in(mapping: dict) -> Tensors:
    tensors = {name: value for name, value in mapping.items() if isinstance(name, str) and isinstance(value, Tensor)}
    return tensors if len(tensors) > len(mapping) / 2 else {}  # else they are scores beside the weights


def _described_model(content: dict, tensors: Tensors) -> tuple[dict[str, Any], tuple[str, ...]]:
    """timm's training script, which the formula papers use, stores its arguments. So does DeiT's."""
    stored = content.get("args")
    args = vars(stored) if isinstance(stored, argparse.Namespace) else stored if isinstance(stored, dict) else {}
    inputs = {name: args[name] for name in _INPUT_ARGUMENTS if isinstance(args.get(name), _INPUT_ARGUMENTS[name])}
    names = (str(name).partition(".")[0] for name in (args.get("model"), content.get("arch")))
    if arch := next(filter(timm.is_model, names), None):
        side = args.get("input_size") if isinstance(args.get("input_size"), int) else None  # DeiT's, not timm's
        size = args.get("img_size") or side or _vit_image_size(tensors)
        model_args = {"img_size": size, "global_pool": args.get("gp"), "in_chans": args.get("in_chans")}
        model_args |= args["model_kwargs"] if isinstance(args.get("model_kwargs"), dict) else {}
        return timm_settings(arch, model_args, inputs), ()
    guess = ({"data.image_size": size} if (size := _vit_image_size(tensors)) else {}) | _guessed_model(tensors)
    if len(inputs.get("mean", ())) == len(inputs.get("std", ())) == 3:
        return guess | {f"data.{name}": list(inputs[name]) for name in ("mean", "std")}, ()
    return guess, ("the weights do not say how their images were normalised: check data.mean and data.std",)


def _guessed_model(tensors: Tensors) -> dict[str, Any]:
    """Loading proves the guess, or refuses it."""
    blocks = {match[0] for name in tensors if (match := re.match(r"(layers\.\d+\.)?(blocks|layer\d)\.\d+", name))}
    patches = tensors.get("patch_embed.proj.weight")
    if patches is not None and patches.shape[2:] == (16, 16) and (size := _VITS.get((len(patches), len(blocks)))):
        return {"model.arch": f"deit_{size}{'_distilled' * ('dist_token' in tensors)}_patch16_224"}
    table = tensors.get("layers.0.blocks.0.attn.relative_position_bias_table")
    if patches is not None and table is not None and (size := _SWINS.get((len(patches), len(blocks)))):
        window = (math.isqrt(len(table)) + 1) // 2
        return {"model.arch": f"swin_{size}_patch4_window7_224", "data.image_size": 32 * window}
    narrowing = tensors.get("layer2.0.conv1.weight")
    if narrowing is not None and narrowing.ndim == 4 and (depth := _RESNETS.get((narrowing.shape[1], len(blocks)))):
        return {"model.arch": f"resnet{depth}"}
    return {}


def _vit_image_size(tensors: Tensors) -> int | None:
    positions, patches = tensors.get("pos_embed"), tensors.get("patch_embed.proj.weight")
    if positions is None or patches is None or (positions.ndim, patches.ndim) != (3, 4):
        return None
    return math.isqrt(positions.shape[1]) * patches.shape[-1]  # rounding down sheds the class token
