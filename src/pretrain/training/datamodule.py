"""Hands Lightning the loaders, and finishes each batch on the device."""

from typing import Any

import lightning.pytorch as pl
import numpy as np
import torch

from pretrain.accelerator import send
from pretrain.augment.device import DeviceAugment
from pretrain.data.batches import Images, TrainingImages
from pretrain.data.loader import Loader
from pretrain.settings.data import DataSettings
from pretrain.training.modules import TrainingBatch
from pretrain.training.starvation import DeviceClock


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
        self.clock: DeviceClock | None = None
        self._augment: DeviceAugment | None = None

    def train_dataloader(self) -> Any:
        return self.clock.timed(self.training) if self.clock else self.training

    def val_dataloader(self) -> Loader | list:
        return self.evaluation or []

    def test_dataloader(self) -> Loader | list:
        return self.val_dataloader()

    def augment_on(self, device: torch.device) -> DeviceAugment:
        self._augment = self._augment or DeviceAugment(self.settings, device, self.channels_last)
        return self._augment

    def transfer_batch_to_device(self, batch: Images, device: torch.device, dataloader_idx: int) -> Any:
        augment = self.augment_on(device)
        if batch.unreadable:
            self.unreadable["train" if isinstance(batch, TrainingImages) else "val"] |= batch.unreadable
        if not isinstance(batch, TrainingImages):
            return augment.normalise(batch.pixels), send(batch.labels, torch.int64, device)
        return TrainingBatch(
            augment.finish(batch.pixels, batch.erasures, batch.partners, batch.mixes),
            augment.targets(batch.labels, batch.partners, batch.mixes, self.classes),
            batch.loss_weight,
            np.stack([batch.indices[: len(batch.partners)], batch.indices[batch.partners]], axis=1),
        )
