"""Turns a ViT or DINOv2 of the transformers library into timm's, without that library."""

from dataclasses import replace
from typing import Any

import torch

from pretrain.errors import InputError
from pretrain.models.build import LAYER_NORM_EPS, TIMM_VIT_EPS
from pretrain.models.formats.class_names import as_synsets
from pretrain.models.formats.stored import StoredWeights, Tensors, channel_count
from pretrain.models.formats.tensor_names import Renames, renamed
from pretrain.models.formats.timm_config import HALVES, IMAGENET, with_input, with_model

MODEL_TYPES = ("vit", "vit_mae", "dinov2", "dinov2_with_registers")
# DINOv2's tensors get the names that its authors gave them, which timm's filter knows.
_RENAMES: Renames = (
    (rf"^({'|'.join(MODEL_TYPES)})\.", ""),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"\.layernorm_before", ".norm1"),
    (r"\.attention\.attention", ".attn"),
    (r"\.attention\.output\.dense", ".attn.proj"),
    (r"\.layernorm_after", ".norm2"),
    (r"\.intermediate\.dense", ".mlp.fc1"),
    (r"\.output\.dense", ".mlp.fc2"),
    (r"\.weights_in", ".fc1"),
    (r"\.weights_out", ".fc2"),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
    (r"^layernorm", "norm"),
    (r"^classifier", "head"),
)
_NOT_IN_A_CLASSIFIER = ("pooler.", "decoder.")
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "relu": "relu"}
_SIZES = {(192, 12, 3): "tiny", (384, 12, 6): "small", (768, 12, 12): "base", (1024, 24, 16): "large"}
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""As Pillow numbers them."""
# What transformers assumes where a config is silent.
_DEFAULTS: dict[str, Any] = {"qkv_bias": True, "hidden_act": "gelu", "num_channels": 3, "image_size": 224}
# The preprocessing of the published ViTs.
_OF_VIT = HALVES | {"crop_pct": 1.0, "crop_mode": "squash", "interpolation": "bilinear"}


def from_transformers(
    weights: StoredWeights, config: dict[str, Any], preprocessor: dict[str, Any] | None
) -> StoredWeights:
    config, tensors, classes = _DEFAULTS | config, _timm_tensors(weights.tensors), None
    if config["hidden_act"] not in _ACTIVATIONS:
        raise InputError(f"{weights.origin} uses {config['hidden_act']}; only {', '.join(_ACTIVATIONS)} are converted.")
    if "head.weight" in tensors and "id2label" in config:
        classes = as_synsets([str(config["id2label"][str(label)]) for label in range(len(tensors["head.weight"]))])
    is_dinov2, channels = config["model_type"].startswith("dinov2"), channel_count(config["num_channels"])
    said = {"img_size": config["image_size"]} | _input_in(preprocessor or {}, channels)
    weights = replace(weights, tensors=tensors, classes=classes, antialias=config["model_type"] != "dinov2")
    weights = with_input(weights, said, IMAGENET if is_dinov2 else _OF_VIT, channels)
    return with_model(weights, *_model(config, tensors, is_dinov2))


def _timm_tensors(stored: Tensors) -> Tensors:
    tensors = {
        name: each for name, each in renamed(stored, _RENAMES).items() if not name.startswith(_NOT_IN_A_CLASSIFIER)
    }
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = torch.cat(parts)
    return tensors


def _model(config: dict[str, Any], tensors: Tensors, is_dinov2: bool) -> tuple[str, dict[str, Any]]:
    width, depth, heads = (config[name] for name in ("hidden_size", "num_hidden_layers", "num_attention_heads"))
    size, registers = _SIZES.get((width, depth, heads)), config.get("num_register_tokens", 0)
    if is_dinov2 and (size == "tiny" or config.get("use_swiglu_ffn")):
        size = None
    kwargs = {} if size else {"embed_dim": width, "depth": depth, "num_heads": heads}
    ours_and_timms = {
        "patch_size": (config["patch_size"], 14 if is_dinov2 else 16),
        "mlp_ratio": (_mlp_ratio(len(tensors["blocks.0.mlp.fc1.weight"]), width), 4),
        "qkv_bias": (config["qkv_bias"], True),
        "act_layer": (_ACTIVATIONS[config["hidden_act"]], "gelu"),
        "reg_tokens": (registers or 4, 4),
        LAYER_NORM_EPS: (config.get("layer_norm_eps", 1e-6 if is_dinov2 else 1e-12), TIMM_VIT_EPS),
    }
    kwargs |= {name: value for name, (value, default) in ours_and_timms.items() if value != default}
    if not is_dinov2:
        return f"vit_{size or 'base'}_patch16_224", kwargs
    size = "giant" if config.get("use_swiglu_ffn") else size or "base"  # the one with that MLP
    return f"vit_{size}_patch14{'_reg4' * bool(registers)}_dinov2", kwargs


def _mlp_ratio(hidden: int, width: int) -> float:
    """timm rounds the product down, which may lose a unit."""
    return hidden / width if int(hidden / width * width) == hidden else (hidden + 0.5) / width


def _input_in(preprocessor: dict[str, Any], channels: int) -> dict[str, Any]:
    said: dict[str, Any] = {}
    # Our pixels always run from 0 to 1.
    scale = round(255 * preprocessor.get("rescale_factor", 1 / 255), 6) if preprocessor.get("do_rescale", True) else 255
    for name, unnormalised in (("mean", 0.0), ("std", 1.0)):
        value = preprocessor.get(f"image_{name}") if preprocessor.get("do_normalize", True) else unnormalised
        if value is not None:
            said[name] = [each / scale for each in (value[:channels] if isinstance(value, list) else [value])]
    if "resample" in preprocessor:
        said["interpolation"] = _FILTERS[preprocessor["resample"]]
    if size := preprocessor.get("size"):
        crop = preprocessor.get("crop_size", size) if preprocessor.get("do_center_crop") else size
        keeps_aspect = size.get("shortest_edge") if isinstance(size, dict) else _means_the_short_side(preprocessor)
        mode = "center" if keeps_aspect else "squash"
        said |= {"img_size": _sides(crop), "crop_pct": min(_sides(crop)) / min(_sides(size)), "crop_mode": mode}
    return said


def _means_the_short_side(preprocessor: dict[str, Any]) -> bool:
    """By a size that is one number, as older files have it."""
    kind = preprocessor.get("image_processor_type") or preprocessor.get("feature_extractor_type") or ""
    return kind.startswith(("Bit", "CLIP", "ConvNext"))


def _sides(size: Any) -> list[int]:
    if not isinstance(size, dict):
        return [size, size]
    return [size.get(side) or size["shortest_edge"] for side in ("height", "width")]
