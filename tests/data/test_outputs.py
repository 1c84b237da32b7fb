"""What pretrain writes inside a data folder is no part of the data."""

import os
import shutil
from pathlib import Path

import pytest

from pretrain.data.classes import training_classes
from pretrain.data.opening import open_source
from pretrain.data.sources import listing
from pretrain.errors import InputError
from pretrain.host.paths import copy_of
from pretrain.jobs.staging import stage
from pretrain.runs.folder import RunFolder, RunWriter
from pretrain.settings.data import DataSettings
from pretrain.settings.schema import Settings
from pretrain.tuning.study import Study
from tests.samples import numbered_images, write_folders, write_shards


def run_in(path):
    writer = RunWriter(path)
    writer.checkpoint_at(1).touch()
    writer.close()


def file_at(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).touch()


OUTPUTS = {
    "a run": lambda: run_in("d/runs/a"),
    "runs named like splits": lambda: (run_in("d/train"), run_in("d/test")),
    "a run in the data's own folder": lambda: run_in("d"),
    "a run in a class's own folder": lambda: run_in("d/1"),
    "a job that waits": lambda: RunFolder("d/runs/a").make_log(),
    "a study": lambda: Study(Path("d/study")).close(),
    "a campaign": lambda: file_at("d/runs/first/_campaign/state.json"),
    "an export": lambda: file_at("d/model/model.safetensors"),
    "predictions": lambda: (file_at("d/predictions.csv"), file_at("d/out/predictions.csv")),
}


@pytest.fixture
def data():
    return open_source(str(write_folders("d", *numbered_images(9))))


@pytest.mark.parametrize("write", OUTPUTS.values(), ids=OUTPUTS)
def test_class_folders_stay_the_same_data(write, data):
    write()
    again = open_source("d")
    assert (again.fingerprint(), training_classes(again, None)) == (data.fingerprint(), ["0", "1", "2"])


def test_a_whole_run_is_passed_over_and_named(data, tiny_run):
    shutil.copytree(tiny_run, "d/runs/a")
    assert open_source("d").notes == ["d: left out pretrain's own output: runs/"]


def test_shards_and_imagenets_flat_folder_stay_what_they_are():
    write_shards(Path("s"), *numbered_images(9), 5)
    file_at("v/ILSVRC2012_val_00000001.JPEG")
    Path("v/val.txt").write_text("ILSVRC2012_val_00000001.JPEG 0")
    for folder in "sv":
        run_in(f"{folder}/runs/a")
    assert [len(open_source(name)) for name in ("s", "s/*", "v")] == [9, 9, 1]


def test_the_listing_outlasts_checkpoints_and_further_runs_but_no_image_is_lost(data, monkeypatch):
    run_in("d/runs/a")
    open_source("d")
    with monkeypatch.context() as patch:
        patch.setattr(listing, "_walk", None)
        file_at("d/runs/a/checkpoints/step-00000002.ckpt"), run_in("d/runs/b")
        assert len(open_source("d")) == 9
    file_at("d/runs/a/photo.png")
    assert open_source("d").classes == ["0", "1", "2", "runs"]


def test_a_run_may_start_while_the_data_is_listed(monkeypatch):
    walk = listing._walk
    monkeypatch.setattr(listing, "_walk", lambda *given: (walk(*given), RunFolder("d/other").make_log())[0])
    assert len(open_source(str(write_folders("d", *numbered_images(9))))) == 9


def test_any_other_folder_without_images_is_refused_with_advice_that_deletes_nothing(data):
    file_at("d/3/photo.cr2")
    with pytest.raises(InputError, match=r"without images: 3\. Fill them, or move them"):
        training_classes(open_source("d"), None)


def staging(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (line,) = stage(Settings(data=DataSettings(train="./d")), scratch)
    return line, copy_of(str(tmp_path / "d"), scratch)


def test_staging_leaves_runs_where_they_are(data, tmp_path):
    run_in("d/runs/a")
    assert sorted(os.listdir(staging(tmp_path)[1])) == ["0", "1", "2"]


def test_a_copy_that_would_lack_a_class_is_not_used(data, tmp_path, monkeypatch):
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scandir(str(path).replace("d/1", "d/renamed")))
    assert "is not staged" in staging(tmp_path)[0]
