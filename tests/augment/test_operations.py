"""Each operation against timm's, within the error that docs/augmentation.md states."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import auto_augment, create_transform

from pretrain.augment.geometry import Sampling
from pretrain.augment.randaugment import OPERATIONS, RandAugment
from pretrain.augment.resize import resize
from pretrain.augment.views import Picture, Views
from pretrain.formulas import VisualAtom
from pretrain.settings.data import DataSettings
from tests.samples import photo

FILTERS = {True: Image.Resampling.BICUBIC, False: Image.Resampling.BILINEAR}
IMAGES = {
    "photo": lambda: photo((224, 200)),
    "line art": lambda: resize(VisualAtom().draw(4, 0), 224, 224, cubic=True),
    "black": lambda: np.zeros((9, 9), np.uint8),
}


@given(st.tuples(*[st.integers(1, 90)] * 4), st.booleans(), st.sampled_from([(), (3,)]))
def test_resize_gives_pillows_pixels(sides, cubic, channels):
    image = np.random.default_rng(0).integers(0, 256, (*sides[:2], *channels), np.uint8)
    # In two calls, because a recent Pillow starts with the height where that shrinks most.
    narrowed = Image.fromarray(image).resize((sides[3], sides[0]), FILTERS[cubic])
    expected = narrowed.resize((sides[3], sides[2]), FILTERS[cubic])
    assert np.array_equal(resize(image, *sides[2:], cubic), expected)


@pytest.mark.parametrize("kind", IMAGES)
@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_agrees_with_timm(name, kind, monkeypatch):
    image, operation = IMAGES[kind](), OPERATIONS[name]
    fill = (124, 116, 104) if image.ndim == 3 else (117,)
    for magnitude, sign, cubic in ((0, 1, True), (3.3, -1, False), (8.7, 1, True), (9.1, -1, True), (10, 1, False)):
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: sign * value)
        options = {"img_mean": fill, "interpolation": FILTERS[cubic]}
        expected = auto_augment.AugmentOp(name, 1.0, magnitude, options)(Image.fromarray(image))
        arguments = [operation.argument(magnitude / 10, sign)] if operation.argument else []
        arguments += [Sampling(cubic, np.array(fill, np.uint8))] * operation.geometric
        error = np.abs(operation.apply(image, *arguments).astype(int) - np.asarray(expected))
        assert error.max() <= 1
        assert error.mean() < 0.1


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (224, 224), (90, 61)])
def test_the_evaluation_view_is_timms(size):
    transform = create_transform(224, crop_pct=0.9, interpolation="bicubic", use_prefetcher=True)
    expected = transform(Image.fromarray(photo(size))).permute(1, 2, 0)
    assert np.array_equal(Views(DataSettings(eval_crop=0.9)).central(Picture.of(photo(size))), expected)


def test_grey_stays_one_channel_and_is_filled_with_the_grey_of_the_mean():
    augment = RandAugment("rand-m10-p1-n4", (124, 116, 104), "random")
    assert augment.grey_fill.tolist() == [117]
    assert {augment(IMAGES["line art"](), Random(seed)).shape for seed in range(40)} == {(224, 224)}
