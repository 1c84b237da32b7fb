"""Objectives, views and modules as users write them, rightly and wrongly."""

import copy
import json
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from pretrain.augment.views import Views
from pretrain.objectives import Classify, Objective, feature_count, features
from pretrain.training.modules import Pretraining
from tests.faults import AtStep


class Masked(Views):
    def random(self, picture, draws):
        image = super().random(picture, draws)
        return {"images": image, "small": image[::2, ::2].copy(), "mask": np.array([draws.random() < 0.7] * 32)}


class Taught(Objective):
    views = Masked

    def __init__(self, network, settings):
        super().__init__(network, settings)
        self.head = nn.Linear(feature_count(network, settings), 32)
        self.teacher = copy.deepcopy(network).requires_grad_(False).eval()
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, network, batch):
        guess = self.head(features(network, batch.images))
        gap = (guess - features(self.teacher, batch.images)).square() * batch.views["mask"]
        return {"gap": gap.mean(1), "grey": (guess[:, 0] - batch.views["small"].mean((1, 2, 3))).square()}

    def after_loading(self, network):
        self.teacher.load_state_dict(network.state_dict())

    def after_step(self, network, step):
        self.updates += 1
        for old, new in zip(self.teacher.parameters(), network.parameters(), strict=True):
            old.lerp_(new, 0.1)


class Mean(Objective):
    def forward(self, network, batch):
        return features(network, batch.images).square().mean()


class Noisy(Objective):
    def forward(self, network, batch):
        return features(network, batch.images + torch.randn_like(batch.images))[:, 0].square()


class Broken(Objective):
    def forward(self, network, batch):
        return batch.views["absent"]


class WithoutLoss(Mean):
    def evaluate(self, network, batch):
        return features(network, batch.images)


class WithoutArguments(Mean):
    def __init__(self): ...


class WithoutSuper(Mean):
    def __init__(self, network, settings): ...


class WithFunction(Mean):
    def metrics(self):
        return {"size": len}


class Failing(Views):
    def random(self, picture, draws):
        return picture.pixels


class Counting(Objective):
    def __init__(self, network, settings):
        super().__init__(network, settings)
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, network, batch):
        self.seen += 1
        return network(batch.images).sum()


class Keeping(Mean):
    def __init__(self, network, settings):
        super().__init__(network, settings)
        self.backbone = network


class Inverted(Views):
    def central(self, picture):
        return 255 - super().central(picture)


class Tempered(Classify):
    views = Inverted

    def __init__(self, network, settings):
        super().__init__(network, settings)
        self.scale = nn.Parameter(torch.tensor(20.0))

    def forward(self, network, batch):
        return self.summed_loss(self.scale * network(batch.images), batch.targets)

    def evaluate(self, network, batch):
        logits = self.scale * network(batch.images)
        return logits, F.cross_entropy(logits, batch.labels, reduction="none")


class Unscorable(Objective):
    classifies, views = True, Masked

    def forward(self, network, batch):
        return (network(batch.images) * batch.views["mask"][:, :6]).sum()


class Floats(Views):
    def random(self, picture, draws):
        return super().random(picture, draws) / 255


class Projected(Pretraining):
    """Plain Lightning: no hook calls super()."""

    def __init__(self, settings, classes, learning_rate=None, spare: bool = False):
        super().__init__(settings, classes, learning_rate)
        self.projection = nn.Linear(classes, classes)
        self.spare = nn.Linear(1, 1) if spare else None
        self.right = 0

    def forward(self, images):
        return self.projection(self.network(images))

    def on_train_start(self):
        torch.save(self.projection.weight, "first-projection.pt")

    def on_train_batch_start(self, batch, batch_idx): ...

    def validation_step(self, batch, batch_idx):
        images, labels = batch
        self.right += (self(images).argmax(1) == labels).sum().item()

    def on_validation_epoch_end(self):
        Path("right").write_text(str(self.right))
        self.right = 0


class Loading(Pretraining):
    def train_dataloader(self): ...


class KeepsOutputs(pl.Callback):
    def on_validation_start(self, *_):
        self.rows = []

    def on_validation_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if batch.loss_weight:
            losses = F.cross_entropy(outputs["outputs"], outputs["labels"], reduction="none")
            assert torch.isclose(losses.mean(), outputs["loss"].float())
            self.rows += zip(outputs["outputs"].tolist(), outputs["labels"].tolist(), strict=True)
        Path(f"outputs-{trainer.global_rank}").write_text(json.dumps(self.rows))


class HeadOverflows(AtStep):
    def strike(self, pl_module, batch):
        pl_module.objective.head[0].bias[0] = -1e5  # GELU makes 0 of it, but NaN of fp16's -inf
