"""Subclasses with a configure_optimizers of their own, as a researcher would write them."""

import torch
from torch.optim import lr_scheduler

from pretrain.training.modules import Pretraining


class Alone(Pretraining):
    def configure_optimizers(self):
        return torch.optim.SGD(self.network.blocks.parameters(), lr=0.5, momentum=0.5)


class Scheduled(Pretraining):
    def __init__(self, settings, classes, learning_rate=None, interval: str = "step", frequency: int = 1):
        super().__init__(settings, classes, learning_rate)
        self.how = {"interval": interval, "frequency": frequency}

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=10 * self.settings.model.lr, momentum=0.5)
        return [optimizer], [{"scheduler": lr_scheduler.StepLR(optimizer, 2, 0.5), **self.how}]


class OneCycle(Pretraining):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Plateau(Pretraining):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return {
            "optimizer": optimizer,
            "lr_scheduler": lr_scheduler.ReduceLROnPlateau(optimizer),
            "monitor": "val_loss",
        }


class Two(Pretraining):
    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters()) for part in (self.network.blocks, self.network.head)]


class Manual(Pretraining):
    automatic_optimization = False


class Closure(Pretraining):
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.parameters())


class Nothing(Pretraining):
    def configure_optimizers(self):
        return None


class Late(Pretraining):
    def configure_optimizers(self):
        assert self.trainer.datamodule
        return super().configure_optimizers()


class Projected(Pretraining):
    def __init__(self, settings, classes, learning_rate=None):
        super().__init__(settings, classes, learning_rate)
        self.projection = torch.nn.Linear(classes, classes)

    def summed_loss(self, logits, targets):
        return super().summed_loss(self.projection(logits), targets)


class AddsItsGroup(Projected):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        optimizer.add_param_group({"params": list(self.projection.parameters())})
        return optimizer
