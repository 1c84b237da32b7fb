"""An image file that goes away is waited for. Only one that was never there is replaced or left out."""

import os
from pathlib import Path

import numpy as np
import pytest

from pretrain.augment.views import Views
from pretrain.data.batches import TrainingBatches
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.sources import image_files
from pretrain.data.splits import ScoredSplit
from pretrain.data.subset import split_off
from pretrain.data.tools import render, shard
from pretrain.data.tools.output import Output
from pretrain.errors import InputError
from pretrain.settings.data import DataSettings
from tests.samples import numbered_images, write_folders

VIEWS = Views(DataSettings(image_size=4))


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(image_files, "PATIENCE_SECONDS", 0)


@pytest.fixture
def source():
    return open_source(str(write_folders("d", *numbered_images(12))))


def training(source):
    size = len(source)
    source.absent = image_files.absent_among(source, range(size))
    return TrainingBatches(source, VIEWS, SampleOrder(size, size, 1, 0), Shares(size, 1, size), rank=0)


def validation(source):
    return ScoredSplit.of("data.val", "d", source, DataSettings(), source.classes, None).batches(VIEWS, 0, 1)


def deny(path, *_, **__):
    raise PermissionError(13, "Permission denied", path)


@pytest.mark.parametrize("batches_of", [training, validation])
@pytest.mark.parametrize("how", ["renamed", "closed"])
def test_an_image_that_has_gone_is_neither_replaced_nor_left_out(batches_of, how, source, monkeypatch):
    batches = batches_of(split_off(source, 0.25)[0])
    os.rename("d/1", "d/one") if how == "renamed" else monkeypatch.setattr(image_files, "open", deny, raising=False)
    with pytest.raises(InputError, match="was there at the start is gone: d/"):
        batches[0]


def test_one_that_comes_back_in_time_leaves_no_trace(source, monkeypatch):
    expected = (batches := training(source))[0]
    os.rename("d/1", "d/one")
    monkeypatch.setattr(image_files, "PATIENCE_SECONDS", 600)
    monkeypatch.setattr(image_files.time, "sleep", lambda _: os.rename("d/one", "d/1"))
    batch = batches[0]
    assert (batch.unreadable, batch.pixels.equal(expected.pixels)) == ({}, True)


@pytest.mark.parametrize("batches_of", [training, validation])
def test_what_was_never_there_or_is_empty_is_unreadable(batches_of, source):
    Path("link.png").symlink_to("nowhere")
    rows = [f"{source.name_of(at)},{source.label(at)}" for at in range(12)]
    Path("t.csv").write_text("\n".join([*rows, "link.png,0", "lost/a.png,1"]))
    batches = batches_of(open_source("t.csv"))
    os.truncate(source.name_of(0), 0)
    assert sorted(batches[0].unreadable) == [0, 12, 13]


@pytest.mark.parametrize(("tool", "arguments"), [(shard, ["train", 4]), (render, [])], ids=["shard", "render"])
def test_packing_and_rendering_leave_out_no_image_that_has_gone(tool, arguments, source, monkeypatch):
    write, output = getattr(tool, tool.__name__.rpartition(".")[2]), Output(Path("out"), max_unreadable=1, workers=1)
    in_parallel = tool.in_parallel
    monkeypatch.setattr(tool, "in_parallel", lambda *work: os.rename("d/1", "d/one") or in_parallel(*work))
    with pytest.raises(InputError, match="is gone"):
        write(source, output, *arguments)
    monkeypatch.setattr(tool, "in_parallel", in_parallel)
    os.rename("d/one", "d/1")
    write(source, output, *arguments)
    assert np.bincount(open_source("out").labels()).tolist() == [4, 4, 4]
