from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from torchvision.transforms.functional import normalize

from pretrain.augment.boxes import Box, Erasure, Mix, draw_erasure, draw_mix
from pretrain.augment.device import DeviceAugment, Edits, edit_all_at_once
from pretrain.settings.data import AugmentSettings, DataSettings

SETTINGS = DataSettings(image_size=64)
CPU = torch.device("cpu")


def random_batch(seed, settings):
    """Grey or colour, and with rows that are only there as partners."""
    draws, size, augment = Random(seed), settings.image_size, replace(settings.augment, erase_prob=0.5, mix_prob=0.8)
    images = draws.randint(1, 6)
    rows = images + draws.randint(0, 2)
    shape = (rows, draws.choice([1, 3]), size, size)
    return (
        torch.randint(0, 256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(seed)),
        [draw_erasure(augment, size, draws) for _ in range(rows)],
        [draws.randrange(rows) for _ in range(images)],
        [draw_mix(augment, size, draws) for _ in range(images)],
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_normalising_matches_torchvision(channels):
    pixels = torch.randint(0, 256, (3, channels, 8, 8), dtype=torch.uint8)
    expected = normalize(pixels.expand(-1, 3, -1, -1) / 255, SETTINGS.mean, SETTINGS.std)
    torch.testing.assert_close(DeviceAugment(SETTINGS, CPU).normalise(pixels), expected)


@pytest.mark.parametrize(("mode", "std"), [("noise", 1), ("constant", 0)])
def test_erasing_fills_the_box_and_nothing_else(mode, std):
    pixels, box = torch.full((2, 3, 64, 64), 255, dtype=torch.uint8), Box(4, 8, 50, 40)
    settings = DataSettings(image_size=64, mean=(0, 0, 0), std=(1 / 9,) * 3, augment=AugmentSettings(erase_mode=mode))
    images = DeviceAugment(settings, CPU).finish(pixels, [None, Erasure(box, 77)], [0, 1], [Mix(), Mix()])
    filled = images[1, :, *box.slices]
    assert (images < 8.9).sum() == filled.numel()
    assert (filled.mean(), filled.std()) == pytest.approx((0, std), abs=0.05)


@pytest.mark.parametrize("mode", ["noise", "constant"])
def test_the_kernels_for_a_gpu_give_what_the_one_pass_on_a_cpu_gives(mode):
    settings = DataSettings(image_size=17, augment=AugmentSettings(erase_mode=mode))
    augment = DeviceAugment(settings, CPU)
    for seed in range(100):
        pixels, *edits = random_batch(seed, settings)
        at_once = edit_all_at_once(augment.normalise(pixels), Edits.of(*edits), augment.noise)
        torch.testing.assert_close(at_once, augment.finish(pixels, *edits))


def test_each_target_gives_the_shares_of_its_image():
    size = 4
    augment = DeviceAugment(DataSettings(mean=(0, 0, 0), std=(1, 1, 1)), CPU)
    labels, half = np.array([0, 1, 2, 2, 1]), size // 2
    pixels = 255 * torch.eye(3, dtype=torch.uint8)[labels].view(5, 3, 1, 1).repeat(1, 1, size, size)  # a colour a class
    partners = [1, 0, 3, 4]
    mixes = [Mix(0.3), Mix(0.25, Box(0, 1, half, half)), Mix(0.6), Mix(0.5, Box(0, 0, size, half))]
    targets = augment.targets(torch.tensor(np.stack([labels[:4], labels[partners]], axis=1)), mixes, 3)
    torch.testing.assert_close(targets, torch.tensor([[0.7, 0.3, 0], [0.25, 0.75, 0], [0, 0, 1], [0, 0.5, 0.5]]))
    torch.testing.assert_close(augment.finish(pixels, [None] * 5, partners, mixes).mean((2, 3)), targets)


def test_a_batch_is_not_overwritten_while_any_view_of_it_lives():
    augment, edits = DeviceAugment(DataSettings(image_size=4), torch.device("cpu")), ([None], [0], [Mix()])
    black, white = (torch.full((1, 3, 4, 4), level, dtype=torch.uint8) for level in (0, 255))
    kept = augment.finish(black, *edits)[0, 1].detach().numpy()[1:]
    for _ in range(3):
        assert augment.finish(white, *edits).min() > 0
    assert kept.max() < 0
