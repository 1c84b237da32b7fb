"""Callbacks that make a real `pretrain fit` a rival in a race."""

import lightning.pytorch as pl

from benchmarks import step_clock
from pretrain.tuning.stopwatch import SteeredLoader


class Clock(pl.Callback):
    def on_train_start(self, *_: object) -> None:
        step_clock.start()


class Synthetic(pl.Callback):
    """Trains on one finished batch that stays on the device."""

    def setup(self, trainer: pl.Trainer, *_: object, **__: object) -> None:
        data = trainer.datamodule
        data.training = SteeredLoader(data.training)
        data.training.repeats = True
        transfer, finished = data.transfer_batch_to_device, []

        def transfer_once(batch: object, device: object, dataloader_idx: int) -> object:
            if not finished:
                finished.append(transfer(batch, device, dataloader_idx))
            return finished[0]

        data.transfer_batch_to_device = transfer_once
