import numpy as np
import pytest
import torch
from torchvision.transforms.functional import normalize

from pretrain.augment.boxes import Box
from pretrain.augment.device import DeviceAugment
from pretrain.augment.edits import Erasure, Mix
from pretrain.settings.data import AugmentSettings, DataSettings

SETTINGS = DataSettings(image_size=64)
CPU = torch.device("cpu")


@pytest.mark.parametrize("channels", [1, 3])
def test_normalising_matches_torchvision(channels):
    pixels = torch.randint(0, 256, (3, channels, 8, 8), dtype=torch.uint8)
    expected = normalize(pixels.expand(-1, 3, -1, -1) / 255, SETTINGS.mean, SETTINGS.std)
    torch.testing.assert_close(DeviceAugment(SETTINGS, CPU).normalise(pixels), expected)


@pytest.mark.parametrize(("mode", "std"), [("noise", 1), ("constant", 0)])
def test_erasing_fills_the_box_and_nothing_else(mode, std):
    images, box = torch.full((2, 3, 64, 64), 9.0), Box(4, 8, 50, 40)
    settings = DataSettings(image_size=64, augment=AugmentSettings(erase_mode=mode))
    DeviceAugment(settings, CPU).erase(images, [None, Erasure(box, 77)])
    filled = images[1, :, *box.slices]
    assert (images != 9).sum() == filled.numel()
    assert (filled.mean(), filled.std()) == pytest.approx((0, std), abs=0.05)


@pytest.mark.parametrize("size", [4, 256], ids=["all rows at once", "two at a time"])
def test_each_target_gives_the_shares_of_its_image(size):
    augment = DeviceAugment(DataSettings(mean=(0, 0, 0), std=(1, 1, 1)), CPU)
    labels, half = np.array([0, 1, 2, 2, 1]), size // 2
    pixels = 255 * torch.eye(3, dtype=torch.uint8)[labels].view(5, 3, 1, 1).repeat(1, 1, size, size)  # a colour a class
    partners = [1, 0, 3, 4]
    mixes = [Mix(0.3), Mix(0.25, Box(0, 1, half, half)), Mix(0.6), Mix(0.5, Box(0, 0, size, half))]
    targets = augment.targets(labels, partners, mixes, 3)
    torch.testing.assert_close(targets, torch.tensor([[0.7, 0.3, 0], [0.25, 0.75, 0], [0, 0, 1], [0, 0.5, 0.5]]))
    torch.testing.assert_close(augment.finish(pixels, [None] * 5, partners, mixes).mean((2, 3)), targets)
