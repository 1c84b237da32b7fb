"""Top-k accuracy."""

import torch
from torch import Tensor
from torchmetrics import Metric


class TopK(Metric):
    """In percent. torchmetrics' own takes NaN logits for a prediction, and waits for the device at each batch."""

    higher_is_better = True
    counts: Tensor

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k
        self.add_state("counts", torch.zeros(2, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        hits = (logits.topk(min(self.k, logits.shape[1])).indices == labels[:, None]).any(1) & ~logits.isnan().any(1)
        self.counts = self.counts + torch.stack([hits, torch.ones_like(hits)]).sum(1)

    def compute(self) -> Tensor:
        return 100 * self.counts[0] / self.counts[1]
