"""Colour jitter, grey, blur and solarisation against torchvision and Pillow, and how they are drawn."""

from collections import Counter
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps
from scipy import stats
from torchvision.transforms import ColorJitter
from torchvision.transforms import functional as F

from pretrain.augment import colour
from pretrain.augment.distortion import FIRST, LOCAL, SECOND, Distortion
from pretrain.augment.views import Picture, Views
from pretrain.errors import InputError
from pretrain.settings.data import AugmentSettings, DataSettings
from tests.samples import photo

DRAWS = 2000
LEVEL = 1e-4
JITTERS = ("brightness", "contrast", "saturation", "hue")
ALL_ON = {"three_augment": True, "colour_jitter": (0.4, 0.4, 0.2, 0.1), "grey_prob": 1, "blur_prob": 1}
ALL_ON |= {"solarise_prob": 1}


def pillows_blur(image, radius):
    return image.filter(ImageFilter.GaussianBlur(radius))


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs", "arguments", "most", "mean"),
    [
        (colour.brightness, F.adjust_brightness, (0, 0.6, 1.37), 1, 0.1),
        (colour.contrast, F.adjust_contrast, (0, 0.6, 1.37), 1, 0.1),
        (colour.saturation, F.adjust_saturation, (0, 0.83, 1.17), 1, 0.1),
        (colour.hue, F.adjust_hue, (-0.5, -0.1, 0.03, 0.1, 0.5), 8, 0.6),
        (colour.quick_blur, pillows_blur, (0.1, 0.3, 0.7, 1, 1.5, 2), 8, 0.6),
        (colour.solarize, ImageOps.solarize, (128,), 0, 0),
        (lambda image, _: colour.to_grey(image), F.rgb_to_grayscale, (1,), 1, 0.1),
    ],
)
def test_operation_agrees_with_torchvision_on_pillow(ours, theirs, arguments, most, mean, grey):
    image = photo((224, 200))[..., 1] if grey else photo((224, 200))
    for argument in arguments:
        error = np.abs(ours(image, argument).astype(int) - np.asarray(theirs(Image.fromarray(image), argument)))
        assert error.max() <= most
        assert error.mean() <= mean


@pytest.fixture
def drawn(monkeypatch):
    """For each of many images: the operations that these settings apply, in order, each with its argument."""
    for name in (*JITTERS, "to_grey", "quick_blur", "solarize"):
        monkeypatch.setattr(colour, name, lambda done, argument=None, name=name: [*done, (name, argument)])

    def draw(view=FIRST, **settings):
        distortion, draws = Distortion(AugmentSettings(**settings), view), Random(0)
        return [distortion([], draws) for _ in range(DRAWS)]

    return draw


@pytest.mark.parametrize(("view", "blur", "solarise"), [(FIRST, 1, 0), (SECOND, 0.1, 0.2), (LOCAL, 0.5, 0)])
def test_each_view_has_its_chances(view, blur, solarise, drawn):
    chances = {"jitter_prob": 0.8, "grey_prob": 0.2, "blur_prob": (1, 0.1, 0.5), "solarise_prob": (0, 0.2, 0)}
    counts = Counter(name for done in drawn(view, colour_jitter=(0, 0, 0, 0.1), **chances) for name, _ in done)
    for name, chance in {"hue": 0.8, "to_grey": 0.2, "quick_blur": blur, "solarize": solarise}.items():
        assert stats.binomtest(counts[name], DRAWS, chance).pvalue > LEVEL
    assert counts.keys().isdisjoint(JITTERS[:3])


def test_one_of_three_comes_first_then_the_jitter_in_any_order_then_grey_blur_and_solarisation(drawn):
    orders = [tuple(name for name, _ in done) for done in drawn(**ALL_ON)]
    firsts, jitters = Counter(order[0] for order in orders), Counter(order[1:5] for order in orders)
    assert firsts.keys() == {"to_grey", "solarize", "quick_blur"}
    assert len(jitters) == 24
    assert all(set(order) == set(JITTERS) for order in jitters)
    assert {order[5:] for order in orders} == {("to_grey", "quick_blur", "solarize")}
    for counts in (firsts, jitters):
        assert stats.chisquare(list(counts.values())).pvalue > LEVEL


def test_strengths_are_uniform_over_torchvisions_ranges(drawn):
    jitter = (1.5, 0.4, 0.2, 0.1)
    images = [dict(done) for done in drawn(colour_jitter=jitter, blur_prob=1, blur_radius=(0.5, 3))]
    ranges = {name: getattr(ColorJitter(*jitter), name) for name in JITTERS} | {"quick_blur": (0.5, 3)}
    for name, (low, high) in ranges.items():
        assert stats.kstest([each[name] for each in images], stats.uniform(low, high - low).cdf).pvalue > LEVEL


@pytest.mark.parametrize("augment", [AugmentSettings(), AugmentSettings(enabled=False, **ALL_ON).in_effect()])
def test_what_is_off_takes_no_number_from_the_draws(augment):
    image, draws = photo((224, 200)), Random(0)
    assert Distortion(augment)(image, draws) is image
    assert draws.getstate() == Random(0).getstate()


def test_the_ordinary_view_takes_the_first_of_three_chances():
    augment = AugmentSettings(rand_augment=None, solarise_prob=(1, 0, 0))
    view = Views(DataSettings(image_size=4, augment=augment)).random(Picture.of(np.full((9, 9), 200, "u1")), Random(0))
    assert (view == 55).all()


def test_a_hue_past_half_the_circle_is_refused():
    with pytest.raises(InputError, match=r"colour_jitter: the hue is 0\.6, but may be at most 0\.5"):
        Views(DataSettings(augment=AugmentSettings(colour_jitter=(0.4, 0.4, 0.4, 0.6))))
