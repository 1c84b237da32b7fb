"""What each release offered and stored still works. When one of these fails, mend the code, never the records."""

import json
import os
import re
import shutil
import socket
import tarfile
import uuid
from pathlib import Path

import pytest
import timm
import torch

from pretrain.cli.main import main
from pretrain.data.opening import open_source
from pretrain.data.shards.index import INDEX_FORMAT
from pretrain.jobs.records import past_jobs
from pretrain.runs.folder import RunFolder
from pretrain.tuning.study import Study
from tests.commands import checkpoint, events, pretrain, printed_scores, refusal, result, weight_gap
from tests.released.interface import interface
from tests.released.record import MADE_IN, NEWER_RECIPES, RECIPES, RECORDS

RELEASES = sorted(path.stem for path in RECORDS.glob("*.txt"))
STATE = Path("runs/campaigns/table/_campaign/state.json")


@pytest.fixture(params=RELEASES)
def _stored(request, tmp_path):
    """The release's files, as if it had made them here."""
    with tarfile.open(RECORDS / f"{request.param}.tar.gz") as tar:
        tar.extractall(filter="data")
    for path, time in json.loads(Path("times.json").read_text()).items():
        index = Path("shards/.pretrain-index", f"{Path(path).name}.v1").read_bytes()
        # A shard that has its old inode, by chance, would pass for one that was changed in place.
        while os.stat(path).st_ino.to_bytes(8, "little") in index:
            os.rename(path, spare := tmp_path / uuid.uuid4().hex)
            shutil.copy(spare, path)
        os.utime(path, ns=(time, time))
    for path in (STATE, *Path().rglob("*.yaml")):
        text = path.read_text().replace(str(MADE_IN), str(tmp_path))
        path.write_text(re.sub(r'"host": "[^"]*"', f'"host": "{socket.gethostname()}"', text))


stored = pytest.mark.usefixtures("_stored")
stored_since_0_2_0 = pytest.mark.parametrize("_stored", RELEASES[1:], indirect=True)


def test_no_released_name_is_gone():
    released = {line for release in RELEASES for line in (RECORDS / f"{release}.txt").read_text().splitlines()}
    assert "setting model.lr" in released
    assert not released - interface()


def _goes_on_to(unbroken, recipe):
    stopped = f"{unbroken}-stopped"
    before = events(stopped, "metrics")
    assert weight_gap(stopped, unbroken) > 1e-2
    assert "continues from step" in pretrain("fit", *recipe, "--run_dir", stopped).output
    assert weight_gap(stopped, unbroken) < 1e-4
    assert events(stopped, "metrics")[: len(before)] == before


@stored
@pytest.mark.parametrize("name", RECIPES)
def test_a_stopped_run_goes_on_to_the_weights_that_its_release_reached(name):
    _goes_on_to(f"runs/{name}", RECIPES[name])


@stored
@stored_since_0_2_0
@pytest.mark.parametrize("name", NEWER_RECIPES)
def test_so_does_one_of_a_newer_kind(name):
    _goes_on_to(f"newer/{name}", NEWER_RECIPES[name])


@stored
@stored_since_0_2_0
def test_an_export_for_16_bit_images_with_several_labels_gives_the_stored_score():
    scores = printed_scores(pretrain("validate", "--model.init_from", "deep-model", "--data.val", "tagged"))
    assert scores["map"] == pytest.approx(result("newer/deep-multi-label")["map"], abs=1e-3)


@stored
def test_a_finished_run_and_its_export_give_the_stored_score():
    assert "finished" in pretrain("fit", "--config", "runs/on-formula/config.yaml").output
    assert len(events("runs/on-formula", "attempt_start")) == 1
    for weights in ("runs/on-formula", "model"):
        scores = printed_scores(pretrain("validate", "--config", "small.yaml", "--model.init_from", weights))
        assert scores["val_loss"] == pytest.approx(result("runs/on-formula")["val_loss"], abs=1e-4)
    exported = timm.create_model("local-dir:model", pretrained=True)
    assert torch.equal(exported.head.weight, checkpoint("runs/on-formula")["state_dict"]["network.head.weight"])


@stored
def test_shards_open_whole_and_keep_their_index():
    indexes = {path: path.stat().st_ino for path in Path("shards/.pretrain-index").glob(f"*.tar.v{INDEX_FORMAT}")}
    source = open_source("shards")
    assert source.classes[3] == "00003-visualatom-" + source.classes[0].rpartition("-")[2]
    assert sorted(source.labels()) == sorted([0, 1, 2, 3] * 10)
    assert {source.picture(index).whole().shape for index in range(40)} == {(16, 16)}
    assert len(indexes) == 2, "the index has a new format: test that the old one is made anew"
    assert indexes == {path: path.stat().st_ino for path in indexes}


@stored
def test_a_campaign_ends_without_submitting_anything_again(capsys):
    serial = json.loads(STATE.read_text())["serial"]
    pretrain("campaign", "run", "table.yaml", "--quick")
    state = json.loads(STATE.read_text())
    assert (state["serial"], [each["verdict"] for each in state["entries"].values()]) == (serial, ["finished"] * 2)
    (job,) = past_jobs(RunFolder("runs/campaigns/table/first"))
    assert (job.scheduler, job.status) == ("local", 0)
    assert main(["status", "runs", "--json"]) == 0
    states = [json.loads(line)["state"] for line in capsys.readouterr().out.splitlines()]
    assert sorted(states) == ["finished"] * 4 + ["stopped"] * 2
    assert main(["report", "runs"]) == 0
    assert f"{result('runs/campaigns/table/first+second')['top1']:.2f}" in capsys.readouterr().out


@stored
def test_a_study_keeps_its_trials():
    ((identity, trials),) = json.loads(Path("tuned.study/trials.json").read_text())["trials"].items()
    study = Study(Path("tuned.study"))
    assert [each.values for each in study.trials_of(identity)] == [each["values"] for each in trials] != []
    study.close()


@stored
@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("runs/on-formula-stopped/result.json", "fit --config small.yaml --run_dir runs/on-formula-stopped"),
        ("runs/on-formula-stopped/events.jsonl", "fit --config small.yaml --run_dir runs/on-formula-stopped"),
        ("runs/on-formula-stopped/checkpoints", "fit --config small.yaml --run_dir runs/on-formula-stopped"),
        ("runs/on-formula/checkpoints", "export runs/on-formula again"),
        ("model/config.json", "validate --config small.yaml --model.init_from model"),
        ("shards/_info.json", "data check shards"),
        ("tuned.study/trials.json", "tune --config small.yaml"),
        (STATE, "campaign run table.yaml --quick"),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(file, command):
    files = sorted(Path(file).glob("*.ckpt")) or [Path(file)]
    for path in files:
        if path.suffix == ".ckpt":
            content = torch.load(path, weights_only=True)
            content["pretrain"]["format"] = 99
            torch.save(content, path)
        else:
            path.write_text(re.sub(r'"format": \d+', '"format": 99', path.read_text()))
    before = [path.read_bytes() for path in files]
    assert "newer pretrain" in refusal(*command.split())
    assert [path.read_bytes() for path in files] == before
