"""A micro-batch on the device, as objectives and callbacks get it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor


@dataclass
class Batch:
    """Every tensor has one row for each image."""

    images: Tensor
    """Normalised: (images, channels, height, width)."""
    labels: Tensor
    """Each image's class. With several labels an image, a row of 0 and 1 with a column for each class."""
    targets: Tensor
    """In a classifier's training, the class probabilities after mixing. Otherwise the labels."""
    views: dict[str, Tensor] = field(default_factory=dict)
    """The other views, by name."""
    loss_weight: float = 1.0
    """Makes summed losses the mean over the global batch. 0 if the batch is only there so that every rank has one."""
    samples: np.ndarray | None = None
    """In training: for each image, its index in the source and that of its mix partner."""
    unreadable: int = 0
    """In validation: how many images are left out."""
    places: np.ndarray | None = None
    """In validation: each image's index in the source."""

    def __getitem__(self, index: int) -> Any:
        """It is also the tuple that release 0.1.0 gave: of two in validation, and of four in training."""
        return (self.images, self.targets, *(() if self.samples is None else (self.loss_weight, self.samples)))[index]

    def _replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def rows(self, rows: slice) -> Self:
        samples = None if self.samples is None else self.samples[rows]
        return replace(self._with_each(lambda tensor: tensor[rows]), samples=samples)

    def to(self, device: torch.device) -> Self:
        return self._with_each(lambda tensor: tensor.to(device))

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in (self.images, self.targets, *self.views.values()))

    def _with_each(self, change: Callable[[Tensor], Tensor]) -> Self:
        images, labels, targets = map(change, (self.images, self.labels, self.targets))
        views = {name: change(view) for name, view in self.views.items()}
        return replace(self, images=images, labels=labels, targets=targets, views=views)
