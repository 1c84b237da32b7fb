"""Weights from a stranger run no code, open no other file, and cannot ask for far more memory than they take."""

import json
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from pretrain.cli.main import main
from pretrain.errors import InputError
from pretrain.models.formats.checkpoint import CHECKPOINT_FORMAT
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.weights.opening import open_weights
from pretrain.models.weights.outline import outline_of
from tests.commands import TINY, checkpoint, fit
from tests.data.mutations import PAST_THE_BOUND, bounded
from tests.models.networks import VIT, gap, images, rebuilt, trained
from tests.samples import write_hollow

TOO_LARGE = [{"depth": 10**9}, {"depth": 30_000}, {"embed_dim": 30_000}, {"embed_dim": 30_000, "in_chans": 3}]


def validation(weights, capsys):
    """What a command says that must exit 2. A dry run stays in this process."""
    assert main(["validate", "--model.init_from", weights, "--data.val", "visualatom-1k", "--dry_run"]) == 2
    return capsys.readouterr().err


def model_folder(model_args=None, **config):
    Path("model").mkdir()
    safetensors.torch.save_file(trained(VIT).state_dict(), "model/model.safetensors")
    arguments = VIT[1] | {"img_size": 32} | (model_args or {})
    Path("model/config.json").write_text(json.dumps({"architecture": VIT[0], "model_args": arguments, **config}))
    return "model"


def altered(run_dir, settings=None, **record):
    content = checkpoint(run_dir)
    content["pretrain"]["settings"] |= settings or {}
    content["pretrain"] |= record
    torch.save(content, "a.ckpt")
    return "a.ckpt"


@pytest.mark.parametrize(
    ("model_args", "config", "message"),
    [
        *((arguments, {}, "far larger") for arguments in TOO_LARGE[:3]),
        ({"img_size": 8000}, {}, "images of over 2,048 px"),
        ({"in_chans": 10**11}, {}, "does not describe its weights"),
        ({}, {"num_classes": 10**11, "label_names": {}}, "does not describe its weights"),
        ({"device": "cpu", "depth": 3}, {}, "device is not supported"),
    ],
)
def test_a_models_folder_cannot_ask_for_a_huge_model(model_args, config, message, capsys):
    assert message in validation(model_folder(model_args, **config), capsys)


def test_a_swin_at_a_large_image_size_is_not_taken_for_a_larger_model():
    with torch.device("meta"):
        weights = StoredWeights("a", timm.create_model(arch := "swinv2_tiny_window16_256").state_dict())
    assert outline_of(weights, {"model.arch": arch, "data.image_size": 896})


def test_a_models_folder_cannot_have_timm_open_another_file():
    other = {"checkpoint_path": "other.pth", "pretrained": True, "pretrained_cfg_overlay": {"file": "other.pth"}}
    weights = open_weights(model_folder(other, pretrained_cfg={"file": "other.pth"}))
    assert rebuilt(weights).head.weight.equal(weights.tensors["head.weight"])


@pytest.mark.parametrize(("text", "message"), [("[" * 10**5, "recursion"), (None, "over 64 MB")], ids=["deep", "long"])
def test_a_config_without_bounds_is_refused(text, message):
    config = Path(model_folder(), "config.json")
    config.write_text(text) if text else write_hollow(config, PAST_THE_BOUND)
    with pytest.raises(InputError, match=message), bounded():
        open_weights("model")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(TOO_LARGE[3], "far larger"), ({"checkpoint_path": "b"}, "cannot load"), ({"pretrained": 1}, "cannot load")],
)
def test_nor_can_a_checkpoint_of_ours_in_any_command(arguments, message, tiny_run, capsys):
    path = altered(tiny_run, {"model.arch_kwargs": {"patch_size": 7, **arguments}})
    assert message in validation(path, capsys)
    assert main(["export", path, "out"]) == 2
    assert message in capsys.readouterr().err
    fork = ["--model.init_from", path, "--ckpt_path", path, "--data.train", "visualatom-1k", "--trainer.max_steps=20"]
    assert main(["fit", *fork, "--dry_run"]) == 2
    assert message in capsys.readouterr().err


def test_the_code_that_a_checkpoint_or_its_folder_names_is_never_imported(tiny_run):
    Path("trap.py").write_text("open('ran', 'w')")
    code = {"class_path": "trap.Code"}
    named = {"model.class_path": "trap.Code", "trainer.callbacks": [code], "trainer.logger": code, "data.train": code}
    Path("theirs/checkpoints").mkdir(parents=True)
    Path(altered(tiny_run, named)).rename("theirs/checkpoints/last.ckpt")
    Path("theirs/config.yaml").write_text("model: {class_path: trap.Code}")
    fit("run", "--model.init_from", "theirs", "--trainer.max_steps", 1)
    assert main(["validate", *map(str, TINY), "--model.init_from", "theirs", "--dry_run"]) == 0
    assert main(["export", "theirs", "out"]) == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize("arch", [{"class_path": "trap.Code"}, '{"class_path": "trap.Code"}', "trap.Code"])
def test_nor_is_a_network_that_a_checkpoint_or_its_export_names(arch, tiny_run, capsys):
    Path("trap.py").write_text("open('ran', 'w')")
    path = altered(tiny_run, {"model.arch": arch})
    Path("theirs/checkpoints").mkdir(parents=True)
    Path("theirs/checkpoints/last.ckpt").write_bytes(Path(path).read_bytes())
    assert main(["export", path, "out"]) == (0 if isinstance(arch, dict) else 2)
    for weights in (path, "out"):
        validation(weights, capsys)
        for more in ([], ["--ckpt_path", path], ["--run_dir", "theirs"]):
            assert main(["fit", "--model.init_from", weights, "--data.train", "visualatom-1k", *more, "--dry_run"]) == 2
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"format": CHECKPOINT_FORMAT + 1, "classes": None}, r"newer pretrain \(format \d+\)\. Upgrade"),
        ({"format": "one"}, "its format is not as pretrain writes it"),
        ({"classes": 10**11}, "its classes is not as"),
    ],
)
def test_a_checkpoint_of_a_newer_or_no_known_form_is_refused(record, message, tiny_run):
    with pytest.raises(InputError, match=message):
        open_weights(altered(tiny_run, **record))


def endless():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.zeros(1).expand(10**11), "over 16 times its size"),
        (lambda: ["x" * 10**5] * 10**4, "over 16 times its size"),
        (lambda: [[0] * 10**3] * 10**4, "over 2,000,000 values"),
        (endless, "nested over 64 deep"),
    ],
    ids=["one number", "one text", "one list", "a loop"],
)
def test_a_small_file_that_repeats_itself_without_end_is_refused(make, message):
    torch.save({"head.weight": make()}, "a.pth")
    with pytest.raises(InputError, match=message):
        open_weights("a.pth")


def compress(content):
    torch.save(content, "plain.pth")
    with zipfile.ZipFile("plain.pth") as plain, zipfile.ZipFile("a.pth", "w", zipfile.ZIP_DEFLATED, True, 1) as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))


def test_a_compressed_file_is_read_rightly_unless_it_unpacks_to_far_more():
    network = trained(VIT)
    compress({"model": network.state_dict(), "args": {"model": VIT[0], "model_kwargs": VIT[1]}})
    assert gap(rebuilt(open_weights("a.pth")), network, images()) == 0
    compress({"head.weight": torch.zeros(80 << 20, dtype=torch.uint8)})
    with pytest.raises(InputError, match="unpacks to over 16 times"):
        open_weights("a.pth")
