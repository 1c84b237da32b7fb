"""Guesses a model from its tensors. Loading proves their shapes, but not what else the model's name stands for."""

import math
import re
from typing import Any, NamedTuple

import timm

from pretrain.models.formats.stored import Doubt, Tensors

HEADS = "model.arch_kwargs.num_heads"
# The models that the field publishes without a name, by their width and their number of blocks.
_VITS = {
    (192, 12): ("tiny", 3),
    (384, 12): ("small", 6),
    (512, 12): ("medium", 8),
    (768, 12): ("base", 12),
    (1024, 24): ("large", 16),
    (1280, 32): ("huge", 16),
    (1536, 40): ("giant", 24),
}
SWINS = {(96, 12): "tiny", (96, 24): "small", (128, 24): "base", (192, 24): "large"}
_RESNETS = {(64, 8): 18, (64, 16): 34, (256, 16): 50, (256, 33): 101, (256, 50): 152}
_SWIN_TABLE = "layers.{}.blocks.0.attn.relative_position_bias_table"


class Guess(NamedTuple):
    arch: str
    arch_kwargs: dict[str, Any]
    doubts: dict[str, Doubt]


def guessed_model(tensors: Tensors, small_vit_heads: int | None = None) -> Guess | None:
    blocks = {match[0] for name in tensors if (match := re.match(r"(layers\.\d+\.)?(blocks|layer\d)\.\d+", name))}
    patches, narrowing = tensors.get("patch_embed.proj.weight"), tensors.get("layer2.0.conv1.weight")
    width = len(patches) if patches is not None and patches.ndim == 4 else 0
    if (window := _swin_window(tensors, 0)) and (size := SWINS.get((width, len(blocks)))):
        heads = [tensors[name].shape[-1] for name in map(_SWIN_TABLE.format, range(4)) if name in tensors]
        unusual = {"num_heads": heads} if heads[0] != width // 32 else {}
        return Guess(f"swin_{size}_patch4_window7_224", {"window_size": window, **unusual}, {})
    if "pos_embed" in tensors and (width, len(blocks)) in _VITS:
        return _guessed_vit(tensors, *_VITS[width, len(blocks)], small_vit_heads)
    if narrowing is not None and narrowing.ndim == 4 and (depth := _RESNETS.get((narrowing.shape[1], len(blocks)))):
        return Guess(f"resnet{depth}", {}, {})
    return None


def _guessed_vit(tensors: Tensors, size: str, heads: int, small_vit_heads: int | None) -> Guess | None:
    patch = tensors["patch_embed.proj.weight"].shape[-1]
    if tensors.keys() & {"blocks.0.gamma_1", "blocks.0.ls1.gamma"}:
        registers = "_reg4" * bool(tensors.keys() & {"register_tokens", "reg_token"})
        dinov2 = [f"vit_{size}_patch{patch}{registers}_dinov2"] * ("blocks.0.ls1.gamma" in tensors)
        names = [*dinov2, f"deit3_{size}_patch{patch}_224"]
    else:
        deit = f"deit_{size}{'_distilled' * ('dist_token' in tensors)}"
        names = [f"{family}_patch{each}_224" for each in (patch, 16, 14) for family in (deit, f"vit_{size}")]
    if not (arch := next(filter(timm.is_model, names), None)):
        return None
    kwargs: dict[str, Any] = {} if f"_patch{patch}_" in arch else {"patch_size": patch}
    if "cls_token" not in tensors:
        kwargs |= {"class_token": False, "global_pool": "avg", "fc_norm": "fc_norm.weight" in tensors}
    elif "fc_norm.weight" in tensors:
        kwargs["global_pool"] = "avg"
    if size == "small" and small_vit_heads:
        return Guess(arch, kwargs | {"num_heads": small_vit_heads}, {HEADS: Doubt("most ViT-S have 6")})
    return Guess(arch, kwargs, {HEADS: Doubt("MoCo v3's ViT-S has 12" * (arch == "deit_small_patch16_224"), heads)})


def guessed_image_size(tensors: Tensors, likeliest: Any = None) -> int | None:
    """Of a square image. Several sizes give the same grid of patches."""
    positions, patches = tensors.get("pos_embed"), tensors.get("patch_embed.proj.weight")
    if patches is None or patches.ndim != 4 or any(name.startswith("patch_embed.backbone") for name in tensors):
        return None
    patch, likeliest = patches.shape[-1], likeliest[-1] if isinstance(likeliest, list | tuple) else likeliest
    if positions is not None and positions.ndim == 3:
        grid = math.isqrt(positions.shape[1])  # rounding down sheds the class token
        return likeliest if likeliest and likeliest // patch == grid else grid * patch
    first, last, mask = _swin_window(tensors, 0), _swin_window(tensors, 3), tensors.get("layers.0.blocks.1.attn_mask")
    if first and mask is not None:  # Swin's own code stores one for each window
        return math.isqrt(len(mask)) * first * patch
    # The last stage is usually one window. If its window is the smaller one, it is certainly so.
    return 8 * patch * last if first and last and (last < first or not likeliest) else None


def _swin_window(tensors: Tensors, stage: int) -> int | None:
    table = tensors.get(_SWIN_TABLE.format(stage))
    return None if table is None else (math.isqrt(len(table)) + 1) // 2
