"""Top-1, top-5 and loss, summed so that each image counts once on any number of ranks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pretrain.data.batches import NO_LABEL, UNREADABLE
from pretrain.errors import InputError
from pretrain.training.peers import summed


class Tally:
    def __init__(self, device: torch.device) -> None:
        self._sums = torch.zeros(5, dtype=torch.float64, device=device)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        logits = logits.float()
        hits = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
        hits &= ~logits.isnan().any(1, keepdim=True)
        losses = F.cross_entropy(logits, labels.clamp(min=NO_LABEL), ignore_index=NO_LABEL, reduction="none")
        parts = (labels >= 0, hits[:, 0], hits, losses, labels == UNREADABLE)
        self._sums = self._sums + torch.stack([part.sum(dtype=torch.float64) for part in parts])

    def scores(self, prefix: str = "") -> dict[str, float]:
        """Call it on all ranks. Accuracies are in percent."""
        samples, top1, top5, loss, unreadable = summed(self._sums.clone()).tolist()
        if not samples:
            raise InputError("none of the images to score can be read. `pretrain data check` names them.")
        return {
            f"{prefix}top1": 100 * top1 / samples,
            f"{prefix}top5": 100 * top5 / samples,
            f"{prefix}val_loss": loss / samples,
            "val_samples": int(samples),
            **({"val_unreadable": int(unreadable)} if unreadable else {}),
        }


def describe_scores(scores: dict[str, float]) -> str:
    text = f"top-1 {scores['top1']:.2f}%  top-5 {scores['top5']:.2f}%  loss {scores['val_loss']:.4f}"
    if "ema_top1" in scores:
        text += f"  EMA top-1 {scores['ema_top1']:.2f}%"
    lacking = f", without {scores['val_unreadable']:,} unreadable" if "val_unreadable" in scores else ""
    return f"{text}  on {scores['val_samples']:,} images{lacking}"
