import io
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from random import Random

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from timm.models import adapt_input_conv

from pretrain.augment import deep
from pretrain.augment.geometry import Sampling
from pretrain.augment.randaugment import OPERATIONS
from pretrain.augment.views import Picture, Views
from pretrain.data.batches import PredictionBatches
from pretrain.data.depth import at_depth, picture_for
from pretrain.data.files import arrays
from pretrain.data.files.arrays import read_array
from pretrain.data.opening import open_source
from pretrain.data.source import Source
from pretrain.data.statistics import measured
from pretrain.errors import UnreadableImageError
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.weights.loading import load_weights
from pretrain.settings.data import AugmentSettings, DataSettings
from tests.commands import TINY, checkpoint, fit, pretrain, result, weight_gap
from tests.data.mutations import fuzz, mutated
from tests.models.networks import RESNET, VIT, trained
from tests.objectives import small
from tests.samples import photo
from tests.training.test_resume import cut_back

FIVE = np.random.default_rng(0).integers(0, 65536, (12, 20, 5), np.uint16)
PLANES = FIVE.transpose(2, 0, 1)
AUTO = DataSettings(value_range="auto", mean="auto", std="auto", image_size=(12, 20), eval_crop=1)
DEEP = [*TINY, "--data.train", "cells", "--data.held_out_instances", 0, "--data.value_range", "auto"]


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def npy(pixels):
    np.save(file := io.BytesIO(), pixels)
    return file.getvalue()


def page_by_page():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for plane in PLANES:
            writer.write(plane)
    return file.getvalue()


def folders(contents, ending="tif", root="cells"):
    for at, content in enumerate(contents):
        Path(root, str(at % 2)).mkdir(parents=True, exist_ok=True)
        Path(root, str(at % 2), f"{at:03}.{ending}").write_bytes(content)
    return open_source(root)


GREY = {"photometric": "minisblack"}
FILES = {  # the file, its pixels, and whether its layout has to be guessed
    "contiguous": (tiff(FIVE, **GREY, planarconfig="contig"), FIVE, False),
    "planar lzw": (tiff(PLANES, **GREY, planarconfig="separate", compression="lzw", predictor=True), FIVE, False),
    "tiled deflate": (tiff(FIVE, **GREY, planarconfig="contig", compression="zlib", tile=(16, 16)), FIVE, False),
    "imagej": (tiff(PLANES, imagej=True, metadata={"axes": "CYX"}, byteorder=">"), FIVE, False),
    "imagej slices": (tiff(PLANES, imagej=True, metadata={"axes": "ZYX"}), FIVE, True),
    "ome": (tiff(PLANES[None], ome=True, metadata={"axes": "ZCYX"}, bigtiff=True), FIVE, False),
    "bare, first": (tiff(PLANES), FIVE, True),
    "bare, last": (tiff(FIVE), FIVE, True),
    "pages": (page_by_page(), FIVE, True),
    "float": (tiff(FIVE[..., 0] / -7.0), FIVE[..., :1] / -7.0, False),
    "signed": (tiff(FIVE[..., :3].astype(np.int16), photometric="rgb"), FIVE[..., :3].astype(np.int16), False),
    **{f"png {n}": (imagecodecs.png_encode(FIVE[..., :n].copy()), FIVE[..., :n], False) for n in (1, 2, 3, 4)},
    "ppm": (b"P6 20 12 65535 " + FIVE[..., :3].astype(">u2").tobytes(), FIVE[..., :3], False),
    "npy first": (npy(PLANES), FIVE, True),
    "npy last": (npy(np.asfortranarray(FIVE[None].astype(">f4"))), FIVE, True),
    "npy grey": (npy(FIVE[..., 0]), FIVE[..., :1], False),
    "npy with many": (npy(np.tile(FIVE[:, :12], 9).transpose(2, 0, 1)), np.tile(FIVE[:, :12], 9), True),
}


