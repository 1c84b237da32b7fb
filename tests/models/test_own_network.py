"""A network, a LightningModule or an objective of the user's own goes through every command."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from pretrain.models.formats.stored import under
from tests.commands import TINY, checkpoint, fit, pretrain, printed_scores, result, weight_gap
from tests.models import own
from tests.models.networks import gap, images, view_for
from tests.samples import numbered_images

VAL = ["--data.val", "visualatom-1k"]
OTHER_CLASSES = ["--data.train.init_args.classes", 3]


def arch(name, **arguments):
    spec = {"class_path": f"{own.__name__}.{name}", "init_args": arguments}
    return ["--model.arch", json.dumps(spec), "--model.drop_path", 0]


PLAIN = arch("Plain", width=5)
BRIGHTNESS = ["--objective.class_path", f"{own.__name__}.Brightness"]


@pytest.fixture
def image():
    Image.fromarray(pixels := numbered_images(1)[0][0]).save("image.png")
    shutil.copy("image.png", "image.jpg")  # as the card calls it
    return view_for({"data.image_size": 14}, np.array(Image.fromarray(pixels).convert("RGB")))


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    fit(run := tmp_path_factory.mktemp("plain") / "run", *PLAIN, "--checkpoint.milestone_steps", "[5]")
    return run


def holding(network, run):
    network.load_state_dict(under("network.", checkpoint(run)["state_dict"]))
    return network.eval()


def predicted(*flags):
    pretrain("predict", *flags, "--predict.images", "image.png", "--predict.output", "out.npy", "--predict.overwrite")
    return torch.from_numpy(np.load("out.npy"))


def model_of_the_card():
    exec(re.search(r"```python\n(.*?)```", Path("THIS_FOLDER/README.md").read_text(), re.DOTALL)[1], names := {})
    return names["model"]


def test_a_plain_module_resumes_is_scored_and_gives_its_features(plain_run, image):
    fit("fork", *PLAIN, "--ckpt_path", next(plain_run.glob("checkpoints/milestone-*5.ckpt")))
    assert weight_gap("fork", plain_run) == 0
    config = ["--config", plain_run / "config.yaml"]
    assert printed_scores(pretrain("test", *config))["val_loss"] == pytest.approx(result(plain_run)["val_loss"])
    expected = holding(own.Plain(6, 3, 5), plain_run).embed(image)
    assert torch.allclose(predicted(*config, "--predict.features"), expected, atol=1e-5)


def test_its_export_loads_by_the_card_and_is_fine_tuned_under_a_new_head(plain_run, image, says):
    assert "README.md has the lines" in says("export", plain_run, "THIS_FOLDER")
    assert gap(model_of_the_card(), holding(own.Plain(6, 3, 5), plain_run), images(14)) == 0
    for weights in (plain_run, "THIS_FOLDER"):
        flag = shlex.split(says("validate", "--model.init_from", weights, *VAL, expect=2).rpartition(" add ")[2])
        assert flag[0] == "--model.arch"
        assert re.search(
            r"Plain: [\d,]+ parameters, 14 px", says("validate", *TINY, "--model.init_from", weights, *flag)
        )
    other = says("fit", *TINY, *arch("Plain"), "--model.init_from", plain_run, expect=2)
    assert all(part in other for part in ("does not fit", '"width": 5'))
    fit("probe", *PLAIN, *OTHER_CLASSES, "--model.init_from", "THIS_FOLDER", "--model.linear_probe")
    before, after = (checkpoint(run)["state_dict"] for run in (plain_run, "probe"))
    assert {name for name in after if not after[name].equal(before[name])} == {"network.out.weight", "network.out.bias"}
    assert len(after["network.out.weight"]) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*PLAIN, "--model.layer_decay", 0.5], "needs the method group_matcher"),
        ([*PLAIN, "--model.activation_checkpointing"], "needs the method set_grad_checkpointing"),
        ([*PLAIN, "--model.drop_path", 0.1], "Set model.drop_path to 0"),
        ([*PLAIN, "--model.qk_norm"], "model.arch.init_args"),
        ([*arch("Prototypes"), "--model.linear_probe"], "needs the method get_classifier"),
        (arch("Plain", num_classes=6), "Leave model.arch.init_args.num_classes out"),
        (arch("Plain", widht=6), "Did you mean width"),
        (arch("Fixed"), r"gives \[2, 1000\].*a num_classes argument"),
        (arch("Fixed", inputs=-1), r"cannot make .*Fixed.*own\.py:\d+"),
        (arch("Broken"), r"cannot take images.*own\.py:\d+.*missing"),
        (["--model.arch.class_path", "pathlib.Path"], "must be a subclass of Module"),
    ],
)
def test_what_a_network_cannot_do_is_refused_before_training(flags, message, says):
    assert re.search(message, says("fit", *TINY, *flags, expect=2))


def test_a_head_that_is_no_layer_is_kept_but_never_passed_off_as_new(says):
    fit("run", *(flags := arch("Prototypes")), "--trainer.max_steps", 1)
    assert "with its head" in says("fit", *TINY, *flags, "--model.init_from", "run")
    assert "get_classifier" in says("fit", *TINY, *flags, "--model.init_from=run", "--model.keep_head=false", expect=2)


def test_a_subclass_that_replaces_the_network_and_adds_to_it_is_scored_whole(image, says):
    fit("run", "--model.class_path", f"{own.__name__}.Replacing", "--model.ema_decay", 0.5)
    scores = printed_scores(pretrain("validate", "--config", "run/config.yaml"))
    assert scores == pytest.approx({name: result("run")[name] for name in (*scores, "ema_val_loss")})
    network, after = holding(own.Plain(6, 3), "run"), under("after.", checkpoint("run")["state_dict"])
    logits = torch.nn.functional.linear(network(image), **after)
    assert torch.allclose(predicted("--config", "run/config.yaml"), logits.softmax(1), atol=1e-5)
    for flags in (VAL, TINY):
        refusal = says("validate", "--model.init_from", "run", *flags, expect=2)
        assert "--model.class_path tests.models.own.Replacing" in refusal
    assert "no part of the network: after.weight, after.bias" in says("export", "run", "out")
    assert "after.weight" in says("validate", "--config", "run/config.yaml", "--model.init_from", "out", expect=2)
    old = checkpoint("run")
    del old["pretrain_own_code"]  # as release 0.1.0 wrote it
    torch.save(old, "old.ckpt")
    says("export", "old.ckpt", "old")
    assert Path("old/model.safetensors").read_bytes() == Path("out/model.safetensors").read_bytes()


def test_a_run_that_does_not_classify_is_scored_by_its_objective_and_exports_its_backbone(image, says):
    from transformers import AutoModel

    fit("run", *BRIGHTNESS, "--model.fp32_modules", "[objective.head]")
    scores = printed_scores(pretrain("validate", "--config", "run/config.yaml"))
    assert scores == pytest.approx({name: result("run")[name] for name in ("val_loss", "val_samples")})
    assert "run/config.yaml" in says("validate", "--model.init_from", "run", *VAL, expect=2)
    for flags in (["--model.init_from", "run"], ["--config", "run/config.yaml"]):
        assert "--predict.features" in says("predict", *flags, "--predict.images", "image.png", expect=2)
    said = says("export", "run", "THIS_FOLDER")
    assert all(part in said for part in ("features differ by 0", "objective.head.weight"))
    row = f"| 12 | {result('run')['effective_rank']:.1f} | {scores['val_loss']:.4f} | 18 |"
    assert row in Path("THIS_FOLDER/README.md").read_text()
    sizes = {"patch_size": 7, "embed_dim": 32, "depth": 2, "num_heads": 2, "img_size": 14, "num_classes": 0}
    backbone = holding(timm.create_model("vit_tiny_patch16_224", **sizes), "run")
    assert gap(model_of_the_card(), backbone, images(14)) == 0
    assert gap(lambda batch: AutoModel.from_pretrained("THIS_FOLDER")(batch).pooler_output, backbone, images(14)) == 0
    assert torch.allclose(predicted("--model.init_from", "run", "--predict.features"), backbone(image), atol=1e-5)
    assert "a new head; left out objective.head.weight" in says("fit", *TINY, "--model.init_from", "run")
    assert "also took objective.head.weight" in says("fit", *TINY, *BRIGHTNESS, "--model.init_from", "run")
    assert "with a new head" in says("fit", *TINY, "--model.init_from", "THIS_FOLDER")


def test_a_plain_module_loses_its_head_for_such_an_objective_and_gets_one_back(plain_run, image, says):
    fit("run", *PLAIN, *BRIGHTNESS, "--model.init_from", plain_run, "--trainer.max_steps", 1)
    assert "network.out.weight" not in checkpoint("run")["state_dict"]
    says("export", "run", "THIS_FOLDER")
    assert model_of_the_card()(image).shape == (1, 5)
    flags = [*PLAIN, "--model.init_from", "THIS_FOLDER"]
    assert "5 features" in says("predict", *flags, "--predict.images", "image.png", "--predict.features")
    assert "with a new head" in says("fit", *TINY, *flags)
