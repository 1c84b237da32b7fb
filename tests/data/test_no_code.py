"""Data cannot run code. Each file here would make the folder was-run, if a reader obeyed it."""

import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import EpsImagePlugin, Image

from pretrain.data.files.decode import decode
from pretrain.data.opening import open_source
from pretrain.errors import InputError, UnreadableImageError
from tests.samples import encoded, write_tar

PNG = encoded(np.zeros((2, 2), np.uint8))
CLASS_PATH = {"class_path": "os.mkdir", "init_args": {"path": "was-run"}}


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("was-run",)


@pytest.fixture(autouse=True)
def _nothing_ran(tmp_path):
    yield
    assert not (tmp_path / "was-run").exists()


@pytest.mark.parametrize(
    "content",
    [
        *(pickle.dumps({"data": MakesAFolder()}, protocol) for protocol in (0, 2, 5)),
        pickle.dumps({"data": np.array([MakesAFolder()])}),
        b"(Vwas-run\nios\nmkdir\n.",
        b"cnumpy.testing._private.utils\nrunstring\n(Vimport os; os.mkdir('was-run')\n}tR.",
    ],
    ids=["protocol 0", "protocol 2", "protocol 5", "in an array", "as an instance", "through NumPy"],
)
def test_a_pickles_code_is_not_run(content):
    Path("test_batch").write_bytes(content)
    with pytest.raises(InputError, match=r"test_batch.*holds more than data: it (would run|has the step INST)"):
        open_source("test_batch")


def test_members_that_webdataset_would_unpickle_are_passed_over():
    tensors, array = io.BytesIO(), io.BytesIO()
    torch.save(MakesAFolder(), tensors)
    np.save(array, np.array([MakesAFolder()]))
    members = {f"a.{kind}": pickle.dumps(MakesAFolder()) for kind in ("pyd", "pkl", "pickle")}
    members |= {"a.pth": tensors.getvalue(), "a.npy": array.getvalue(), "a.png": PNG}
    write_tar(Path("a.tar"), members | {"a.json": json.dumps({"label": 1, **CLASS_PATH}).encode()})
    source = open_source("a.tar")
    assert (source.label(0), source.picture(0).height) == (1, 2)


@pytest.mark.parametrize("url", ["pipe:mkdir was-run", "pipe:mkdir was-run #{0..1}.tar"])
def test_a_pipe_url_is_only_a_name(url):
    with pytest.raises(InputError, match="does not exist"):
        open_source(url)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"filenames": ["a.tar", "pipe:mkdir was-run"], "shard_lengths": [1, 1]}, "does not exist"),
        ({"pretrain": {"classes": [CLASS_PATH]}}, "damaged"),
        ({"pretrain": CLASS_PATH}, "damaged"),
    ],
)
def test_a_manifest_names_no_command_or_class(split, message):
    write_tar(Path("a.tar"), {"a.png": PNG, "a.cls": b"0"})
    split = {"filenames": ["a.tar"], "shard_lengths": [1]} | split
    Path("_info.json").write_text(json.dumps({"splits": {"train": split}}))
    with pytest.raises(InputError, match=message):
        open_source(".")


def test_a_pickle_in_the_place_of_an_index_is_replaced():
    write_tar(Path("a.tar"), {"a.png": PNG, "a.cls": b"1"})
    Path(".pretrain-index").mkdir()
    Path(".pretrain-index/a.tar.v1").write_bytes(pickle.dumps(MakesAFolder()))
    assert open_source("a.tar").label(0) == 1


def test_postscript_named_as_a_photo_does_not_reach_ghostscript(monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_, **__: os.mkdir("was-run"))
    content = encoded(np.zeros((2, 2), np.uint8), "EPS")
    assert Image.open(io.BytesIO(content)).format == "EPS"
    with pytest.raises(UnreadableImageError, match="no known format"):
        decode(content, "a.jpg")
