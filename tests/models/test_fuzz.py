"""Damaged weights, and descriptions of them in any shape, are refused as bad input or loaded. See data/test_fuzz.py."""

import io
import json
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from pretrain.models.formats.class_names import read_class_names
from pretrain.models.formats.model_folder import read_config
from pretrain.models.formats.tensor_files import DamagedCheckpointError, read_tensor_file
from pretrain.models.network import network_for
from pretrain.models.weights.heads import choose_head
from pretrain.models.weights.loading import load_weights
from pretrain.models.weights.opening import weights_of
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.training.inheritance import FOR_INFERENCE, inherit
from tests.commands import checkpoint
from tests.data.mutations import fuzz, mutated, reshaped
from tests.models.networks import SWIN, VIT, trained

CLASSES = ["ant", "bee", "cat"]
INPUT = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.2] * 3, "crop_pct": 0.9, "interpolation": "bicubic"}


def fuzz_loading(write, sound, classes=CLASSES):
    """`write` stores a description, and returns what model.init_from is then."""

    def load(description):
        given = resolve(layers_from(["--model.init_from", write(description)]))
        weights = weights_of(given.settings.model)
        settings, _ = inherit(weights, FOR_INFERENCE, given)
        network = network_for(settings, len(classes))
        load_weights(network, weights, choose_head(weights, classes, "", None).rows)

    load(sound)
    fuzz(lambda draws: load(reshaped(sound, draws)))


def into_folder(files):
    for path in Path("model").glob("*.json"):
        path.unlink()
    for name, content in files.items():
        Path("model", name).write_text(json.dumps(content))
    return "model"


def test_a_damaged_file_is_refused_or_has_the_tensors_that_its_checksums_vouch_for():
    state = {"head.weight": torch.arange(6.0).view(2, 3), "head.bias": torch.ones(2)}
    files = [io.BytesIO() for _ in range(3)]
    np.savez(files[0], **{name: tensor.numpy() for name, tensor in state.items()})
    torch.save(state, files[1])
    torch.save({"model": state, "args": Namespace(lr=1)}, files[2], _use_new_zipfile_serialization=False)
    files = [*(file.getvalue() for file in files), safetensors.torch.save(state)]

    def case(draws):
        Path("a").unlink(missing_ok=True)
        Path("a").write_bytes(mutated(sound := draws.choice(files), draws, [b"PK", b"\x80", b"{", b'"', b"\xff"]))
        try:
            content = read_tensor_file(Path("a"), verify=True)
        except MemoryError:  # for a string's length, torch's oldest format asks for address space that `fuzz` denies
            assert sound is files[2]
            return "refused"
        assert sound not in files[:2] or all(state[name].equal(tensor) for name, tensor in content.items())
        return None

    fuzz(case)


def test_a_lost_stretch_of_a_checkpoint_is_damage_and_no_fault_of_the_disk():
    torch.save({"weight": torch.ones(99)}, "a")
    with zipfile.ZipFile("a") as theirs, zipfile.ZipFile(file := io.BytesIO(), "w") as plain:
        for name in theirs.namelist():
            plain.writestr(name, theirs.read(name))
    Path("b").write_bytes(file.getvalue()[:100] + file.getvalue()[130:])
    with pytest.raises(DamagedCheckpointError, match="b is damaged"):
        read_tensor_file(Path("b"), verify=True)


def test_a_config_of_timms_or_of_an_export():
    Path("model").mkdir()
    safetensors.torch.save_file(state := trained(VIT, 3).state_dict(), "model/part.safetensors")
    ours = {"format": 2, "value_range": [0, 255], "train_fingerprint": "a", "layer_norm_eps": 1e-5}
    config = {"architecture": VIT[0], "num_classes": 3, "label_names": CLASSES, "global_pool": "token"}
    config |= {"model_args": VIT[1] | {"img_size": 32, "in_chans": 3}, "pretrained_cfg": INPUT, "pretrain": ours}
    index = {"weight_map": {next(iter(state)): "part.safetensors"}}
    fuzz_loading(into_folder, {"config.json": config, "model.safetensors.index.json": index})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_windows_saved_is_read(encoding):
    config = {"architecture": VIT[0], "label_names": ["猫", "möwe"]}
    Path("config.json").write_text(json.dumps(config, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert read_config(Path("config.json")) == config


def test_a_config_and_a_preprocessor_of_transformers():
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = ViTConfig(**sizes, image_size=32, id2label=dict(enumerate(CLASSES)))
    ViTForImageClassification(config).save_pretrained("model")
    preprocessor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 2, "rescale_factor": 1 / 255}
    preprocessor |= {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}, "do_center_crop": True}
    config = json.loads(Path("model/config.json").read_text())
    fuzz_loading(into_folder, {"config.json": config, "preprocessor_config.json": preprocessor})


SWINS = {"EMBED_DIM": 8, "DEPTHS": [2, 2, 1, 1], "NUM_HEADS": [1, 2, 2, 4], "WINDOW_SIZE": 7, "PATCH_SIZE": 4}
SCRIPTS = {
    "timm": (VIT, {"args": {"model": VIT[0], "model_kwargs": VIT[1], "gp": None, **INPUT}, "classes": CLASSES}),
    "swin": (SWIN, {"config": {"MODEL": {"TYPE": "swin", "SWIN": SWINS}, "DATA": {"IMG_SIZE": 32}, "TEST": {}}}),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_what_a_training_script_stores_beside_its_weights(script):
    model, sound = SCRIPTS[script]
    state = trained(model, 3).state_dict()

    def write(description):
        Path("a.pth").unlink(missing_ok=True)
        torch.save({"model": state, **description}, "a.pth")
        return "a.pth"

    fuzz_loading(write, sound)


def test_the_record_in_a_checkpoint_of_ours(tiny_run):
    content = checkpoint(tiny_run)
    record, state = content["pretrain"], content["state_dict"]
    settings = {key: value for key, value in record["settings"].items() if key in FOR_INFERENCE}

    def write(description):
        Path("a.ckpt").unlink(missing_ok=True)
        torch.save({"state_dict": state, "global_step": 1, "pretrain": record | description}, "a.ckpt")
        return "a.ckpt"

    fuzz_loading(write, {"settings": settings, "classes": record["classes"], "format": 1}, record["classes"])


def test_a_list_of_classes_is_refused_or_gives_different_names():
    forms = [CLASSES, dict(enumerate(CLASSES)), {"ant": 0, "bee": 1}, {"0": ["n1", "ant"], "1": ["n2", "bee"]}]

    def case(draws):
        if draws.random() < 0.5:
            (path := Path("a.json")).write_text(json.dumps(reshaped(draws.choice(forms), draws)))
        else:
            (path := Path("a.txt")).write_bytes(mutated(b'ant\r\n"bee, wild"\r\ncat\r\n', draws, [b'"', b"\n", b"\r"]))
        names = read_class_names(path)
        assert all(isinstance(name, str) and name for name in names)
        assert path.suffix == ".json" or "\0" not in "".join(names)
        assert len(set(names)) == len(names)

    fuzz(case)
