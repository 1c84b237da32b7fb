"""Hands Lightning the loaders, and finishes each batch on the device."""

from typing import Any

import lightning.pytorch as pl
import numpy as np
import torch

from pretrain.augment.device import DeviceAugment
from pretrain.data.batch import Batch
from pretrain.data.batches import EvaluationImages, Images, TrainingImages
from pretrain.data.loader import Loader
from pretrain.host.accelerator import send
from pretrain.settings.data import DataSettings


class ImageData(pl.LightningDataModule):
    def __init__(
        self,
        settings: DataSettings,
        classes: int,
        training: Loader | None,
        evaluation: Loader | None,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        self.settings, self.classes, self.channels_last = settings, classes, channels_last
        self.training, self.evaluation = training, evaluation
        self.unreadable: dict[str, dict[int, str]] = {"train": {}, "val": {}}
        """What this rank has met, and nobody has reported yet."""
        self._augment: DeviceAugment | None = None

    def train_dataloader(self) -> Any:
        return self.training

    def val_dataloader(self) -> Loader | list:
        return self.evaluation or []

    def test_dataloader(self) -> Loader | list:
        return self.val_dataloader()

    def augment_on(self, device: torch.device) -> DeviceAugment:
        self._augment = self._augment or DeviceAugment(self.settings, device, self.channels_last)
        return self._augment

    def transfer_batch_to_device(self, batch: Images, device: torch.device, dataloader_idx: int) -> Batch:
        augment = self.augment_on(device)
        if batch.unreadable:
            self.unreadable["train" if isinstance(batch, TrainingImages) else "val"] |= batch.unreadable
        views = {name: augment.view(view) for name, view in batch.views.items()}
        if isinstance(batch, EvaluationImages):
            images, labels = augment.normalise(batch.pixels), send(batch.labels, torch.int64, device)
            weight, unreadable = float(len(batch.places) > 0), len(batch.unreadable)
            return Batch(images, labels, labels, views, weight, unreadable=unreadable, places=batch.places)
        assert isinstance(batch, TrainingImages)
        count = len(batch.partners)
        pairs = send(np.stack([batch.labels[:count], batch.labels[batch.partners]], axis=1), torch.int64, device)
        return Batch(
            augment.finish(batch.pixels, batch.erasures, batch.partners, batch.mixes),
            pairs[:, 0],
            augment.targets(pairs, batch.mixes, self.classes) if self.classes else pairs[:, 0],
            views,
            batch.loss_weight,
            np.stack([batch.indices[:count], batch.indices[batch.partners]], axis=1),
        )
