import time

import numpy as np
import pytest
import torch
from PIL import Image

from pretrain.augment.views import Picture
from pretrain.data.opening import open_source
from pretrain.data.source import Source
from pretrain.data.survey import survey
from pretrain.errors import InputError
from tests.commands import TINY, events, refusal

RGB = np.zeros((8, 8, 3), np.uint8)
PICTURES = {
    "bare": lambda: RGB,
    "pillow": lambda: Picture.of(Image.fromarray(RGB)),
    "tensor": lambda: Picture.of(torch.from_numpy(RGB)),
    "float": lambda: Picture.of(RGB / 255),
    "planes": lambda: Picture.of(RGB.transpose(2, 0, 1)),
    "window": lambda: Picture(8, 8, lambda box: RGB[box.slices] / 255),
    "one channel": lambda: Picture.of(RGB[..., :1]),
}
LABELS = {"name": "b", "half": 0.5, "past": 2, "negative": -1, "none": None, "one-hot": np.array([0, 1])}
WHOLE = {"numpy": np.uint8(1), "tensor": torch.tensor(1), "float": 1.0}


class Own(Source):
    """Only its image 37 is odd."""

    classes = ("a", "b")

    def __init__(self, picture: str = "", label: str = ""):
        self.odd_picture, self.odd_label = PICTURES.get(picture), (LABELS | WHOLE).get(label, 1)

    def __len__(self):
        return 40

    def label(self, index):
        return self.odd_label if index == 37 else index % 2

    def picture(self, index):
        return self.odd_picture() if index == 37 and self.odd_picture else Picture.of(RGB)


def own(**arguments):
    return {"class_path": "tests.data.test_checked.Own", "init_args": arguments}


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("bare", "ndarray. Return Picture.of"),
        ("pillow", "Image in place of a NumPy array.*convert"),
        ("tensor", "Tensor in place of a NumPy array"),
        ("float", "float64. Set data.value_range.*or scale them"),
        ("planes", r"\(3, 8, 8\).*transpose"),
        ("window", "float64"),
    ],
)
def test_a_wrong_picture_is_refused_with_its_index_and_the_fix(kind, message):
    with pytest.raises(InputError, match=rf"^Own\.picture\(37\) gives .*{message}"):
        open_source(own(picture=kind)).picture(37).whole()


@pytest.mark.parametrize("kind", LABELS)
def test_a_wrong_label_is_refused(kind):
    with pytest.raises(InputError, match=r"^Own\.label\(37\) gives .* from 0 to 1"):
        open_source(own(label=kind)).labels()


def test_what_has_only_one_meaning_is_taken():
    assert open_source(own(picture="one channel")).picture(37).whole().shape == (8, 8)
    assert [repr(open_source(own(label=kind)).label(37)) for kind in WHOLE] == ["1"] * 3


def test_classes_become_names_and_the_fingerprint_stays(monkeypatch):
    monkeypatch.setattr(Own, "classes", np.arange(2))
    source = open_source(own())
    assert (source.classes, source.fingerprint()) == (["0", "1"], Own().fingerprint())


def test_a_source_that_augments_is_not_known_by_its_pixels(monkeypatch):
    assert len(survey(Own(), "own").checksums) == 40
    draws = np.random.default_rng(0)
    monkeypatch.setattr(Own, "picture", lambda self, index: Picture.of(RGB + np.uint8(draws.integers(2))))
    assert survey(Own(), "own").checksums == {}


def test_a_read_that_stalls_ends_the_survey_and_not_the_run(monkeypatch):
    monkeypatch.setattr("pretrain.data.survey._PATIENCE_SECONDS", 1)
    monkeypatch.setattr(Own, "picture", lambda self, index: time.sleep(600))
    assert survey(Own(), "own").warnings == ["sample 0 took over 1 s to read, so own was not checked"]


def test_a_run_on_it_ends_before_its_first_attempt():
    source = "{class_path: tests.data.test_checked.Own, init_args: {picture: float}}"
    assert "Own.picture(37)" in refusal("fit", *TINY, "--run_dir", "run", "--data.train", source)
    assert not events("run", "attempt_start")