TILE_LENGTH = b"\x43\x01\x04\0\x01\0\0\0\x10\0\0"
HUGE_TILE = FILES["tiled deflate"][0].replace(TILE_LENGTH + b"\0", TILE_LENGTH + b"\x40")


@pytest.mark.parametrize("name", FILES)
def test_every_bit_reaches_the_batch(name):
    content, pixels, is_guessed = FILES[name]
    assert any("guess" in doubt for doubt in read_array(content).doubts) == is_guessed
    source = folders([content] * 2, "npy" if "npy" in name else "png")
    data, _ = measured(DataSettings(**vars(AUTO) | {"image_size": pixels.shape[:2]}), source, "data.train")
    assert data.value_range == (pixels.min(), pixels.max())
    low, high = data.value_range
    assert np.array(data.mean) * (high - low) + low == pytest.approx(pixels.mean((0, 1), float), abs=0.1)
    assert np.array(data.std) * (high - low) == pytest.approx(pixels.std((0, 1), float), rel=1e-5)
    batch = PredictionBatches(source, Views(data), 2, 2, 0, 1)[0]
    assert np.abs(batch.pixels[1].permute(1, 2, 0).double().numpy() * (high - low) + low - pixels).max() < 0.01


@given(st.sampled_from(list(FILES)), st.floats(0, 1))
def test_a_cut_file_gives_no_other_pixels(name, share):
    content, pixels, _ = FILES[name]
    with suppress(ValueError):
        array = read_array(content[: int(share * len(content))])
        assert array is None or np.array_equal(array.pixels, pixels[..., : array.pixels.shape[2]])


def test_a_fuzzed_file_is_read_or_counts_as_unreadable(monkeypatch):
    monkeypatch.setattr(arrays, "MOST_VALUES", 1_000_000)  # which fits into what `fuzz` allows
    source = folders([b""] * 2)

    def case(draws):
        content = draws.choice(list(FILES.values()))[0]
        content = mutated(content, draws, spans=[(0, 300), (0, len(content)), (len(content) - 300, len(content))])
        monkeypatch.setattr(source, "stored", lambda _: content)
        try:
            pixels = at_depth(source, 0).whole()
        except UnreadableImageError:
            return "refused"
        assert pixels.size
        return "read"

    fuzz(case)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(np.array([{}])), "Python objects"),
        (npy(FIVE).replace(b"(12, 20, 5), }      ", b"(92000, 20000, 5), }"), "over 256,000,000 values"),
        (npy(np.zeros((2, 3, 8, 8))), "not one image"),
        (tiff(np.stack([PLANES] * 2), imagej=True, metadata={"axes": "ZCYX"}), "axes ZCYX"),
        (HUGE_TILE, "over 256,000,000 values"),
        (tiff(PLANES[:2]), "2 channels, and data.mean has 5"),
    ],
    ids=range(6),
)
def test_what_is_no_such_image_is_unreadable(content, cause):
    data = DataSettings(value_range=(0, 1), mean=(0.5,) * 5, std=(1,) * 5)
    with pytest.raises(UnreadableImageError, match=rf"000.tif: .*{cause}"):
        picture_for(data, folders([content] * 2), 0)


def test_missing_values_become_the_mean_and_a_faint_channel_keeps_its_bits(says):
    pixels = (FIVE[..., :2] * [-1e3, 1e-9]).astype(np.float32)
    pixels[0, :3, 0] = np.nan, np.inf, -3.4e38
    data, _ = measured(AUTO, source := folders([npy(pixels)] * 10, "npy"), "data.train")
    scaled = picture_for(data, source, 0).whole()
    assert scaled[0, :3, 0] == pytest.approx([data.mean[0]] * 3)
    assert len(np.unique(scaled[..., 1])) == len(np.unique(pixels[..., 1]))
    assert re.search("have NaN, infinity.*", plan := says("fit", *DEEP))
    assert "it is a guess that the channels come last" in plan


