"""DINO (Caron et al., 2021): from any crop, a student predicts what its own moving average makes of the large ones."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pretrain.augment.multicrop import MultiCrop
from pretrain.data.batch import Batch
from pretrain.errors import InputError, gist_of
from pretrain.models.cost import evaluating
from pretrain.models.network import feature_count, features
from pretrain.models.tokens import VITS, AtAnotherSize, is_vit, patch_size
from pretrain.objectives.objective import Objective, Progress, Tallied, require
from pretrain.optim.ema import Average
from pretrain.optim.statistics import has_statistics
from pretrain.settings.data import in_pixels, sides_of
from pretrain.settings.model import choice_name
from pretrain.settings.schema import Settings

_LOCAL_SHARE = 96 / 224
_LEAST_INFORMATION = 0.05
"""In nats, about which image the teacher saw. Small healthy runs dipped to 0.14, and an unsharpened one had 0.04."""
_SMOOTHING = 0.9


class Dino(Objective):
    backbone = "teacher"
    centre: Tensor
    vitals: Tensor
    """Moving averages of the teacher's entropy for an image, and of how far that of the batch's mean lies above it."""

    def __init__(
        self,
        network: nn.Module,
        settings: Settings,
        local_views: int = 8,
        local_size: int | tuple[int, int] | None = None,
        local_area: tuple[float, float] = (0.05, 0.4),
        prototypes: int = 65536,
        head_width: int = 2048,
        bottleneck: int = 256,
        student_temperature: float = 0.1,
        teacher_temperature: float = 0.04,
        teacher_momentum: float = 0.996,
        centre_momentum: float = 0.9,
        frozen_prototype_epochs: float = 1.0,
    ) -> None:
        """`local_size` is by default 96 px for 224, and in proportion for other sizes."""
        super().__init__(network, settings)
        patch = patch_size(network) if is_vit(network) else 1
        if local_size is None:
            height, width = (patch * max(1, round(side * _LOCAL_SHARE / patch)) for side in settings.data.sides)
            local_size = height if height == width else (height, width)
        require(local_views >= 0, "local_views", "0 or more")
        require(
            all(side > 0 and side % patch == 0 for side in sides_of(local_size)), "local_size", f"a multiple of {patch}"
        )
        require(0 < local_area[0] <= local_area[1] <= 1, "local_area", "[low, high], as shares of the image")
        require(min(prototypes, head_width, bottleneck) > 1, "prototypes, head_width and bottleneck", "2 or more")
        require(student_temperature > 0, "student_temperature", "above 0")
        require(teacher_temperature > 0, "teacher_temperature", "above 0")
        require(0 <= teacher_momentum <= 1, "teacher_momentum", "0 to 1")
        require(0 <= centre_momentum <= 1, "centre_momentum", "0 to 1")
        self.views = partial(MultiCrop, local_views=local_views, local_size=local_size, local_area=local_area)
        self.local_views, self.local_size, self.frozen_epochs = local_views, local_size, frozen_prototype_epochs
        self.student_temperature, self.teacher_temperature = student_temperature, teacher_temperature
        self.teacher_momentum, self.centre_momentum = teacher_momentum, centre_momentum
        self.chance_loss = math.log(prototypes)
        self.head = Head(feature_count(network, settings), head_width, bottleneck, prototypes)
        self.teacher = copy.deepcopy(network).requires_grad_(False)
        self.teacher_head = copy.deepcopy(self.head).requires_grad_(False)
        self.smaller = AtAnotherSize(network, local_size) if is_vit(network) else None
        self.register_buffer("centre", torch.zeros(prototypes))
        self.register_buffer("vitals", torch.ones(2))
        self._require_local_size(network)
        self.train()

    def forward(self, network: nn.Module, batch: Batch) -> Tallied:
        count, large = len(batch.images), torch.cat([batch.images, batch.views["second"]])
        with torch.no_grad():
            logits = self.teacher_head(features(self.teacher, large)).float().unflatten(0, (2, count))
            targets = ((logits - self.centre) / self.teacher_temperature).softmax(-1)
        seen = [features(network, large)]
        if small := [view for name, view in batch.views.items() if name.startswith("local")]:
            seen.append(self._local_features(network, torch.cat(small)))
        student = self.head(torch.cat(seen)).float().unflatten(0, (-1, count))
        log_p = (student / self.student_temperature).log_softmax(-1)
        of_other_views = (log_p.sum(0) - log_p[:2]) / (len(log_p) - 1)
        sums = {"logits": logits.sum(1), "targets": targets.sum(1), "entropy": _entropy(targets).sum(1)}
        return Tallied(-(targets * of_other_views).sum(-1).mean(0), {name: each.mean(0) for name, each in sums.items()})

    def before_step(self, progress: Progress) -> None:
        if progress.step < self.frozen_epochs * progress.steps_per_epoch:
            self.head.prototypes.grad = None

    def moving_averages(self, network: nn.Module, progress: Progress, means: dict[str, Tensor]) -> Iterator[Average]:
        momentum = 1 - (1 - self.teacher_momentum) * (1 + math.cos(math.pi * progress.step / progress.total_steps)) / 2
        teacher: list[Tensor] = [*self.teacher.parameters(), *self.teacher_head.parameters()]
        yield Average(teacher, [*network.parameters(), *self.head.parameters()], momentum)
        self.train()  # on which some of timm's layers forget the attention biases that they keep for evaluation
        yield Average([self.centre], [means["logits"]], self.centre_momentum)
        vitals = torch.stack([means["entropy"], _entropy(means["targets"]) - means["entropy"]])
        yield Average([self.vitals], [vitals], _SMOOTHING)

    def after_loading(self, network: nn.Module) -> None:
        self.teacher.load_state_dict(network.state_dict())

    def train(self, mode: bool = True) -> Self:
        """The teacher has no drop path. Its BatchNorm follows the batch, since running statistics differ by rank."""
        super().train(mode)
        for layer in self.teacher.modules():
            layer.training = mode and has_statistics(layer)
        return self

    def collapse(self) -> str | None:
        (entropy, information), most = self.vitals.tolist(), math.log(len(self.centre))
        if information >= _LEAST_INFORMATION:
            return None
        if entropy > most / 2:
            return (
                f"the teacher gives every image the same flat output, so the loss stays at {most:.2f} or more. "
                "Lower objective.init_args.teacher_temperature or model.lr"
            )
        return (
            "the teacher gives every image the same prototype. "
            "Raise objective.init_args.teacher_temperature, or lower objective.init_args.centre_momentum"
        )

    def describe(self) -> str:
        local = f" and {self.local_views} of {in_pixels(self.local_size)}" * bool(self.local_views)
        return f"2 large views{local}, {len(self.centre):,} prototypes; the teacher is what you get"

    def _local_features(self, network: nn.Module, images: Tensor) -> Tensor:
        return self.smaller.features(network, images) if self.smaller else features(network, images)

    def _require_local_size(self, network: Any) -> None:
        if not self.local_views:
            return
        small = torch.zeros(1, self.settings.data.channels, *sides_of(self.local_size))
        try:
            with torch.no_grad(), evaluating(network):
                self._local_features(network, small)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{choice_name(self.settings.model.arch)} cannot take dino's local views of "
                f"{in_pixels(self.local_size)} ({gist_of(error)}). Convolutional networks can, and so can {VITS}, "
                "and a Swin with model.arch_kwargs.strict_img_size false. Other transformers may with "
                "dynamic_img_size true. Or set objective.init_args.local_views to 0."
            ) from None


class Head(nn.Module):
    """Gives the cosines between an image and the prototypes."""

    def __init__(self, inputs: int, width: int, bottleneck: int, prototypes: int) -> None:
        super().__init__()
        layers = nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, bottleneck)
        for layer in layers:
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.mlp = nn.Sequential(layers[0], nn.GELU(), layers[1], nn.GELU(), layers[2])
        self.prototypes = nn.Linear(bottleneck, prototypes).weight

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(self.mlp(features).float(), dim=-1), F.normalize(self.prototypes, dim=-1))


def _entropy(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).sum(-1)
