import argparse
import os
import pickle
import shutil
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from lightning.fabric.utilities.data import AttributeDict
from timm.utils import CheckpointSaver, ModelEmaV3

from pretrain.errors import InputError
from pretrain.models.build import build_network
from pretrain.models.formats.foreign import foreign_weights
from pretrain.models.weights.loading import load_weights
from pretrain.models.weights.opening import open_weights
from pretrain.settings.weight_names import anchored_weights
from tests.commands import checkpoint, result
from tests.models.networks import SWIN, VIT, gap, images, rebuilt, trained


def loaded(path, **options):
    network = build_network(*VIT, 5, 32, 3).eval()
    load_weights(network, open_weights(str(path), **options), range(5))
    return network


def test_a_checkpoint_of_timms_script_brings_its_model_normalisation_and_average():
    network = trained(VIT)
    average = ModelEmaV3(network)
    average.module.head.bias.data += 1
    args = argparse.Namespace(model=VIT[0], model_kwargs=VIT[1], img_size=None, mean=[0.5] * 3, std=None, out=Path())
    optimizer = torch.optim.AdamW(network.parameters())
    CheckpointSaver(network, optimizer, args, average, checkpoint_dir=".").save_checkpoint(3, np.float64(71.5))
    weights = open_weights("last.pth.tar")
    assert (weights.settings["data.mean"], weights.settings["data.std"]) == ([0.5] * 3, [0.229, 0.224, 0.225])
    assert gap(rebuilt(weights), network, images()) == 0
    assert gap(loaded("last.pth.tar", ema=True), average, images()) == 0


def test_a_checkpoint_of_deits_script_has_a_number_for_its_input_size():
    network, args = trained(VIT), argparse.Namespace(model=VIT[0], input_size=32, eval_crop_ratio=0.875)
    torch.save({"model": network.state_dict(), "args": args}, "a.pth")
    settings = open_weights("a.pth").settings
    assert (settings["data.image_size"], settings["data.mean"]) == (32, [0.485, 0.456, 0.406])
    # The script was changed to make the model narrower, so the 3 heads that its name implies say nothing.
    assert gap(loaded("a.pth"), network, images()) == 0


def test_a_model_that_timm_does_not_know_still_brings_its_input():
    args = argparse.Namespace(model="vit_deit_tiny_patch16_224", mean=(0.5,) * 3, std=(0.2,) * 3)
    state = trained(VIT, size=48).state_dict()
    weights = foreign_weights(Path("a.pth"), {"model": state, "args": args})
    assert weights.settings == {"data.image_size": 48, "data.mean": [0.5] * 3, "data.std": [0.2] * 3}
    assert weights.guesses.keys() == {"data.image_size"}


def test_settings_of_other_libraries_beside_the_weights_are_passed_over():
    others = {"hyper_parameters": AttributeDict(lr=1, kind=Any), "seen": defaultdict(list, a=[1])}
    network = trained(VIT)
    torch.save({"state_dict": network.state_dict(), **others}, "a.ckpt")
    assert gap(loaded("a.ckpt"), network, images()) == 0


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("key", ["model", "state_dict", None])
def test_torchs_files_open_in_both_formats(key, is_zip):
    network = trained(VIT)
    state = {f"module.{name}": tensor for name, tensor in network.state_dict().items()}
    content = {key: state, "epoch": 3, "args": argparse.Namespace(lr=1), "best": torch.ones(())} if key else state
    torch.save(content, "a.pth", _use_new_zipfile_serialization=is_zip)
    assert gap(loaded("a.pth"), network, images()) == 0


def test_safetensors_open_under_any_name_and_in_half_precision():
    network = trained(VIT).bfloat16()
    safetensors.torch.save_file(network.state_dict(), "weights.bin")
    assert gap(loaded("weights.bin"), network.float(), images()) == 0


def test_a_checkpoint_of_another_lightning_module_opens():
    module = pl.LightningModule()
    module.model, module.model_ema = trained(VIT), ModelEmaV3(trained(VIT))
    module.criterion = torch.nn.CrossEntropyLoss(torch.ones(5))
    trainer = pl.Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(module)
    trainer.save_checkpoint("a.ckpt")
    assert gap(loaded("a.ckpt"), module.model, images()) == 0
    assert gap(loaded("a.ckpt", ema=True), module.model_ema, images()) == 0