def test_the_plan_says_what_is_lost_left_out_or_mixed(says):
    folders([FILES["png 3"][0]] * 10, "png")
    assert re.search("only the upper 8 reach the model.*data.value_range", says("fit", *DEEP[:-2]))
    plan = says("fit", *DEEP, "--data.augment.grey_prob", 0.1)
    assert "3 channels at full depth" in plan
    assert re.search("left out.*RandAugment.*data.augment.grey_prob", plan)
    Path("cells/0/five.tif").write_bytes(FILES["contiguous"][0])
    assert re.search("1 of 11 .*five.tif.*data.value_range", says("fit", *DEEP[:-2]))
    assert re.search("differ in their number of channels.*5 in .*five.tif", says("fit", *DEEP, expect=2))


def test_an_ome_tiff_that_was_saved_with_the_channels_last_is_doubted():
    assert "more channels than columns" in read_array(tiff(FIVE, ome=True, photometric="minisblack")).doubts[-1]
    assert not read_array(tiff(PLANES, ome=True, photometric="minisblack")).doubts


def test_a_range_sets_aside_a_recipes_mean_and_std_but_not_those_beside_it(says):
    folders([FILES["contiguous"][0]] * 10)
    recipe = ["--config", "smoke", *DEEP[-6:], "--data.global_batch_size", 4]
    plan = says("fit", "--data.std", [0.25] * 5, *recipe)
    assert "overrides data.mean from" in plan
    assert re.search(r"5 channels at full depth.*data.std \[0.25, ", plan)
    alone = ["--model.arch", "resnet10t", "--data.image_size", 16, "--run_dir", "run", "--trainer.max_steps", 1]
    assert "of data.train: data.value_range, data.mean\n" in says("fit", "--data.std", [0.25] * 5, *alone, *recipe[2:])


class Own(Source):
    classes = ("a", "b")

    def __len__(self):
        return 10

    def label(self, index):
        return index % 2

    def picture(self, index):
        return Picture.of(FIVE)


def test_a_users_source_may_give_such_arrays(says):
    own = ["--data.train", json.dumps({"class_path": f"{__name__}.Own"})]
    assert "5 channels at full depth" in says("fit", *DEEP, *own)
    assert "Set data.value_range" in says("fit", *DEEP[:-2], *own, expect=2)


@pytest.mark.parametrize("name", [name for name, each in OPERATIONS.items() if each.geometric])
def test_geometry_moves_pixels_as_it_does_in_8_bits(name):
    image, amount = cv2.blur(photo((90, 40)), (5, 5)), OPERATIONS[name].argument(0.8, 1)
    expected = OPERATIONS[name].apply(image, amount, Sampling(False, np.uint8([10, 120, 240])))
    errors = np.abs(deep.warp(image.astype(np.float32), name, amount, False, (10, 120, 240)) - expected)
    assert np.quantile(errors, 0.9) < 1.1  # the others are at the edge, which is soft here


def test_augmentation_treats_each_channel_alike_and_rounds_nothing():
    augment = AugmentSettings(rand_augment="rand-m9-n4-p1", blur_prob=0.5, vflip=0.5, colour_jitter=(1, 1, 1, 0.1))
    views = Views(DataSettings(value_range=(0, 1), mean=(0,) * 200, std=(1,) * 200, image_size=16, augment=augment))
    gains = np.geomspace(1e-6, 1, 200, dtype=np.float32)
    for seed in range(10):
        view = views.random(Picture.of(photo((30, 20))[..., :1] * gains), Random(seed)) / gains
        assert np.ptp(view, 2).max() < 0.01 < np.ptp(view)


@pytest.mark.parametrize(("model", "first"), [(VIT, "patch_embed.proj.weight"), (RESNET, "conv1.0.weight")])
def test_three_channel_weights_adapt(model, first):
    colour, five = trained(model).state_dict(), trained(model, channels=5)
    load_weights(five, StoredWeights("weights", colour), range(5))
    assert five.state_dict()[first].equal(adapt_input_conv(5, colour[first]))


