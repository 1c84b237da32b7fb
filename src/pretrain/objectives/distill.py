"""Feature distillation (Proteus; Zhang et al., 2025): the student predicts a frozen teacher's features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pretrain.augment.masks import MASK, Masking
from pretrain.data.batch import Batch
from pretrain.errors import InputError
from pretrain.models.cost import evaluating
from pretrain.models.tokens import SWINS, VITS, is_swin, is_vit, masked_map
from pretrain.objectives.objective import Loss, Objective, require
from pretrain.objectives.teacher import Features, Teacher
from pretrain.settings.data import in_pixels
from pretrain.settings.model import choice_name
from pretrain.settings.schema import Settings

_MASKED_IMAGES, _FEWEST_HIDDEN, _MOST_HIDDEN = 0.5, 0.1, 0.5


class Distill(Objective):
    def __init__(
        self,
        network: nn.Module,
        settings: Settings,
        teacher: Teacher,
        pooled_weight: float = 1.0,
        tokens_weight: float = 1.0,
        masked_weight: float = 0.0,
    ) -> None:
        """The terms compare the class tokens, all tokens, and the hidden patches of a second, masked pass."""
        super().__init__(network, settings)
        self.teacher, data = teacher, settings.data
        weights = {"pooled": pooled_weight, "tokens": tokens_weight, "masked": masked_weight}
        require(pooled_weight > 0, "pooled_weight", "above 0")
        for name, weight in weights.items():
            require(weight >= 0, f"{name}_weight", "0 or more")
        with torch.no_grad(), evaluating(network):
            blank = torch.zeros(1, data.channels, *data.sides)
            own, theirs = Features.of(network, blank), teacher(blank)
        self.heads = nn.ModuleDict({"pooled": _head(own.pooled, theirs.pooled)})
        if own.map is not None and theirs.map is not None:
            self.heads.update({name: _head(own.map, theirs.map) for name in ("tokens", "masked") if weights[name]})
        self.weights = weights
        if masked_weight:
            self._prepare_masks(network, own.map)

    def forward(self, network: nn.Module, batch: Batch) -> Loss:
        own, theirs = Features.of(network, batch.images), self.teacher(batch.images)
        terms = {"pooled": self._errors("pooled", own.pooled, theirs.pooled)}
        if own.map is not None and len(self.heads) > 1:
            wanted = _resampled(theirs.map, own.map.shape[1:3]).flatten(1, 2)
            if "tokens" in self.heads:
                tokens, targets = own.map.flatten(1, 2), wanted
                if (own.pooled.shape[1], theirs.pooled.shape[1]) == (tokens.shape[2], targets.shape[2]):
                    tokens = torch.cat([own.pooled[:, None], tokens], 1)
                    targets = torch.cat([theirs.pooled[:, None], targets], 1)
                terms["tokens"] = self._errors("tokens", tokens, targets).mean(1)
            if "masked" in self.heads:
                mask = batch.views[MASK]
                masked = masked_map(network, batch.images, mask, self.mask_token).flatten(1, 2)
                # Not by the batch's own count of hidden patches, which would depend on how it is split.
                terms["masked"] = (self._errors("masked", masked, wanted) * mask.flatten(1)).sum(1) / self.mean_hidden
        return {f"{name}_loss": self.weights[name] * term for name, term in terms.items()}

    def describe(self) -> str:
        lacks_map = self.weights["tokens"] and "tokens" not in self.heads
        why = ", since one of the two has no feature map" if lacks_map else ""
        return f"from {self.teacher.origin} at {in_pixels(self.teacher.size)}; terms: {', '.join(self.heads)}{why}"

    def _errors(self, term: str, own: Tensor, theirs: Tensor) -> Tensor:
        """For each token. Not every teacher ends in a norm, and with one the loss has the same scale for all."""
        return (self.heads[term](own).float() - F.layer_norm(theirs.float(), theirs.shape[-1:])).square().mean(-1)

    def _prepare_masks(self, network: Any, own_map: Tensor | None) -> None:
        rows, columns = (0, 0) if own_map is None else own_map.shape[1:3]
        can_hide = (is_vit(network) or is_swin(network)) and rows * columns > 1
        if can_hide:
            times = network.patch_embed.grid_size[0] // rows
            can_hide = tuple(network.patch_embed.grid_size) == (times * rows, times * columns)
        if not (can_hide and "masked" in self.heads):
            raise InputError(
                f"distill cannot hide patches of {choice_name(self.settings.model.arch)}. Set "
                f"objective.init_args.masked_weight to 0. That term takes {VITS}, and {SWINS}, and a teacher with a "
                "feature map."
            )
        fewest, most = (max(1, round(share * rows * columns)) for share in (_FEWEST_HIDDEN, _MOST_HIDDEN))
        self.masking = Masking((rows, columns), most, fewest, _MASKED_IMAGES)
        self.mean_hidden = _MASKED_IMAGES * (fewest + most) / 2
        self.mask_token = nn.Parameter(torch.zeros(network.embed_dim))


def _head(own: Tensor, theirs: Tensor) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(own.shape[-1]), nn.Linear(own.shape[-1], theirs.shape[-1]))


def _resampled(features: Tensor, grid: torch.Size) -> Tensor:
    if features.shape[1:3] == grid:
        return features
    planes, shrinks = features.permute(0, 3, 1, 2).float(), grid[0] < features.shape[1] or grid[1] < features.shape[2]
    return F.interpolate(planes, grid, mode="bilinear", antialias=shrinks).permute(0, 2, 3, 1)
