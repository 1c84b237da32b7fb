"""Lets a ViT or a Swin take images that are smaller than those it was built for, with the weights that it has."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from timm.layers import PatchEmbed, resample_abs_pos_embed
from timm.models import SwinTransformer, SwinTransformerV2, VisionTransformer
from torch import Tensor, nn

from pretrain.settings.data import Sides

_USUAL_STRIDE = 32
Attributes = list[tuple[nn.Module, str, Any]]


def stride_of(network: Any) -> Sides:
    """The pixels that one token of the last block stands for. Each side of an image must be a multiple of it."""
    if not isinstance(embedding := getattr(network, "patch_embed", None), PatchEmbed):
        return _USUAL_STRIDE, _USUAL_STRIDE
    merged = 2 ** (len(network.layers) - 1) if isinstance(network, SwinTransformer | SwinTransformerV2) else 1
    return embedding.patch_size[0] * merged, embedding.patch_size[1] * merged


def position_resampling(vit: Any, grid: Sides) -> Tensor:
    """The matrix that takes its positions to that grid.

    timm would interpolate them at each call, and on a GPU that has no deterministic gradient. A matrix has.
    """
    rows, columns = vit.patch_embed.grid_size
    return resample_abs_pos_embed(torch.eye(rows * columns)[None], list(grid), [rows, columns], num_prefix_tokens=0)


def take_any_size(network: Any) -> None:
    """Other networks stay as they are: a convolutional one takes any size by itself."""
    is_plain_vit = getattr(type(network), "_pos_embed", None) is VisionTransformer._pos_embed
    if is_plain_vit or isinstance(network, SwinTransformer | SwinTransformerV2):
        network.patch_embed.img_size = None  # or it insists on that size
        network.patch_embed.register_forward_pre_hook(_FollowsImages(network))


class _FollowsImages:
    """Adapts the network to each batch, so that validation and callbacks need not know the size in training."""

    def __init__(self, network: Any) -> None:
        self.network, self.grid = network, tuple(network.patch_embed.grid_size)
        self.windows = {block: block.window_size for layer in getattr(network, "layers", ()) for block in layer.blocks}
        self.known: dict[tuple[Sides, torch.device], Attributes] = {}

    @torch.compiler.disable
    def __call__(self, embedding: PatchEmbed, arguments: tuple[Tensor]) -> None:
        device, grid = arguments[0].device, embedding.dynamic_feat_size(arguments[0].shape[2:])
        if grid == self.grid:
            return
        if (grid, device) not in self.known:
            with torch.inference_mode(False):
                self.known[grid, device] = (self._of_swin if self.windows else self._of_vit)(grid, device)
        for module, name, value in self.known[grid, device]:
            setattr(module, name, value)
        self.grid = grid

    def _of_vit(self, grid: Sides, device: torch.device) -> Attributes:
        vit = self.network
        if grid == tuple(vit.patch_embed.grid_size) or vit.pos_embed is None:
            return [(vit, "_pos_embed", partial(VisionTransformer._pos_embed, vit))]
        return [(vit, "_pos_embed", partial(_with_positions, vit, position_resampling(vit, grid).to(device)))]

    def _of_swin(self, grid: Sides, device: torch.device) -> Attributes:
        """Windows shrink until they tile the image, and use the middle of their table of biases."""
        attributes: Attributes = []
        is_own = grid == tuple(self.network.patch_embed.grid_size)
        for depth, layer in enumerate(self.network.layers):
            sides = [-(-side // 2**depth) for side in grid]
            for block in layer.blocks:
                own = self.windows[block]
                attributes += _with_window(block, sides, own, own if is_own else map(_window_along, sides, own), device)
        return attributes


def _with_window(block: Any, sides: list[int], own: Sides, window: Iterable[int], device: torch.device) -> Attributes:
    block.window_size = rows, columns = tuple(window)
    block.window_area = rows * columns
    fits = zip(sides, block.window_size, block.target_shift_size, strict=True)
    block.shift_size = tuple(
        part // 2 if shift and (side > part or block.always_partition) else 0 for side, part, shift in fits
    )
    mask = block.get_attn_mask(torch.empty(1, -(-sides[0] // rows) * rows, -(-sides[1] // columns) * columns, 1))
    return [
        *((each, "window_size", (rows, columns)) for each in (block, block.attn)),
        *((each, "window_area", rows * columns) for each in (block, block.attn)),
        (block, "shift_size", block.shift_size),
        (block, "attn_mask", None if mask is None else mask.to(device)),
        (block.attn, "relative_position_index", _bias_index(own, rows, columns).to(device)),
    ]


def _with_positions(vit: Any, resampling: Tensor, patches: Tensor) -> Tensor:
    first = 0 if vit.no_embed_class else vit.num_prefix_tokens
    with torch.autocast(patches.device.type, enabled=False):
        tokens = patches.flatten(1, -2) + resampling @ vit.pos_embed[:, first:]
    if own := [each for each in (vit.cls_token, vit.reg_token) if each is not None]:
        prefix = torch.cat(own, 1) + (vit.pos_embed[:, :first] if first else 0)
        tokens = torch.cat([prefix.expand(len(tokens), -1, -1), tokens], 1)
    return vit.pos_drop(tokens)


def _window_along(side: int, own: int) -> int:
    """Padding is better than a window of less than half the side."""
    return next((window for window in range(own, own // 2, -1) if side % window == 0), min(own, side))


def _bias_index(own: Sides, rows: int, columns: int) -> Tensor:
    """For each pair of tokens in the smaller window, the row of its offset in the table of the own window."""
    width = 2 * own[1] - 1
    places = (torch.arange(rows)[:, None] * width + torch.arange(columns)).flatten()
    return places[:, None] - places + (own[0] - 1) * width + own[1] - 1