def test_the_plan_warns_if_the_adapted_layer_can_hardly_learn(says, tiny_run):
    folders([FILES["contiguous"][0]] * 10)
    assert "has new channels to learn" not in says("fit", *DEEP, "--model.init_from", tiny_run)
    assert "has new channels to learn" in says("fit", *DEEP, "--model.init_from", tiny_run, "--model.layer_decay", 0.7)


@pytest.mark.parametrize("name", small.NAMES)
def test_each_objective_takes_them(name, tiny_run):
    five = ["--data.value_range", "[0, 9]", "--data.mean", [0.5] * 5, "--data.std", [0.2] * 5]
    module = small.module_of(*small.objective(name, tiny_run), *five)
    loss = module.objective(module.network, batch := small.random_batch(module))
    terms = loss if isinstance(loss, dict) else {"loss": loss[0] if isinstance(loss, tuple) else loss}
    assert batch.images.shape[1] == 5
    assert all(term.isfinite().all() for term in terms.values())


def cells(count, seed):
    """Four channels of noise over all 16 bits. The fifth has one high byte, and its low byte is a little brighter in
    class 1: by 0.06% of the range, and by less than its own noise."""
    draws = np.random.default_rng(seed)
    for at in range(count):
        planes = draws.integers(0, 65536, (5, 18, 20), np.uint16)
        planes[4] = 0x8000 + draws.integers(0, 216, (18, 20)) + 40 * (at % 2)
        yield tiff(planes, imagej=True, metadata={"axes": "CYX"})


def test_the_low_byte_of_the_fifth_channel_is_learnt_and_plain_timm_agrees(says):
    folders(cells(200, 0))
    folders(cells(60, 1), root="unseen")
    recipe = [*DEEP[2:], "--data.val", "unseen", "--trainer.max_steps", 60, "--data.global_batch_size", 20]
    recipe += ["--model.lr", 0.003, "--data.augment.mix_prob", 0, "--data.augment.crop_area", "[0.7, 1]"]
    fit("run", *recipe, "--checkpoint.every_steps", 50, "--data.num_workers", 1)
    assert result("run")["top1"] > 95
    pretrain("export", "run", "out")
    shutil.copy("unseen/1/001.tif", "image.tif")
    pretrain("predict", "--model.init_from", "out", "--predict.images", "image.tif", "--predict.output", "one.npy")
    lines = re.search(r"(?s)```python\n(.*?)```", Path("out/README.md").read_text())[1]
    exec(lines.replace("THIS_FOLDER", "out"), found := {})
    assert "pretrain." not in lines
    assert np.diff(np.log(np.load("one.npy"))) == pytest.approx(found["output"].diff().detach().numpy(), abs=1e-3)
    planes = tifffile.imread("image.tif")
    assert found["transform"](planes.transpose(1, 2, 0)).allclose(found["transform"](planes), atol=1e-3)
    # What was measured is stored, and comes back from the run and from its export.
    std = checkpoint("run")["pretrain"]["settings"]["data.std"]
    for words in (
        ["fit", *TINY, *recipe, "--run_dir", "run"],
        ["validate", *TINY, *recipe, "--model.init_from", "out"],
    ):
        assert f"{std[4]:g}]" in (plan := says(*words))
        assert "measured on" not in plan
    assert f"{std[4]:g}]" in says("fit", *DEEP[:-2], "--data.train", "unseen", "--model.init_from", "out")
    assert f"{std[4]:g}]" not in says("fit", *DEEP, "--data.train", "unseen", "--model.init_from", "out")


@pytest.mark.thorough
def test_two_ranks_resume_to_the_same_weights():
    folders(cells(40, 0))
    recipe = [*DEEP[2:], "--trainer.devices", 2, "--checkpoint.every_steps", 4, "--checkpoint.keep", 9]
    fit("unbroken", *recipe, "--data.held_out_share", 0.2)
    shutil.copytree("unbroken", "broken", symlinks=True)
    cut_back("broken", 4)
    assert "measured on" not in fit("broken", *recipe, "--data.held_out_share", 0.2).output
    assert weight_gap("unbroken", "broken") == 0