@pytest.mark.parametrize(
    ("arch", "size", "guess"),
    [
        ("deit_tiny_patch16_224", 384, "deit_tiny_patch16_224"),
        ("deit_base_distilled_patch16_224", 224, "deit_base_distilled_patch16_224"),
        ("swin_base_patch4_window12_384", 384, "swin_base_patch4_window7_224"),
        ("resnet50", None, "resnet50"),
    ],
)
def test_the_usual_models_are_known_by_their_shapes(arch, size, guess):
    with torch.device("meta"):
        state = timm.create_model(arch, img_size=size).state_dict()
    settings = foreign_weights(Path("a.pth"), {"model": state}).settings
    assert (settings["model.arch"], settings.get("data.image_size")) == (guess, size)


def test_a_swin_that_timm_trained_at_384_px_keeps_its_window_of_7():
    network = timm.create_model(SWIN[0], img_size=384, **SWIN[1]).eval()
    timm.models._hub.save_for_hf(network, "model", safe_serialization=True)
    assert gap(rebuilt(open_weights("model")), network, images(384)) == 0


@pytest.mark.parametrize("form", ["zip", "legacy", "pickle"])
@pytest.mark.parametrize("function", [os.mkdir, os.makedirs])
def test_a_pickles_code_is_never_run(form, function, tmp_path):
    class Trap:
        def __reduce__(self):
            return function, (str(tmp_path / "ran"),)

    content = {"state_dict": trained(VIT).state_dict(), "args": argparse.Namespace(trap=Trap())}
    if form == "pickle":
        Path("a.pth").write_bytes(pickle.dumps(Trap(), 2))
    else:
        torch.save(content, "a.pth", _use_new_zipfile_serialization=form == "zip")
    with pytest.raises(InputError, match=f"needs .*{function.__name__} .* never runs"):
        open_weights("a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.9])
def test_a_file_that_was_cut_short_is_refused(form, kept):
    state = trained(VIT).state_dict()
    if form == "safetensors":
        safetensors.torch.save_file(state, "a")
    else:
        torch.save(state, "a", _use_new_zipfile_serialization=form == "zip")
    os.truncate("a", int(kept * os.path.getsize("a")))
    with pytest.raises(InputError, match="a is damaged"):
        open_weights("a")


def scripted(path):
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), path)


def archived(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("weights/model.pth", "")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (scripted, "TorchScript"),
        (archived, "archive of weights/model.pth"),
        (lambda path: torch.save({"a": torch.ones(1)}, path, pickle_protocol=4), "pickle_protocol"),
        (lambda path: Path(path).write_bytes(pickle.dumps({"model": {}}, 2)), "magic number"),
        (lambda path: Path(path).write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99)), "neither torch's"),
    ],
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(write, cause):
    write("a")
    with pytest.raises(InputError, match=f"a cannot be read as weights: .*{cause}") as caught:
        open_weights("a")
    assert "damaged" not in str(caught.value)


def test_a_run_gives_its_last_its_best_or_any_kept_step(tiny_run):
    shutil.copytree(tiny_run, "run")
    content = checkpoint("run") | {"global_step": 5}
    torch.save(content, "run/checkpoints/milestone-00000005.ckpt")
    assert open_weights("run", 5).origin.endswith("(step 5)")
    assert open_weights("run", "best").origin.endswith(f"best.ckpt (step {result('run')['best_step']})")
    assert open_weights("run", ema=True).tensors["head.bias"].equal(content["state_dict"]["ema.head.bias"])
    with pytest.raises(InputError, match=r"no checkpoint of step 7\. Choose from: 12, 5"):
        open_weights("run", 7)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("folder/a.pth", {"step": "best"}, "not a run folder"),
        ("folder/a.pth", {"ema": True}, "no moving average"),
        ("folder/scores.pth", {}, "no weights, only top1"),
        ("folder", {}, "Name one of its files: a.pth"),
        ("folder/b.pth", {}, "Did you mean"),
        ("google/vit-base-patch16-224", {}, "write hf-hub:google/vit-base-patch16-224"),
        ("resnet18", {}, "write hf-hub:timm/resnet18."),
        ("hf-hub:a/b/c", {}, "not a valid model name"),
    ],
)
def test_what_cannot_be_opened_is_refused_with_a_fix(name, options, message):
    os.mkdir("folder")
    torch.save(trained(VIT).state_dict(), "folder/a.pth")
    torch.save({"top1": 71.5}, "folder/scores.pth")
    with pytest.raises(InputError, match=message):
        open_weights(anchored_weights(name), **options)
