"""Networks, LightningModules and an objective as a user would write them."""

import torch
from torch import nn

from pretrain.objectives import Objective, feature_count, features
from pretrain.training.modules import Pretraining


class Plain(nn.Module):
    """Its head is neither the last layer that it registers, nor called by a usual name."""

    def __init__(self, num_classes: int, in_chans: int, width: int = 4):
        super().__init__()
        self.out = nn.Linear(width, num_classes)
        self.stem = nn.Sequential(nn.Conv2d(in_chans, width, 3), nn.BatchNorm2d(width), nn.Dropout(0.1))
        self.mix = nn.Linear(width, width)
        self.register_buffer("attn_mask", torch.tensor([0, -torch.inf]))

    def embed(self, images):
        return self.mix(self.stem(images).mean((2, 3))).tanh()

    def forward(self, images):
        return self.out(self.embed(images))


class Prototypes(nn.Module):
    """Its head is no layer."""

    def __init__(self, num_classes: int, img_size: int):
        super().__init__()
        self.centres, self.embed = nn.Parameter(torch.randn(num_classes, 4)), nn.Linear(3 * img_size**2, 4)

    def forward(self, images):
        return -torch.cdist(self.embed(images.flatten(1)), self.centres)


class Fixed(nn.Sequential):
    def __init__(self, inputs: int = 3):
        super().__init__(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


class Broken(Plain):
    def forward(self, images):
        return self.missing(images)


class Replacing(Pretraining):
    def __init__(self, settings, classes, learning_rate=None):
        super().__init__(settings, classes, learning_rate)
        self.network = Plain(classes, 3)
        self.after = nn.Linear(classes, classes)

    def forward(self, images):
        return self.after(self.network(images))


class Brightness(Objective):
    def __init__(self, network, settings, classes):
        super().__init__(network, settings)
        self.head = nn.Linear(feature_count(network, settings), classes)

    def forward(self, network, batch):
        return (self.head(features(network, batch.images)).mean(1) - batch.images.mean((1, 2, 3))).square()
