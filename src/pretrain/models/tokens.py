"""The inside of timm's models, for objectives that hide patches or compare feature maps."""

from math import isqrt
from typing import Any

import torch
from timm.layers import PatchEmbed
from timm.models import SwinTransformer, SwinTransformerV2, VisionTransformer, checkpoint_seq
from torch import Tensor, nn

from pretrain.models.sizes import position_resampling
from pretrain.settings.data import Size, sides_of

VITS = "timm's plain ViTs, such as vit_base_patch16_224, deit_small_patch16_224 or deit3_base_patch16_224"
SWINS = "its Swins, such as swin_base_patch4_window7_224 or swinv2_tiny_window8_256"


def is_vit(network: Any) -> bool:
    """One that `encoded` computes as the model itself does, and whose every weight then has a use."""
    return (
        getattr(type(network), "forward_features", None) is VisionTransformer.forward_features
        and isinstance(network.patch_embed, PatchEmbed)
        and isinstance(network.patch_drop, nn.Identity)
        and network.pos_embed is not None
        and network.attn_pool is None
    )


def is_swin(network: nn.Module) -> bool:
    return isinstance(network, SwinTransformer | SwinTransformerV2)


def patch_size(network: Any) -> int:
    return network.patch_embed.patch_size[0]


def embedded(network: Any, images: Tensor) -> Tensor:
    """Of a ViT or a Swin: (images, rows, columns, width)."""
    patches = network.patch_embed(images)
    return patches if patches.ndim == 4 else patches.unflatten(1, (images.shape[2] // patch_size(network), -1))


def with_positions(vit: Any, patches: Tensor) -> Tensor:
    """The class and register tokens, then the patches in a row."""
    return vit._pos_embed(patches if vit.dynamic_img_size else patches.flatten(1, 2))


def encoded(vit: Any, tokens: Tensor) -> Tensor:
    """The rest of `forward_features`, on any number of tokens."""
    tokens = vit.norm_pre(tokens)
    return vit.norm(checkpoint_seq(vit.blocks, tokens) if vit.grad_checkpointing else vit.blocks(tokens))


def masked_map(network: Any, images: Tensor, mask: Tensor, token: Tensor) -> Tensor:
    """The feature map of a ViT or a Swin that sees `token` in place of each hidden patch."""
    patches = embedded(network, images)
    patches = torch.where(enlarged(mask, patches.shape[1])[..., None], token.to(patches.dtype), patches)
    if is_swin(network):
        return network.norm(network.layers(patches))
    tokens = network.fc_norm(encoded(network, with_positions(network, patches)))
    return tokens[:, network.num_prefix_tokens :].unflatten(1, patches.shape[1:3])


def enlarged(mask: Tensor, rows: int) -> Tensor:
    times = rows // mask.shape[1]
    return mask.repeat_interleave(times, 1).repeat_interleave(times, 2)


def feature_map(network: Any, output: Any, images: Tensor) -> Tensor | None:
    """What `forward_features` gave, as (images, rows, columns, width), without class and register tokens."""
    if not isinstance(output, Tensor) or output.ndim not in (3, 4):
        return None
    if output.ndim == 4:
        return output if getattr(network, "output_fmt", None) == "NHWC" else output.permute(0, 2, 3, 1)
    tokens, (height, width) = output.shape[1] - getattr(network, "num_prefix_tokens", 0), images.shape[2:]
    rows = columns = isqrt(tokens)
    if height != width:
        strides = range(1, min(height, width) + 1)
        grids = ((height // stride, width // stride) for stride in strides)
        rows, columns = next((grid for grid in grids if grid[0] * grid[1] <= tokens), (0, 0))
        if tokens - rows * columns > 2:  # more than a class and a distillation token that it does not declare
            return None
    return output[:, -rows * columns :].unflatten(1, (rows, columns)) if rows * columns > 1 else None


class AtAnotherSize(nn.Module):
    """A ViT's features of smaller images."""

    resampling: Tensor

    def __init__(self, vit: Any, image_size: Size) -> None:
        super().__init__()
        vit.patch_embed.img_size = None  # or it insists on that size
        rows, columns = (side // patch_size(vit) for side in sides_of(image_size))
        self.register_buffer("resampling", position_resampling(vit, (rows, columns)), persistent=False)

    def features(self, vit: Any, images: Tensor) -> Tensor:
        patches, prefix = embedded(vit, images).flatten(1, 2), vit.num_prefix_tokens
        empty = with_positions(vit, self.resampling.new_zeros(1, *vit.patch_embed.grid_size, patches.shape[-1]))
        parts = [empty[:, :prefix].expand(len(images), -1, -1), patches + self.resampling @ empty[:, prefix:]]
        return vit.forward_head(encoded(vit, torch.cat(parts, 1)), pre_logits=True)
