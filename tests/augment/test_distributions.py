"""Our draws against timm's, by two-sample tests on fixed seeds."""

import random
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from timm.data import Mixup, RandomResizedCropAndInterpolation, rand_augment_transform
from timm.data.random_erasing import RandomErasing

from pretrain.augment.boxes import draw_crop, draw_erasure, draw_mix
from pretrain.augment.randaugment import RandAugment
from pretrain.augment.views import Picture, Views
from pretrain.errors import InputError
from pretrain.settings.data import AugmentSettings, DataSettings

DRAWS = 4000
LEVEL = 1e-4


@pytest.fixture
def draws():
    random.seed(0)
    np.random.seed(0)
    return random.Random(1)


def assert_alike(ours, theirs):
    for a, b in zip(np.array(ours, float).T, np.array(theirs, float).T, strict=True):
        assert stats.ks_2samp(a.round(5), b.round(5), method="asymp").pvalue > LEVEL


@pytest.mark.parametrize("size", [(500, 375), (28, 28), (600, 40)])
def test_crops(size, draws):
    ranges, image = ((0.08, 1.0), (3 / 4, 4 / 3)), Image.new("L", size)
    theirs = [RandomResizedCropAndInterpolation.get_params(image, *ranges) for _ in range(DRAWS)]
    assert_alike([draw_crop(size[1], size[0], *ranges, draws) for _ in range(DRAWS)], theirs)


@pytest.mark.parametrize(
    "recipe",
    ["rand-m9-mstd0.5-inc1", "rand-m7-n3-p0.8", "rand-m12-mmax14-mstd101-inc1", "rand-m8-mstd2-tweights", "rand-t3a"],
)
def test_rand_augment(recipe, draws):
    ours, theirs = defaultdict(list), defaultdict(list)
    reference, augment = rand_augment_transform(recipe, {"img_mean": (0, 0, 0)}), RandAugment(recipe, (0,), "random")
    for operation in reference.ops:
        operation.aug_fn = lambda _, *arguments, name=operation.name, **__: theirs[name].append(arguments)
    for _ in range(3 * DRAWS):
        reference(None)
        for name, arguments in augment.draw(draws):
            ours[name].append(arguments)
    assert ours.keys() == theirs.keys()
    counts = np.array([[len(side[name]) for name in ours] for side in (ours, theirs)])
    assert stats.chi2_contingency(counts).pvalue > LEVEL
    assert counts[0].sum() == pytest.approx(counts[1].sum(), rel=0.03)
    for name in ours.keys() - {"Desaturate"}:  # whose argument timm inverts afterwards
        assert_alike(ours[name], theirs[name])


def test_erasing(draws):
    theirs = []
    for image in RandomErasing(0.25, device="cpu")(torch.ones(DRAWS, 1, 48, 48)):
        rows, columns = np.nonzero(image[0].numpy() == 0)
        theirs.append((rows[0], columns[0], np.ptp(rows) + 1, np.ptp(columns) + 1) if len(rows) else (-1,) * 4)
    erasures = (draw_erasure(AugmentSettings(), 48, draws) for _ in range(DRAWS))
    assert_alike([erasure.box if erasure else (-1,) * 4 for erasure in erasures], theirs)


@pytest.mark.parametrize(("mixup", "cutmix", "chance"), [(0.8, 1.0, 1.0), (0.2, 0.0, 0.5), (0.0, 1.0, 1.0)])
def test_mixing(mixup, cutmix, chance, draws):
    reference = Mixup(mixup, cutmix, prob=chance, label_smoothing=0, num_classes=2)
    theirs = []
    for _ in range(DRAWS):
        images, targets = reference(torch.arange(2.0).view(2, 1, 1, 1).repeat(1, 1, 32, 32), torch.arange(2))
        theirs.append((targets[0, 1], images[0].min() != images[0].max()))
    settings = AugmentSettings(mixup_alpha=mixup, cutmix_alpha=cutmix, mix_prob=chance)
    mixes = [draw_mix(settings, 32, draws) for _ in range(DRAWS)]
    assert_alike([(mix.taken, bool(mix.box and mix.taken)) for mix in mixes], theirs)


def test_flips(draws):
    augment = AugmentSettings(crop_area=None, rand_augment=None, hflip=0.5, vflip=0.2)
    views, corners = Views(DataSettings(image_size=2, eval_crop=1, augment=augment)), np.uint8([[0, 1], [2, 3]])
    counts = np.bincount([views.random(Picture.of(corners), draws)[0, 0] for _ in range(DRAWS)])
    assert stats.chisquare(counts, DRAWS * np.array([0.4, 0.4, 0.1, 0.1])).pvalue > LEVEL


@pytest.mark.parametrize(
    "recipe", ["augmix-m5", "rand-m9-mstd", "rand-x3", "rand-m9.5", "rand-tother", "m9", "rand-n999"]
)
def test_a_string_that_we_cannot_honour_is_refused(recipe):
    with pytest.raises(InputError, match="rand_augment"):
        RandAugment(recipe, (0,), "random")
