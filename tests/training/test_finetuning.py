import argparse
import os
import shutil
from pathlib import Path

import pytest
import torch

from pretrain.cli.main import main
from pretrain.errors import InputError
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.weights import opening
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.training.inheritance import FOR_INFERENCE, FOR_TRAINING, inherit
from tests.commands import TINY, checkpoint, fit, pretrain, printed_scores, result
from tests.models.networks import SWIN, trained
from tests.samples import numbered_images, write_folders

STORED = {
    "model.arch": "vit_base_patch16_224",
    "model.arch_kwargs": {"depth": 2, "layer_norm_eps": 1e-12},
    "model.qk_norm": True,
    "data.image_size": 384,
    "data.mean": [0.5],
    "data.std": [0.25],
}


def inherited(flags="", keys=FOR_TRAINING, stored=STORED):
    return inherit(StoredWeights("old", {}, settings=stored), keys, resolve(layers_from(flags.split())))


def test_weights_bring_their_model_and_normalisation_beneath_what_the_user_wrote():
    settings, notes = inherited("--data.mean [0.5] --data.std [0.1] --model.arch_kwargs.fc_norm true")
    assert (settings.data.mean, settings.data.std, settings.data.image_size) == ((0.5,), (0.1,), 384)
    assert settings.model.arch_kwargs == STORED["model.arch_kwargs"] | {"fc_norm": True}
    assert "data.std is [0.1], but the weights were trained with [0.25]" in notes
    data = inherited("--data.image_size 224", FOR_INFERENCE).settings.data
    assert (data.std, data.image_size) == ((0.25,), 224)


def test_another_arch_takes_only_the_epsilon():
    model = inherited("--model.arch deit_base_patch16_224").settings.model
    assert (model.arch_kwargs, model.qk_norm) == ({"layer_norm_eps": 1e-12}, False)


def test_stored_settings_cannot_name_code():
    code = {"class_path": "some.Code"}
    stored = STORED | {"model.class_path": "some.Code", "data.val": code, "trainer.callbacks": [code]}
    assert "some.Code" not in repr(inherited(keys=FOR_INFERENCE, stored=stored).settings)


def test_fit_opens_its_first_weights_once(tiny_run, monkeypatch):
    opened, real = [], opening.open_weights
    monkeypatch.setattr(opening, "open_weights", lambda *arguments: opened.append(arguments) or real(*arguments))
    assert main(["fit", *map(str, TINY), "--model.init_from", str(tiny_run), "--dry_run"]) == 0
    assert len(opened) == 1


def test_weights_that_name_no_model_ask_for_one():
    with pytest.raises(InputError, match=r"Set model\.arch"):
        inherited(stored={})


def test_a_swin_of_timms_script_goes_to_384_px_and_resumes_without_its_file():
    args = argparse.Namespace(model=SWIN[0], model_kwargs=SWIN[1], mean=[0.5] * 3, std=[0.5] * 3)
    torch.save({"arch": SWIN[0], "args": args, "state_dict": trained(SWIN, 3, 224).state_dict()}, "a.pth.tar")
    data = ["--data.train", write_folders(Path("photos"), *numbered_images(6)), "--data.global_batch_size", 2]
    flags = ["fit", "--run_dir", "run", "--model.init_from", "a.pth.tar", *data, "--data.image_size", 384]
    output = pretrain(*flags, "--trainer.max_steps", 1).output
    assert all(part in output for part in ("window 12", "a new head", "resized 6 bias tables", "data.mean [0.5, 0.5"))
    os.remove("a.pth.tar")
    assert "continues from step 1" in pretrain(*flags, "--trainer.max_steps", 2).output
    saved = checkpoint("run")
    assert len(saved["state_dict"]["network.layers.0.blocks.0.attn.relative_position_bias_table"]) == 23**2
    assert saved["pretrain"]["settings"]["data.mean"] == [0.5] * 3


def test_a_vit_of_transformers_is_fine_tuned_into_a_model_that_timm_reproduces(capsys):
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    ViTModel(ViTConfig(**sizes, image_size=8, patch_size=4, layer_norm_eps=0.01)).save_pretrained("theirs")
    data = ["--data.train", write_folders(Path("photos"), *numbered_images(6)), "--data.global_batch_size", 2]
    output = pretrain("fit", "--run_dir", "run", "--model.init_from", "theirs", *data, "--trainer.max_steps", 1).output
    assert all(part in output for part in (", 8 px", "timm's LayerNorm epsilon"))
    assert main(["export", "run", "out"]) == 0
    assert capsys.readouterr().out.endswith("logits differ by 0\n")


def test_the_step_and_average_that_a_run_began_from_do_not_choose_its_own_weights(tiny_run):
    shutil.copytree(tiny_run, "first")
    start = ["--model.init_from", "first", "--model.init_from_step", 12, "--model.init_from_ema"]
    output = fit("run", *start, "--trainer.max_steps", 2).output
    assert "EMA of" in output
    assert "its head, since the training data has the same names" in output
    scores = printed_scores(pretrain("validate", *TINY, "--run_dir", "run", *start))
    assert scores["val_loss"] == pytest.approx(result("run")["val_loss"])
