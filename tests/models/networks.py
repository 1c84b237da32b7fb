"""Small networks whose every tensor matters, and loading as `fit` does it."""

import torch

from pretrain.augment.views import Picture, Views
from pretrain.models.build import build_network
from pretrain.models.weights.loading import load_weights
from pretrain.settings.data import DataSettings

VIT = "deit_tiny_patch16_224", {"embed_dim": 16, "depth": 2, "num_heads": 2}
SWIN = "swin_tiny_patch4_window7_224", {"embed_dim": 8, "depths": [2, 2, 1, 1], "num_heads": [1, 2, 2, 4]}
RESNET = "resnet10t", {"channels": [8, 8, 8, 8]}


def shaken(network):
    """A new network has zeros and ones that would hide a tensor in the wrong place."""
    generator = torch.Generator().manual_seed(0)
    for tensor in network.parameters():
        tensor.data += 0.1 * torch.randn(tensor.shape, generator=generator)
    return network.eval()


def trained(model, classes=5, size=32, channels=3, **options):
    return shaken(build_network(*model, classes, size, channels, **options))


def rebuilt(weights, settings=None, keeps_head=True):
    """The model that the weights say they are."""
    settings, classes = settings or weights.settings, weights.head_size or 1
    model = settings["model.arch"], settings.get("model.arch_kwargs", {})
    size, channels = settings.get("data.image_size", 224), len(settings.get("data.mean", "rgb"))
    network = build_network(*model, classes, size, channels, qk_norm=settings.get("model.qk_norm", False))
    load_weights(network, weights, range(classes) if keeps_head else None)
    return network.eval()


def backbone(weights, settings=None):
    network = rebuilt(weights, settings, keeps_head=False)
    network.reset_classifier(0)
    return network


def view_for(settings, pixels):
    """What the model is given of an image in evaluation."""
    data = DataSettings(**{key[5:]: value for key, value in settings.items() if key.startswith("data.")})
    view = torch.tensor(Views(data).central(Picture.of(pixels)).copy()) / 255
    return ((view - torch.tensor(data.mean)) / torch.tensor(data.std)).permute(2, 0, 1)[None]


def images(size=32, channels=3):
    return torch.randn(2, channels, size, size, generator=torch.Generator().manual_seed(1))


@torch.inference_mode()
def gap(one, other, batch):
    return (one(batch) - other(batch)).abs().max().item()
