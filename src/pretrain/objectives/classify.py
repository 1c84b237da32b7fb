"""Supervised classification."""

import math

import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import Metric

from pretrain.data.batch import Batch
from pretrain.metrics.accuracy import TopK
from pretrain.objectives.objective import Loss, Objective
from pretrain.settings.schema import Settings

_HEAVY_BATCH = 3
"""Times the mean weight. At most a third of all batches can be heavier."""


class Classify(Objective):
    classifies = True
    class_weights: Tensor | None

    def __init__(self, network: nn.Module, settings: Settings) -> None:
        super().__init__(network, settings)
        self.register_buffer("class_weights", None, persistent=False)

    def weigh_classes(self, weights: Tensor) -> None:
        """A batch's loss then swings with the rare classes in it, which the guard must not take for a divergence."""
        self.class_weights, is_binary = weights, self.is_multi_label or self.settings.model.loss == "bce"
        self.chance_loss = _HEAVY_BATCH * math.log(2 if is_binary else weights.shape[-1])

    def forward(self, network: nn.Module, batch: Batch) -> Loss:
        logits = network(batch.images).float()
        terms = {"class_loss": self.summed_loss(logits, batch.targets)}
        if weight := self.settings.model.z_loss:
            terms["z_loss"] = weight * logits.logsumexp(-1).square().sum()
        return terms

    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The targets are class probabilities, mixed but not yet smoothed."""
        smoothing, classes = self.settings.model.label_smoothing, logits.shape[-1]
        targets, weights = self._weighted(targets)
        if self.is_multi_label or self.settings.model.loss == "bce":
            smoothed = targets * (1 - smoothing) + smoothing / classes
            return F.binary_cross_entropy_with_logits(logits, smoothed, weights, reduction="sum") / classes
        if weights is None:
            return F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="sum")
        return (weights[:, 0] * F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none")).sum()

    def _weighted(self, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        """Before smoothing. torch's `weight` comes after it, and so pulls every image towards the rare classes."""
        if self.class_weights is None:
            return targets, None
        if self.is_multi_label:
            absent, present = self.class_weights[0] * (1 - targets), self.class_weights[1] * targets
            weights = absent + present
        else:
            present = self.class_weights * targets
            weights = present.sum(1, keepdim=True)
        return present / weights.clamp(min=1e-12), weights

    def evaluate(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Loss]:
        logits = network(batch.images).float()
        if self.is_multi_label:
            return logits, F.binary_cross_entropy_with_logits(logits, batch.labels.float(), reduction="none").mean(1)
        return logits, F.cross_entropy(logits, batch.labels, reduction="none")

    def metrics(self) -> dict[str, Metric]:
        return {} if self.is_multi_label else {"top1": TopK(1), "top5": TopK(5)}
