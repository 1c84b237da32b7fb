"""Gives timm's names to tensors of the same models in other libraries, where timm's own filters do not know them."""

import re
from collections.abc import Callable, Sequence

from pretrain.models.formats.stored import Tensors

Renames = Sequence[tuple[str, str | Callable[[re.Match], str]]]

_TORCHVISION_VIT: Renames = (
    (r"^class_token", "cls_token"),
    (r"^conv_proj", "patch_embed.proj"),
    (r"^encoder\.pos_embedding", "pos_embed"),
    (r"^encoder\.layers\.encoder_layer_", "blocks."),
    (r"\.ln_(\d)", r".norm\1"),
    (r"\.self_attention\.in_proj_", ".attn.qkv."),
    (r"\.self_attention\.out_proj", ".attn.proj"),
    (r"\.mlp\.(0|linear_1)", ".mlp.fc1"),
    (r"\.mlp\.(3|linear_2)", ".mlp.fc2"),
    (r"^encoder\.ln", "norm"),
    (r"^heads\.", ""),
)
_TORCHVISION_SWIN: Renames = (
    (r"^features\.0\.0", "patch_embed.proj"),
    (r"^features\.0\.2", "patch_embed.norm"),
    (
        r"^features\.(\d)",
        lambda match: f"layers.{int(match[1]) // 2}.{'blocks' if int(match[1]) % 2 else 'downsample'}",
    ),
    (r"\.mlp\.0", ".mlp.fc1"),
    (r"\.mlp\.3", ".mlp.fc2"),
    (r"^head", "head.fc"),
)
LAYOUTS: dict[str, Renames] = {
    "conv_proj.weight": _TORCHVISION_VIT,
    "features.1.0.attn.relative_position_bias_table": _TORCHVISION_SWIN,
    "blocks.0.0.ls1.gamma": ((r"^blocks\.\d+\.", "blocks."),),  # DINOv2's training groups its blocks
}
"""By a name that only that layout has."""
_PROBE_EPS = 1e-6


def renamed(tensors: Tensors, renames: Renames) -> Tensors:
    def new(name: str) -> str:
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        return name

    return {new(name): tensor for name, tensor in tensors.items()}


def in_timms_names(tensors: Tensors) -> Tensors:
    tensors = renamed(tensors, next((LAYOUTS[name] for name in LAYOUTS if name in tensors), ()))
    if {"cls_token", "head.0.running_var", "head.1.bias"} <= tensors.keys() and "head.0.weight" not in tensors:
        # MAE's linear probe has a BatchNorm before its head. Together they are one linear layer.
        tensors.pop("head.0.num_batches_tracked", None)
        weight = tensors.pop("head.1.weight") / (tensors.pop("head.0.running_var") + _PROBE_EPS).sqrt()
        bias = tensors.pop("head.1.bias") - weight @ tensors.pop("head.0.running_mean")
        tensors |= {"head.weight": weight, "head.bias": bias}
    return tensors
