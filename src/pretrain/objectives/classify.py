"""Supervised classification."""

import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import Metric

from pretrain.data.batch import Batch
from pretrain.metrics.accuracy import TopK
from pretrain.objectives.objective import Loss, Objective


class Classify(Objective):
    classifies = True

    def forward(self, network: nn.Module, batch: Batch) -> Loss:
        logits = network(batch.images).float()
        terms = {"class_loss": self.summed_loss(logits, batch.targets)}
        if weight := self.settings.model.z_loss:
            terms["z_loss"] = weight * logits.logsumexp(-1).square().sum()
        return terms

    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The targets are class probabilities, mixed but not yet smoothed."""
        smoothing, classes = self.settings.model.label_smoothing, logits.shape[-1]
        if self.settings.model.loss == "bce":
            smoothed = targets * (1 - smoothing) + smoothing / classes
            return F.binary_cross_entropy_with_logits(logits, smoothed, reduction="sum") / classes
        return F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="sum")

    def evaluate(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Loss]:
        logits = network(batch.images).float()
        return logits, F.cross_entropy(logits, batch.labels, reduction="none")

    def metrics(self) -> dict[str, Metric]:
        return {"top1": TopK(1), "top5": TopK(5)}
