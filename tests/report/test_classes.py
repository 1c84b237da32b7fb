"""Results by class, in the table, on the page and in TensorBoard."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver.common.by import By
from sklearn.metrics import confusion_matrix

import pretrain as api
from tests.commands import fit, pretrain, result
from tests.labelled import Uneven, source_flags
from tests.training.board import accumulated


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    fit(folder / "run", *source_flags("data.train", "Uneven"), *source_flags("data.val", "Uneven", images=40))
    pretrain("predict", "--config", folder / "run/config.yaml", "--predict.output", folder / "out.npy")
    return folder


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained / "run", "runs/uneven"))


def test_the_page_shows_the_confusions_and_the_surest_mistakes(trained, run, browser, says):
    def find(selector):
        return browser.find_elements(By.CSS_SELECTOR, f"#classes {selector}")

    says("report", "runs", "--output", "report.html")
    browser.get(Path("report.html").absolute().as_uri())
    labels, probabilities = Uneven(40).labels(), np.load(trained / "out.npy")
    matrix = confusion_matrix(labels, probabilities.argmax(1))
    assert [int(each.text or 0) for each in find(".matrix tbody td")] == matrix.ravel().tolist()
    assert [each.text for each in find(".per-class tbody th")] == list(Uneven.classes)
    assert "always answering <b>cat</b> scores top-1 60.00%" in find(".baseline")[0].text
    wrong = np.flatnonzero(labels != probabilities.argmax(1))
    surest = wrong[np.argsort(-probabilities[wrong].max(1))][:24]
    assert [each.text for each in find(".mistakes b")] == [Uneven.classes[label] for label in labels[surest]]
    assert [each.get_property("naturalWidth") for each in find(".mistakes img")] == [14] * len(surest) != []
    assert browser.get_log("browser") == []
    says("report", "runs", "--output", "report.html", "--no_pictures")
    assert "image/jpeg" not in Path("report.html").read_text()


def test_the_table_has_the_balanced_score_beside_a_flattering_one_and_any_other_on_request(run, says):
    scores = result(run)
    assert "Always answering the largest scores top-1 60.00" in says("report", "runs")
    (row,) = api.results("runs", scores=["macro_f1"])
    assert row["own: balanced: last"] == pytest.approx(scores["balanced_top1"], abs=0.01)
    assert row["own: macro F1: last"] == pytest.approx(scores["macro_f1"], abs=0.01)
    assert "Did you mean macro_f1?" in says("report", "runs", "--scores", "macro-f1", expect=2)


@pytest.mark.parametrize("change", [{"format": 2}, {"classes": [[]]}, {"confusion": [[9, 9]]}, {"mistakes": 3}])
def test_a_damaged_breakdown_costs_only_its_card(run, says, change):
    path = run / "validation/last/breakdown.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    says("report", "runs", "--output", "report.html")
    assert "validation/last is left out" in Path("report.html").read_text()


def test_tensorboard_has_the_scores_the_classes_and_the_matrix(trained):
    board, scores = accumulated(trained / "run/tensorboard"), result(trained / "run")
    assert board.Scalars("val/macro_f1")[-1].value == pytest.approx(scores["macro_f1"])
    assert b"=dog" in board.Tensors("classes/text_summary")[-1].tensor_proto.string_val[0]
    assert board.Images("confusion")[-1].step == scores["step"]
