"""Scores by class, against scikit-learn."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from torchmetrics.classification import MulticlassF1Score

from pretrain.data.batch import Batch
from pretrain.metrics.per_class import OneLabel, SeveralLabels
from pretrain.metrics.scorer import Scorer
from pretrain.runs.scores import describe_scores
from tests.commands import fit, pretrain, printed_scores, result
from tests.labelled import source_flags

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


def tallied(kind, logits, labels, batch_size=7):
    tally = kind(logits.shape[1], torch.device("cpu"))
    for first in range(0, len(logits), batch_size):
        places = np.arange(first, min(first + batch_size, len(logits)))
        part = torch.tensor(labels[places], dtype=torch.int64)
        tally.add(Batch(part, part, part, places=places), torch.tensor(logits[places], dtype=torch.float32))
    return tally.results()


def of_one_label(labels, predicted):
    return {
        "balanced_top1": 100 * sk.balanced_accuracy_score(labels, predicted),
        "macro_f1": 100 * sk.f1_score(labels, predicted, average="macro"),
    }


def of_several(truth, values, threshold):
    predicted, present = values > threshold, np.flatnonzero(truth.any(0))
    met = np.flatnonzero((truth | predicted).any(0))
    return {
        "map": 100 * np.mean([sk.average_precision_score(truth[:, at], values[:, at]) for at in present]),
        "macro_f1": 100 * sk.f1_score(truth, predicted, average="macro", labels=met),
        "micro_f1": 100 * sk.f1_score(truth, predicted, average="micro"),
    }


@given(st.integers(0, 999), st.integers(1, 40), st.integers(2, 12))
def test_one_label_an_image(seed, images, classes):
    draws = np.random.default_rng(seed)
    logits, labels = draws.normal(size=(images, classes)), draws.integers(0, classes, images) ** 2 % classes
    results, predicted, everyone = tallied(OneLabel, logits, labels), logits.argmax(1), np.arange(classes)
    majority = 100 * max(sk.accuracy_score(labels, np.full(images, each)) for each in everyone)
    assert results.scores() == pytest.approx(of_one_label(labels, predicted) | {"majority_top1": majority})
    *shares, support = sk.precision_recall_fscore_support(labels, predicted, labels=everyone, zero_division=np.nan)
    np.testing.assert_allclose(list(results.shares().values()), 100 * np.array(shares))
    matrix = np.zeros((classes, classes), int)
    matrix[results.confusion[:, 0], results.confusion[:, 1]] = results.confusion[:, 2]
    assert (matrix == sk.confusion_matrix(labels, predicted, labels=everyone)).all()
    assert (results.images == support).all()
    surest = sorted(np.flatnonzero(predicted != labels), key=lambda at: np.exp(logits[at] - logits[at].max()).sum())
    assert [each.place for each in results.mistakes] == surest[:24]


@given(st.integers(0, 999), st.integers(1, 30), st.sampled_from([2, 3, 9]))
def test_several_labels_an_image_with_ties(seed, images, classes):
    draws = np.random.default_rng(seed)
    logits, truth = draws.normal(size=(images, classes)).round(1), draws.random((images, classes)) < 0.2
    truth[0, -1] = True
    results = tallied(SeveralLabels, logits, truth)
    assert results.scores() == pytest.approx(of_several(truth, logits, 0))
    wrongness = np.where(truth, -logits, logits).max(1)
    surest = sorted(np.flatnonzero(wrongness > 0), key=lambda at: -wrongness[at])
    assert [each.place for each in results.mistakes] == surest[:24]


def test_logits_that_are_not_numbers_predict_nothing():
    logits = np.array([[np.nan, 0], [1, 0], [np.nan, np.nan]])
    one = tallied(OneLabel, logits, np.array([0, 0, 1]))
    assert (one.predicted.tolist(), one.scores()["balanced_top1"], one.mistakes) == ([1, 0], 25, [])
    several = tallied(SeveralLabels, logits, np.array([[1, 0], [1, 0], [0, 1]]))
    assert (several.predicted.tolist(), several.hits.tolist()) == ([1, 0], [1, 0])


def test_a_score_under_one_percent_does_not_pass_for_a_share_nor_a_users_share_for_a_percentage():
    def described(metrics):
        scorer, labels = Scorer(metrics, torch.device("cpu"), OneLabel(20, torch.device("cpu"))), torch.arange(20)
        scorer.add(Batch(labels, labels, labels), torch.eye(20)[[0] * 20], torch.tensor(1.0))
        return describe_scores(scorer.scores())

    assert "macro F1 0.48%" in described({})
    assert "macro F1 0.0047619 " in described({"macro_f1": MulticlassF1Score(20)})


def test_21000_classes_need_no_square_of_them():
    draws = np.random.default_rng(0)
    logits, labels = draws.normal(size=(64, 21_000)).astype(np.float32), draws.integers(0, 21_000, 64)
    truth = np.arange(21_000) == labels[:, None]
    tracemalloc.start()
    scores = tallied(OneLabel, logits, labels).scores(), tallied(SeveralLabels, logits, truth).scores()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert scores[0]["macro_f1"] == pytest.approx(of_one_label(labels, logits.argmax(1))["macro_f1"])
    ranks = (logits[:, labels] >= logits[np.arange(64), labels]).sum(0)
    assert scores[1]["map"] == pytest.approx(100 * np.mean(1 / ranks))


@pytest.mark.parametrize("name", ["Uneven", "Tagged"])
def test_a_run_on_three_ranks_scores_what_scikit_learn_does_on_its_predictions(name):
    """There are two batches, so the third rank has none."""
    data = [
        *source_flags("data.train", name),
        *source_flags("data.val", name, images=23),
        "--data.micro_batch_size",
        12,
    ]
    fit("run", *data, "--trainer.devices", 3, "--trainer.max_steps", 3, "--model.warmup_steps", 1)
    pretrain("predict", "--config", "run/config.yaml", "--trainer.devices", 1, "--predict.output", "out.npy")
    values, classes = np.load("out.npy"), [row["class"] for row in rows_of("out.classes.csv")]
    truth = np.array([np.isin(classes, row["label"].split("; ")) for row in rows_of("out.files.csv")])
    wanted = of_several(truth, values, 0.5) if name == "Tagged" else of_one_label(truth.argmax(1), values.argmax(1))
    alone = printed_scores(pretrain("test", "--config", "run/config.yaml", "--trainer.devices", 1))
    for scores in (result("run"), alone):
        assert {key: scores[key] for key in wanted} == pytest.approx(wanted)
    assert result("run")["monitor"] == ("map" if name == "Tagged" else "top1")
    (tested,) = Path("run/evaluations").glob("*/classes.csv")
    assert rows_of(tested) == rows_of("run/validation/last/classes.csv")
    assert [int(row["images"]) for row in rows_of(tested)] == truth.sum(0).tolist()
    assert json.loads(Path("run/validation/best/breakdown.json").read_text())["step"] == result("run")["best_step"]


def rows_of(path):
    with open(path, encoding="utf-8-sig") as file:
        return [{name: cell.removeprefix("'") for name, cell in row.items()} for row in csv.DictReader(file)]
