"""Callbacks and modules that use Lightning's hooks as its manual describes them."""

import json
import signal

import lightning.pytorch as pl
import torch

from pretrain.training.modules import Pretraining

HOOKS = (
    "on_train_start",
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_before_optimizer_step",
    "on_train_batch_end",
    "on_validation_epoch_start",
    "on_validation_end",
    "on_train_epoch_end",
    "on_train_end",
)


class Witness(pl.Callback):
    """Appends each hook to a file, with the epoch, the step and the batch's number."""

    def __init__(self, path: str):
        for hook in HOOKS:
            setattr(self, hook, lambda trainer, _, *rest, hook=hook: self._note(path, hook, trainer, rest))

    def _note(self, path, hook, trainer, rest):
        with open(path, "a") as file:
            place = [rest[-1], trainer.is_last_batch] if "batch" in hook else []
            print(json.dumps([hook, trainer.current_epoch, trainer.global_step, *place]), file=file)


class RightAnswers(pl.Callback):
    def on_validation_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        is_right = outputs["outputs"].argmax(1) == outputs["labels"]
        pl_module.log("right", 100 * is_right.float().mean())


class Logging(Pretraining):
    def training_step(self, batch, batch_idx):
        self.log("at", float(self.global_step + 1))
        self.log("mean_at", float(self.global_step + 1), on_step=False, on_epoch=True)
        return super().training_step(batch, batch_idx)


class Noisy(Logging):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch._replace(images=batch.images + torch.randn_like(batch.images)) if self.training else batch

    def configure_callbacks(self):
        return [*super().configure_callbacks(), pl.callbacks.EarlyStopping("mean_at", mode="max")]


class StopInValidation(pl.Callback):
    def on_validation_start(self, trainer, pl_module):
        if trainer.global_step == 8:
            signal.raise_signal(signal.SIGTERM)


class LateHead(Pretraining):
    """Whatever the image, its logits favour class 0 by the number of steps that the run has."""

    def configure_model(self):
        self.favour = torch.eye(self.head_size)[0]

    def forward(self, images):
        return 0 * self.network(images) + self.favour * self.trainer.max_steps


class Plain(pl.LightningModule):
    """For stock Lightning."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch):
        return self.weight * batch

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
