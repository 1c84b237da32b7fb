import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pretrain.data.sources.unlabelled import LooseImages
from pretrain.errors import InputError
from pretrain.evaluation.prediction_files import Destination, Row
from pretrain.models.weights.opening import open_weights
from pretrain.runs.spreadsheets import as_text
from pretrain.settings.schema import PredictSettings
from tests.commands import TINY, pretrain, refusal, result
from tests.models.networks import rebuilt
from tests.samples import encoded, photo


def rows_of(path="predictions.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "name", ["=1+1", "+a", "-2", "@SUM(A1)", "\t=1", "007", "1e5", "3-4", "1" * 16, "MARCH1", "'a"]
)
def test_names_that_a_spreadsheet_would_convert_are_marked_as_text(name):
    assert as_text(name) == f"'{name}"


def test_other_names_are_written_as_they_are():
    names = ["猫", "0", "42", "n01440764", "/a/=b.png", 'say "a", then;\nb', "e", "007.png", ""]
    with Destination(PredictSettings(output="a.csv")).writing(LooseImages(["a.png"]), names, []) as add:
        add([Row(0, [-1.5], "")])
    content = Path("a.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbf")
    lines = content.decode("utf-8-sig").splitlines(keepends=True)
    assert list(csv.reader(lines)) == [["file", *names, "error"], ["a.png", "-1.5", ""]]


@pytest.mark.parametrize("name", ["a.npz", "a.JSON", "a.parquet", "a.xlsx", "a.pt", "a.tsv", "a.csv.gz"])
def test_an_ending_of_another_format_is_refused(name):
    with pytest.raises(InputError, match=r"End the name in \.csv or \.npy"):
        Destination(PredictSettings(output=name))


@pytest.mark.parametrize(("name", "notes"), [("a.txt", 0), ("a", 0), ("a.npy.csv", 0), ("lr0.01", 1), ("a.out", 1)])
def test_an_ending_of_no_other_format_gets_csv(name, notes):
    files = Destination(PredictSettings(output=name))
    assert (files.is_array, len(files.notes)) == (False, notes)


def test_an_array_is_replaced_together_with_its_names_or_not_at_all():
    def write(name, classes, is_cut_short=False):
        with Destination(PredictSettings(output="a.npy", overwrite=True)).writing(
            LooseImages([name]), ["x"], classes
        ) as add:
            add([Row(0, np.array([len(name)]), "")])
            assert not is_cut_short

    write("a.png", ["x"])
    with pytest.raises(AssertionError):
        write("bb.png", [], is_cut_short=True)
    assert (np.load("a.npy").tolist(), rows_of("a.classes.csv")) == ([[5]], [{"class": "x"}])
    write("bb.png", [])
    assert (np.load("a.npy").tolist(), rows_of("a.files.csv")[0]["file"]) == ([[6]], "bb.png")
    assert sorted(map(str, Path().iterdir())) == ["a.files.csv", "a.npy"]
    Path("a.npy").unlink()
    with pytest.raises(InputError, match=r"a\.files\.csv exists"):
        Destination(PredictSettings(output="a.npy"))


def test_predictions_agree_with_validation_and_keep_their_order_on_any_number_of_ranks(tiny_run):
    held_out = "{class_path: pretrain.formulas.VisualAtom, init_args: {classes: 6, instances: 23, rings: [4, 24], vertices: [40, 80]}}"  # noqa: E501
    flags = ["predict", *TINY, "--run_dir", tiny_run, "--predict.images", held_out, "--predict.top_k", 9]
    pretrain(*flags)
    pretrain(*flags, "--trainer.devices", 3, "--data.num_workers", 1, "--predict.output", "new/three.npy")
    rows, classes = rows_of(), [row["class"] for row in rows_of("new/three.classes.csv")]
    assert rows_of("new/three.files.csv") == [{key: row[key] for key in ("file", "label", "error")} for row in rows]
    listed = [{row[f"class_{at}"]: float(row[f"probability_{at}"]) for at in range(1, 7)} for row in rows]
    assert np.load("new/three.npy") == pytest.approx(np.array([[row[name] for name in classes] for row in listed]))
    assert [row["file"] for row in rows[22:24]] == ["class 0, instance 22", "class 1, instance 0"]
    scored = [row["class_1"] == row["label"] for place, row in enumerate(rows) if place % 23 >= 20]
    assert 100 * sum(scored) / 18 == pytest.approx(result(tiny_run)["top1"])
    assert sum(float(rows[0][f"probability_{place}"]) for place in range(1, 7)) == pytest.approx(1)
    assert "--predict.overwrite" in refusal(*flags)


def test_a_plain_folder_gives_features_and_names_its_unreadable_images(tiny_run):
    Path("photos/more").mkdir(parents=True)
    Path("photos/=猫10.png").write_bytes(encoded(photo((14, 14))))
    Path("photos/=猫2.png").write_text("<html>")
    Path("photos/notes.txt").touch()
    shutil.copy("photos/=猫10.png", "photos/more/a.png")
    flags = ["predict", "--model.init_from", tiny_run, "--predict.features", "--data.eval_crop", 1]
    output = pretrain(*flags, "--predict.images", "photos").output
    assert "notes.txt" in output
    assert "1 row with only an error" in output
    broken, first, _ = rows = rows_of()
    assert [Path(row["file"]).name for row in rows] == ["=猫2.png", "=猫10.png", "a.png"]
    assert (broken["feature_0"], first["error"]) == ("", "")
    assert "no known format" in broken["error"]
    weights = open_weights(str(tiny_run))
    mean, std = (torch.tensor(weights.settings[key]) for key in ("data.mean", "data.std"))
    image, network = ((torch.tensor(photo((14, 14))) / 255 - mean) / std).permute(2, 0, 1)[None], rebuilt(weights)
    features = torch.tensor([float(first[f"feature_{place}"]) for place in range(32)])
    assert torch.allclose(network.head(features), network(image)[0], atol=1e-5)
    pretrain(*flags, "--predict.images", "photos", "--predict.output", "feat.npy")
    array = np.load("feat.npy", mmap_mode="r")
    assert (array.shape, array.dtype, np.isnan(array).all(1).tolist()) == ((3, 32), np.float32, [True, False, False])
    assert array[1] == pytest.approx(features.numpy())
    assert rows_of("feat.files.csv") == [{key: row[key] for key in ("file", "error")} for row in rows]
    assert "no image gave" in refusal(*flags, "--predict.images", "photos/=猫2.png", "--predict.overwrite")
    assert rows_of() == rows
