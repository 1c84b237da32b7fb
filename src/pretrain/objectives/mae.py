"""Masked autoencoding (He et al., 2022): a ViT sees a few patches, and a decoder predicts the pixels of the others."""

import math
from functools import partial
from typing import Any

import torch
from timm.layers import build_sincos2d_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from pretrain.augment.masks import MASK, Masking
from pretrain.data.batch import Batch
from pretrain.errors import InputError
from pretrain.models.tokens import VITS, embedded, encoded, is_vit, patch_size, with_positions
from pretrain.objectives.objective import Loss, Objective, require
from pretrain.objectives.patches import as_images, as_patches
from pretrain.settings.model import choice_name
from pretrain.settings.schema import Settings


class Mae(Objective):
    masking: Masking

    def __init__(
        self,
        network: nn.Module,
        settings: Settings,
        mask_ratio: float = 0.75,
        decoder_width: int = 512,
        decoder_depth: int = 8,
        decoder_heads: int = 16,
        normalise_patches: bool = True,
    ) -> None:
        super().__init__(network, settings)
        vit: Any = network
        if not is_vit(vit) or vit.embed_dim % 4:
            raise InputError(
                f"mae cannot take {choice_name(settings.model.arch)}. It takes {VITS}. "
                "For a Swin set objective.name to simmim; distill and dino take any model."
            )
        self.patch, self.normalises = patch_size(vit), normalise_patches
        self.grid = vit.patch_embed.grid_size
        patches = vit.patch_embed.num_patches
        self.seen = int(patches * (1 - mask_ratio)) if 0 < mask_ratio < 1 else 0
        require(self.seen, "mask_ratio", f"a share that hides some of the {patches} patches, and leaves some")
        require(decoder_depth > 0, "decoder_depth", "1 or more")
        require(decoder_width > 0 and decoder_width % 4 == 0, "decoder_width", "a multiple of 4")
        require(decoder_heads > 0 and decoder_width % decoder_heads == 0, "decoder_heads", "a divisor of decoder_width")
        self.masking = Masking(self.grid, patches - self.seen)
        pixels = self.patch**2 * settings.data.channels
        self.decoder = Decoder(vit, decoder_width, decoder_depth, decoder_heads, pixels)
        vit.pos_embed.requires_grad_(False).copy_(_fixed_positions(self.grid, vit.embed_dim, vit.pos_embed.shape[1]))
        if vit.cls_token is not None:
            nn.init.normal_(vit.cls_token, std=0.02)
        for layer in (*vit.modules(), *self.decoder.modules()):
            if isinstance(layer, nn.Linear) or layer is vit.patch_embed.proj:
                nn.init.xavier_uniform_(layer.weight.flatten(1))
            if isinstance(layer, nn.Linear) and layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, network: nn.Module, batch: Batch) -> Loss:
        predicted, hidden = self._predicted(network, batch)
        wanted = _taken(as_patches(batch.images, self.patch).flatten(1, 2), hidden)
        mean, spread = self._statistics(wanted)
        return (predicted - (wanted - mean) / spread).square().mean((1, 2))

    def reconstructions(self, network: nn.Module, batch: Batch) -> Tensor:
        """Each patch gets its true mean and contrast, which the model does not predict."""
        predicted, hidden = self._predicted(network, batch)
        patches = as_patches(batch.images, self.patch).flatten(1, 2)
        mean, spread = self._statistics(_taken(patches, hidden))
        filled = patches.scatter(1, hidden[..., None].expand_as(predicted), predicted * spread + mean)
        return as_images(filled.unflatten(1, self.grid), self.patch)

    def describe(self) -> str:
        return f"hides {self.masking.hidden} of {self.masking.squares} patches"

    def _predicted(self, vit: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        """The pixels of the hidden patches, and their places."""
        prefix = vit.num_prefix_tokens
        order = batch.views[MASK].flatten(1).to(torch.uint8).argsort(dim=1, stable=True)  # those seen come first
        tokens = with_positions(vit, embedded(vit, batch.images))
        seen = torch.cat([tokens[:, :prefix], _taken(tokens[:, prefix:], order[:, : self.seen])], 1)
        return self.decoder(vit.fc_norm(encoded(vit, seen)), order).float(), order[:, self.seen :]

    def _statistics(self, patches: Tensor) -> tuple[Tensor | float, Tensor | float]:
        if not self.normalises:
            return 0.0, 1.0
        return patches.mean(-1, keepdim=True), (patches.var(-1, keepdim=True) + 1e-6).sqrt()


class Decoder(nn.Module):
    positions: Tensor

    def __init__(self, vit: Any, width: int, depth: int, heads: int, pixels: int) -> None:
        super().__init__()
        grid, norm = vit.patch_embed.grid_size, partial(nn.LayerNorm, eps=1e-6)
        self.prefix = vit.num_prefix_tokens
        self.embed = nn.Linear(vit.embed_dim, width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.register_buffer("positions", _fixed_positions(grid, width, math.prod(grid))[0], persistent=False)
        self.blocks = nn.Sequential(*(Block(width, heads, qkv_bias=True, norm_layer=norm) for _ in range(depth)))
        self.norm = norm(width)
        self.predict = nn.Linear(width, pixels)

    def forward(self, seen: Tensor, order: Tensor) -> Tensor:
        """Attention does not mind the order of tokens, so the positions are shuffled and the tokens stay."""
        hidden = self.prefix + order.shape[1] - seen.shape[1]
        tokens = torch.cat([self.embed(seen), self.mask_token.expand(len(seen), hidden, -1)], 1)
        tokens = tokens + nn.functional.pad(self.positions[order], (0, 0, self.prefix, 0))
        return self.predict(self.norm(self.blocks(tokens)[:, -hidden:]))


def _fixed_positions(grid: tuple[int, int], width: int, tokens: int) -> Tensor:
    """Sines and cosines of the column, then of the row. Tokens in front of the patches get zeros."""
    table = build_sincos2d_pos_embed(list(grid), width, interleave_sin_cos=True).roll(width // 2, 1)
    return nn.functional.pad(table, (0, 0, tokens - len(table), 0))[None]


def _taken(rows: Tensor, places: Tensor) -> Tensor:
    return rows.gather(1, places[..., None].expand(-1, -1, rows.shape[-1]))
