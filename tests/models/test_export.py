import json
import multiprocessing
import os
import re
import shutil
from pathlib import Path

import pytest
import timm
from PIL import Image

from pretrain.cli.main import main
from pretrain.errors import InputError
from pretrain.models import export as exporting
from pretrain.models.export import export
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.weights.opening import open_weights
from pretrain.settings.keys import flat_values
from pretrain.settings.schema import Settings
from tests.commands import PATIENCE_SECONDS, checkpoint, result
from tests.models.networks import RESNET, SWIN, VIT, gap, images, rebuilt, trained
from tests.samples import numbered_images

CLASSES = ["=1+1", "007", "猫", "dog", "eel"]


def of_a_run(model, size=32, channels=3, qk_norm=False):
    network = trained(model, 5, size, channels, qk_norm=qk_norm)
    settings = flat_values(Settings()) | {"model.arch": model[0], "model.arch_kwargs": model[1]}
    settings |= {"model.qk_norm": qk_norm, "data.image_size": size, "data.eval_crop": 0.8}
    settings |= {"data.mean": [0.3] * channels, "data.std": [0.2] * channels}
    return network, StoredWeights("run", network.state_dict(), None, settings, CLASSES, "0123abcd")


@pytest.mark.parametrize(
    ("model", "size", "channels", "qk_norm"),
    [
        (VIT, 48, 3, True),
        ((VIT[0], VIT[1] | {"patch_size": 7, "global_pool": "avg", "reg_tokens": 2}), 28, 1, False),
        (SWIN, 384, 3, False),
        (RESNET, 40, 1, False),
    ],
)
def test_plain_timm_and_init_from_get_the_same_model_back(model, size, channels, qk_norm):
    network, weights = of_a_run(model, size, channels, qk_norm)
    assert export(weights, "card", Path("out")) == 0
    theirs, batch = timm.create_model("local-dir:out", pretrained=True).eval(), images(size, channels)
    assert gap(theirs, network, batch) == 0
    inputs = timm.data.resolve_model_data_config(theirs)
    assert (tuple(inputs["input_size"]), inputs["crop_pct"]) == ((channels, size, size), 0.8)
    assert (list(inputs["mean"]), theirs.pretrained_cfg["label_names"]) == ([0.3] * channels, CLASSES)
    again = open_weights("out")
    assert (again.classes, again.train_fingerprint) == (CLASSES, "0123abcd")
    assert "window_size" not in again.settings["model.arch_kwargs"]  # so it follows the next image size
    assert gap(rebuilt(again), network, batch) == 0


def test_transformers_loads_an_export_with_its_classes_and_preprocessing():
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    network, weights = of_a_run(VIT)
    export(weights, "card", Path("out"))
    theirs = AutoModelForImageClassification.from_pretrained("out")
    assert gap(lambda batch: theirs(batch).logits, network, images()) == 0
    assert list(theirs.config.id2label.values()) == CLASSES
    pixels = AutoImageProcessor.from_pretrained("out")(Image.new("RGB", (50, 60)))["pixel_values"]
    assert (pixels.shape, pixels.mean().item()) == ((1, 3, 32, 32), pytest.approx(-0.3 / 0.2))


def test_an_epsilon_that_timm_cannot_hold_is_measured_and_comes_back():
    network, weights = of_a_run((VIT[0], VIT[1] | {"layer_norm_eps": 0.1}))
    assert export(weights, "card", Path("out")) > 1e-4
    assert gap(rebuilt(open_weights("out")), network, images()) == 0


def test_an_export_of_a_newer_format_is_refused():
    export(of_a_run(VIT)[1], "card", Path("out"))
    config = json.loads(Path("out/config.json").read_text())
    config["pretrain"]["format"] = 3
    Path("out/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="newer pretrain"):
        open_weights("out")


def paused_export(weights):
    """A process that has written its draft, and a pipe that lets it go on."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def work():
        exporting._gap_to_timm = lambda *_: theirs.send("written") or theirs.recv()
        export(weights, "the first", Path("out"))

    (process := context.Process(target=work, daemon=True)).start()
    assert ours.poll(PATIENCE_SECONDS)
    return process, ours


def test_the_next_export_removes_a_killed_ones_draft_and_nothing_of_the_users():
    weights = of_a_run(VIT)[1]
    process, _ = paused_export(weights)
    process.kill(), process.join()
    assert len(list(Path("out").glob(".export-*/model.safetensors"))) == 1
    for name, mode in {".export-a_9xk2pq": 0o700, ".export-previous": 0o755, ".export-notes": 0o700}.items():
        Path("out", name).mkdir(mode)
        Path("out", name).chmod(mode)
        Path("out", name, "model.safetensors").touch()
    export(weights, "card", Path("out"))
    assert sorted(path.name for path in Path("out").glob(".*")) == [".export-notes", ".export-previous"]


def test_of_two_exports_at_once_the_second_waits_and_replaces_nothing_unasked(monkeypatch):
    weights = of_a_run(VIT)[1]
    process, pipe = paused_export(weights)
    monkeypatch.setattr(exporting, "print", lambda *_, **__: pipe.send(0.0), raising=False)  # as it says that it waits
    with pytest.raises(InputError, match="already has"):
        export(weights, "the second", Path("out"))
    process.join()
    assert (process.exitcode, Path("out/README.md").read_text()) == (0, "the first")
    assert not list(Path("out").glob(".*"))


def test_an_export_follows_the_umask_and_replaces_nothing_unasked(tiny_run, capsys):
    before = os.umask(0o027)
    try:
        assert main(["export", str(tiny_run), "out"]) == 0
    finally:
        os.umask(before)
    modes = {path.name: path.stat().st_mode & 0o777 for path in Path("out").iterdir()}
    assert modes == {"model.safetensors": 0o640, "config.json": 0o640, "README.md": 0o640}
    assert main(["export", str(tiny_run), "out", "--ema"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main(["export", str(tiny_run), "out", "--ema", "--step", "best", "--overwrite"]) == 0
    average = checkpoint(tiny_run, "best.ckpt")["state_dict"]["ema.head.weight"]
    assert open_weights("out").tensors["head.weight"].equal(average)
    assert f"{result(tiny_run)['ema_top1']:.2f}%" in Path("out/README.md").read_text()
    assert not {"tag", "license"} & json.loads(Path("out/config.json").read_text())["pretrained_cfg"].keys()


def test_the_card_has_the_recipe_the_results_the_interventions_and_code_that_runs(tiny_run, capsys):
    shutil.copytree(tiny_run, "run")
    rollback = {"action": "rollback", "step": 7, "message": "NaN in ```<b>blocks.1."}
    Path("run/result.json").write_text(json.dumps(result("run") | {"interventions": [rollback]}))
    assert main(["export", "run", "THIS_FOLDER"]) == 0
    card = Path("THIS_FOLDER/README.md").read_text()
    assert "````text\nstep 7: rollback: NaN in ```<b>blocks.1.\n````" in card
    assert f"| 12 | {result('run')['top1']:.2f}% |" in card
    assert "global_batch_size: 10" in card
    assert str(tiny_run) not in card
    Image.fromarray(numbered_images(1)[0][0]).save("image.jpg")
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert capsys.readouterr().out.splitlines()[-1] in checkpoint("run")["pretrain"]["classes"]
