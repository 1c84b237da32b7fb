"""SimMIM (Xie et al., 2022): a token replaces some squares of the image, and one layer predicts their pixels."""

from math import ceil, gcd
from typing import Any

import torch
from torch import Tensor, nn

from pretrain.augment.masks import MASK, Masking
from pretrain.data.batch import Batch
from pretrain.errors import InputError
from pretrain.models.sizes import stride_of
from pretrain.models.tokens import SWINS, VITS, enlarged, is_swin, is_vit, masked_map, patch_size
from pretrain.objectives.objective import Loss, Objective, require
from pretrain.objectives.patches import as_images
from pretrain.settings.model import choice_name
from pretrain.settings.schema import Settings

_SQUARE, _LEAST_SIDE = 32, 6


class SimMim(Objective):
    masking: Masking

    def __init__(
        self, network: nn.Module, settings: Settings, mask_ratio: float = 0.6, square: int | None = None
    ) -> None:
        """`square` is in pixels. By default it is the size that fits and is nearest to 32, or less in a small image."""
        super().__init__(network, settings)
        model: Any = network
        if not (is_vit(model) or is_swin(model)):
            raise InputError(
                f"simmim cannot take {choice_name(settings.model.arch)}. It takes {VITS}, and {SWINS}. "
                "distill and dino take any model."
            )
        (height, width), patch = settings.data.sides, patch_size(model)
        size = gcd(height, width)
        self.stride = stride_of(model)[0]
        if size % self.stride:
            raise InputError(f"simmim predicts squares of {self.stride} px. Set data.image_size to a multiple of that.")
        fitting = [each for each in range(patch, size + 1, patch) if size % each == 0]
        if square is None:
            square = min(fitting, key=lambda each: abs(each - min(_SQUARE, (height * width) ** 0.5 / _LEAST_SIDE)))
        require(square in fitting, "square", f"whole patches that tile the image: one of {fitting}")
        self.square, squares = square, height * width // square**2
        hidden = ceil(squares * mask_ratio) if 0 < mask_ratio < 1 else 0
        require(
            0 < hidden < squares, "mask_ratio", f"a share that hides some of the {squares} squares, and leaves some"
        )
        self.masking = Masking((height // square, width // square), hidden)
        self.mask_token = nn.Parameter(0.02 * torch.randn(model.embed_dim))
        self.predict = nn.Linear(model.num_features, self.stride**2 * settings.data.channels)

    def forward(self, network: nn.Module, batch: Batch) -> Loss:
        hidden = enlarged(batch.views[MASK], batch.images.shape[2])
        errors = (self.reconstructions(network, batch) - batch.images).abs().mean(1)
        return (errors * hidden).sum((1, 2)) / hidden.sum((1, 2))

    def reconstructions(self, network: nn.Module, batch: Batch) -> Tensor:
        seen = masked_map(network, batch.images, batch.views[MASK], self.mask_token)
        return as_images(self.predict(seen).float(), self.stride)

    def describe(self) -> str:
        return f"hides {self.masking.hidden} of {self.masking.squares} squares of {self.square} px"
