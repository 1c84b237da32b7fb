import json
import os
import signal
from pathlib import Path
from random import Random

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform

from pretrain.augment.boxes import draw_erasure, draw_mix
from pretrain.augment.views import Picture, Views
from pretrain.models.build import window_for
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.weights.loading import load_weights
from pretrain.settings.data import AugmentSettings, DataSettings
from tests.commands import fit, pretrain, reached, start_fit, wait_for, weight_gap
from tests.models.networks import SWIN, VIT, trained
from tests.objectives import small
from tests.samples import photo, write_folders

SIDES = st.tuples(st.integers(20, 90), st.integers(20, 90))


@given(SIDES, SIDES, st.sampled_from(["center", "squash"]), st.sampled_from([0.875, 1.0]))
def test_the_evaluation_view_is_timms(original, size, mode, crop):
    pixels = np.random.default_rng(0).integers(64, 192, (*original, 3), np.uint8)
    transform = create_transform((3, *size), crop_pct=crop, crop_mode=mode, interpolation="bicubic", normalize=False)
    views = Views(DataSettings(image_size=size, eval_crop=crop, eval_crop_mode=mode))
    expected = transform(Image.fromarray(pixels)).permute(1, 2, 0).numpy().astype(int)
    assert np.abs(views.central(Picture.of(pixels)) - expected).max() <= 2  # Pillow may resize the height first


def test_crops_have_the_inputs_shape_and_boxes_their_usual_share():
    boxes, pixels, augment = [], photo((400, 300)), AugmentSettings(mixup_alpha=0)
    picture = Picture(300, 400, lambda box: boxes.append(box) or pixels[box.slices])
    views = Views(DataSettings(image_size=(32, 96)))
    assert {views.random(picture, Random(seed)).shape for seed in range(100)} == {(32, 96, 3)}
    assert all(3 * 0.73 < box.width / box.height < 3 / 0.73 for box in boxes)
    shares = []
    for size in ((64, 64), (32, 512)):
        erasures = [draw_erasure(augment, size, Random(seed)) for seed in range(2000)]
        erased = sum(each.box.height * each.box.width for each in erasures if each) / 2000 / np.prod(size)
        shares.append([erased, np.mean([draw_mix(augment, size, Random(seed)).taken for seed in range(2000)])])
    assert shares[1] == pytest.approx(shares[0], rel=0.1)


def _moved(model, old, new):
    before, after = trained(model, size=old), trained(model, size=new)
    settings = {"model.arch": model[0], "model.arch_kwargs": model[1], "data.image_size": old}
    load_weights(after, StoredWeights("weights", before.state_dict(), settings=settings), range(5))
    return before, after


@pytest.mark.parametrize(
    ("old", "new"),
    [(64, [32, 96]), ([32, 96], 64), (64, [32, 128]), ([32, 128], 64), ([32, 96], [96, 32]), ([32, 128], [32, 128])],
)
def test_positions_keep_their_rows_and_columns(old, new):
    before, after = _moved(VIT, old, new)
    grid = before.pos_embed[:, 1:].unflatten(1, before.patch_embed.grid_size).permute(0, 3, 1, 2)
    expected = F.interpolate(grid, after.patch_embed.grid_size, mode="bicubic", antialias=True)
    torch.testing.assert_close(after.pos_embed[:, 1:], expected.flatten(2).mT)
    assert after.pos_embed[:, 0].equal(before.pos_embed[:, 0])


@pytest.mark.parametrize(("old", "new"), [(224, [64, 192]), ([64, 192], 224), ([64, 192], [192, 64])])
def test_a_swins_bias_for_its_nearest_neighbours_survives(old, new):
    def centre(network):
        attention = network.layers[2].blocks[0].attn
        rows, columns = attention.window_size
        table = attention.relative_position_bias_table.view(2 * rows - 1, 2 * columns - 1, -1)
        return table[rows - 2 : rows + 1, columns - 2 : columns + 1]

    torch.testing.assert_close(*map(centre, _moved(SWIN, old, new)))


def test_a_swins_window_follows_each_side():
    assert [window_for(SWIN[0], {}, size) for size in ([192, 384], [224, 448], [384, 384])] == [[6, 12], None, 12]


@pytest.mark.parametrize(
    ("name", "model"),
    [*((name, []) for name in small.NAMES), ("simmim", small.SWIN), ("distill", small.SWIN), ("dino", small.RESNET)],
)
def test_each_objective_takes_them(name, model, tiny_run):
    module = small.module_of(*small.objective(name, tiny_run), *model, "--data.image_size", "[28, 84]")
    loss = module.objective(module.network, batch := small.random_batch(module))
    terms = loss if isinstance(loss, dict) else {"loss": loss[0] if isinstance(loss, tuple) else loss}
    assert all(term.isfinite().all() for term in terms.values())
    assert name != "distill" or len(terms) == 3
    if name in ("mae", "simmim"):
        assert module.objective.reconstructions(module.network, batch).shape == batch.images.shape


@pytest.mark.parametrize(
    "model",
    [
        ["--model.arch_kwargs.patch_size", 8],
        pytest.param(["--model.arch", SWIN[0], "--model.arch_kwargs", json.dumps(SWIN[1])], marks=pytest.mark.thorough),
    ],
    ids=["vit", "swin"],
)
def test_fit_a_kill_predict_and_export(model):
    images = np.random.default_rng(0).integers(0, 256, (20, 40, 110, 3), np.uint8)
    write_folders(Path("strips"), images, np.arange(20) % 2)
    recipe = ["--data.train", "strips", "--data.held_out_instances", 0, "--data.image_size", "[32, 96]", *model]
    recipe += ["--trainer.max_steps", 24, "--checkpoint.every_steps", 2]
    assert "32 x 96 px" in fit("unbroken", *recipe).output
    command = start_fit("killed", *recipe).until(reached("killed", 4))
    os.kill(command.pid, signal.SIGKILL)
    wait_for(lambda: not command.processes())
    assert "continues from step" in fit("killed", *recipe).output
    assert weight_gap("unbroken", "killed") == 0
    pretrain("export", "killed", "out")
    file = next(Path("strips/0").iterdir())
    pretrain("predict", "--model.init_from", "out", "--predict.images", file, "--predict.output", "one.npy")
    theirs = timm.create_model("local-dir:out", pretrained=True).eval()
    transform = create_transform(**timm.data.resolve_model_data_config(theirs))
    expected = theirs(transform(Image.open(file))[None]).softmax(1).detach()
    assert np.load("one.npy") == pytest.approx(expected.numpy(), abs=1e-5)
