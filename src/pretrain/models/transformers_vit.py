"""Turns a ViT of the transformers library into timm's, without that library."""

import re
from dataclasses import replace
from typing import Any

import torch

from pretrain.errors import InputError
from pretrain.models.build import LAYER_NORM_EPS, TIMM_VIT_EPS
from pretrain.models.class_names import as_synsets
from pretrain.models.stored import UNCROPPED, StoredWeights, Tensors, channel_count

_RENAMES = (
    (r"^vit\.", ""),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer\.", "blocks."),
    (r"\.layernorm_before", ".norm1"),
    (r"\.attention\.attention", ".attn"),
    (r"\.attention\.output\.dense", ".attn.proj"),
    (r"\.layernorm_after", ".norm2"),
    (r"\.intermediate\.dense", ".mlp.fc1"),
    (r"\.output\.dense", ".mlp.fc2"),
    (r"^layernorm", "norm"),
    (r"^classifier", "head"),
)
_NOT_IN_A_CLASSIFIER = ("pooler.", "decoder.", "embeddings.mask_token")
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "relu": "relu"}
_SIZES = {(192, 12, 3): "tiny", (384, 12, 6): "small", (768, 12, 12): "base", (1024, 24, 16): "large"}
# What transformers assumes where a config is silent.
_DEFAULTS: dict[str, Any] = {
    "qkv_bias": True,
    "layer_norm_eps": 1e-12,
    "hidden_act": "gelu",
    "num_channels": 3,
    "image_size": 224,
}
_BICUBIC = 3


def from_transformers(
    weights: StoredWeights, config: dict[str, Any], preprocessor: dict[str, Any] | None
) -> StoredWeights:
    config, tensors, classes = _DEFAULTS | config, _timm_tensors(weights.tensors), None
    if config["hidden_act"] not in _ACTIVATIONS:
        raise InputError(f"{weights.origin} uses {config['hidden_act']}; only {', '.join(_ACTIVATIONS)} are converted.")
    if "head.weight" in tensors and "id2label" in config:
        classes = as_synsets([str(config["id2label"][str(label)]) for label in range(len(tensors["head.weight"]))])
    notes: tuple[str, ...] = ("the weights have no preprocessor_config.json: check data.mean and data.std",)
    if preprocessor:
        notes = () if preprocessor.get("do_center_crop") else (UNCROPPED,)
    settings = _model_settings(config) | _input_settings(config, preprocessor or {})
    return replace(weights, tensors=tensors, settings=settings, classes=classes, notes=notes)


def _timm_tensors(stored: Tensors) -> Tensors:
    tensors = {}
    for name, tensor in stored.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if not name.startswith(_NOT_IN_A_CLASSIFIER):
            tensors[name] = tensor
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = torch.cat(parts)
    return tensors


def _model_settings(config: dict[str, Any]) -> dict[str, Any]:
    width, depth, heads = (config[name] for name in ("hidden_size", "num_hidden_layers", "num_attention_heads"))
    size = _SIZES.get((width, depth, heads))
    kwargs = {} if size else {"embed_dim": width, "depth": depth, "num_heads": heads}
    ours_and_timms = {
        "patch_size": (config["patch_size"], 16),
        "mlp_ratio": (_mlp_ratio(config["intermediate_size"], width), 4),
        "qkv_bias": (config["qkv_bias"], True),
        "act_layer": (_ACTIVATIONS[config["hidden_act"]], "gelu"),
        LAYER_NORM_EPS: (config["layer_norm_eps"], TIMM_VIT_EPS),
    }
    kwargs |= {name: value for name, (value, default) in ours_and_timms.items() if value != default}
    return {"model.arch": f"vit_{size or 'base'}_patch16_224", "model.arch_kwargs": kwargs}


def _mlp_ratio(hidden: int, width: int) -> float:
    """timm rounds the product down, which may lose a unit."""
    return hidden / width if int(hidden / width * width) == hidden else (hidden + 0.5) / width


def _input_settings(config: dict[str, Any], preprocessor: dict[str, Any]) -> dict[str, Any]:
    def for_each_channel(name: str, unnormalised: float) -> list[float]:
        value = preprocessor.get(name, 0.5) if preprocessor.get("do_normalize", True) else unnormalised
        channels = channel_count(config["num_channels"])
        return value[:channels] if isinstance(value, list) else [value] * channels

    def side(name: str) -> int:
        size = preprocessor[name]
        return min(filter(None, size.values())) if isinstance(size, dict) else size

    crops = preprocessor.get("do_center_crop") and "crop_size" in preprocessor
    return {
        "data.image_size": config["image_size"],
        "data.mean": for_each_channel("image_mean", 0.0),
        "data.std": for_each_channel("image_std", 1.0),
        "data.eval_crop": min(1.0, side("crop_size") / side("size")) if crops else 1.0,
        "data.eval_interpolation": "bicubic" if preprocessor.get("resample") == _BICUBIC else "bilinear",
    }
