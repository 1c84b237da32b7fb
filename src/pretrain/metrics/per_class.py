"""What a classifier did with each class. torchmetrics counts in a matrix of classes x classes: 3.5 GB at 21,000."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pretrain.data.batch import Batch
from pretrain.host.collectives import from_all, summed
from pretrain.runs.scores import BALANCED, MACRO_F1, MAJORITY, MAP, MICRO_F1

MOST_MISTAKES = 24
_CLASSES_AT_ONCE = 256
_NO_CLASS = -1


class Mistake(NamedTuple):
    probability: float
    """What the model gave to its wrong answer."""
    place: int
    """In the source."""
    labels: list[int]
    predicted: list[int]


class ClassResults(NamedTuple):
    """Over all ranks. The first three have one number for each class."""

    images: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray
    mistakes: list[Mistake]
    """The most confident first."""
    confusion: np.ndarray | None = None
    """With one label an image: rows of a class, a predicted class and how often that was, for all pairs that occur."""
    average_precision: np.ndarray | None = None
    """With several."""

    def shares(self) -> dict[str, np.ndarray]:
        """In percent, and NaN where there is nothing to count."""
        with np.errstate(invalid="ignore"):
            shares = {
                "precision": self.hits / self.predicted,
                "recall": self.hits / self.images,
                "f1": 2 * self.hits / (self.images + self.predicted),
                "average_precision": self.average_precision,
            }
        return {name: 100 * share for name, share in shares.items() if share is not None}

    def scores(self) -> dict[str, float]:
        means = {name: _mean(share[~np.isnan(share)]) for name, share in self.shares().items()}
        if self.confusion is None:
            micro = 200 * self.hits.sum() / max(1, self.images.sum() + self.predicted.sum())
            return {MAP: means["average_precision"], MACRO_F1: means["f1"], MICRO_F1: float(micro)}
        majority = 100 * self.images.max() / self.images.sum()
        return {BALANCED: means["recall"], MACRO_F1: means["f1"], MAJORITY: float(majority)}


class Tally(ABC):
    """For one validation of one network."""

    SCORES: ClassVar[tuple[str, ...]]
    """Higher is better for each."""

    def __init__(self, classes: int, device: torch.device) -> None:
        self.classes, self.device = classes, device

    @abstractmethod
    def add(self, batch: Batch, logits: Tensor) -> None: ...

    @abstractmethod
    def results(self) -> ClassResults:
        """Call it on all ranks."""


class OneLabel(Tally):
    """Its few numbers an image stay on the device until the end, so that no batch waits for them."""

    SCORES = (BALANCED, MACRO_F1)

    def __init__(self, classes: int, device: torch.device) -> None:
        super().__init__(classes, device)
        self._batches: list[tuple[Tensor, ...]] = []

    def add(self, batch: Batch, logits: Tensor) -> None:
        predicted = logits.topk(1).indices[:, 0].masked_fill(logits.isnan().any(1), _NO_CLASS)
        self._batches.append((torch.tensor(_places(batch)), batch.labels, predicted, logits.softmax(1).amax(1)))

    def results(self) -> ClassResults:
        own = [torch.cat(column).cpu().numpy() for column in zip(*self._batches, strict=True)]
        places, labels, predicted, confidence = map(np.concatenate, zip(*filter(None, from_all(own)), strict=True))
        is_answered = predicted != _NO_CLASS
        wrong = np.flatnonzero(is_answered & (predicted != labels))
        worst = wrong[np.lexsort((places[wrong], -confidence[wrong]))[:MOST_MISTAKES]]
        pairs, counts = np.unique((labels * self.classes + predicted)[is_answered], return_counts=True)
        counted = (labels, predicted[is_answered], labels[predicted == labels])
        images, answers, hits = (np.bincount(each, minlength=self.classes) for each in counted)
        mistakes = [
            Mistake(float(confidence[at]), int(places[at]), [int(labels[at])], [int(predicted[at])]) for at in worst
        ]
        return ClassResults(images, answers, hits, mistakes, np.column_stack([*np.divmod(pairs, self.classes), counts]))


class SeveralLabels(Tally):
    """A class is predicted if its probability is over one half. Each rank keeps the logits of its own images."""

    SCORES = (MAP, MACRO_F1, MICRO_F1)

    def __init__(self, classes: int, device: torch.device) -> None:
        super().__init__(classes, device)
        self._batches: list[tuple[np.ndarray, ...]] = []
        self._predicted = np.zeros(classes, np.int64)
        self._mistakes: list[Mistake] = []

    def add(self, batch: Batch, logits: Tensor) -> None:
        values, truth = logits.nan_to_num(-torch.inf).cpu().numpy(), batch.labels.bool().cpu().numpy()
        self._batches.append((values, np.nonzero(truth)[1], values[truth]))
        self._predicted += (values > 0).sum(0)
        wrongness = torch.from_numpy(np.where(truth, -values, values).max(1))
        for row, place in enumerate(_places(batch).tolist()):
            if 0 < wrongness[row] < torch.inf:
                labels, predicted = (np.flatnonzero(each).tolist() for each in (truth[row], values[row] > 0))
                self._mistakes.append(Mistake(wrongness[row].sigmoid().item(), place, labels, predicted))
        self._mistakes = _most_confident(self._mistakes)

    def results(self) -> ClassResults:
        own = [np.concatenate(column) for column in list(zip(*self._batches, strict=True))[1:]]
        positives, mistakes = zip(*from_all((own, self._mistakes)), strict=True)
        labels, values = map(np.concatenate, zip(*filter(None, positives), strict=True))
        order = np.lexsort((values, labels))
        labels, values, images = labels[order], values[order], np.bincount(labels, minlength=self.classes)
        by_class = np.split(values, images.cumsum()[:-1])
        right = np.concatenate([len(each) - each.searchsorted(each) for each in by_class])
        precisions = right / self._summed(self._images_from(by_class))
        with np.errstate(invalid="ignore"):
            average = np.bincount(labels, precisions, self.classes) / images
        hits = np.bincount(labels[values > 0], minlength=self.classes)
        worst = _most_confident([each for of_a_rank in mistakes for each in of_a_rank])
        return ClassResults(images, self._summed(self._predicted), hits, worst, average_precision=average)

    def _images_from(self, thresholds: list[np.ndarray]) -> np.ndarray:
        """For each threshold of each class: how many of this rank's images have at least that logit."""
        counts = []
        for first in range(0, self.classes, _CLASSES_AT_ONCE):
            part = thresholds[first : first + _CLASSES_AT_ONCE]
            blocks = [values[:, first : first + len(part)].T for values, *_ in self._batches]
            columns = np.sort(np.concatenate([np.empty((len(part), 0), np.float32), *blocks], axis=1))
            counts += [len(column) - column.searchsorted(each) for column, each in zip(columns, part, strict=True)]
        return np.concatenate(counts)

    def _summed(self, counts: np.ndarray) -> np.ndarray:
        return summed(torch.tensor(counts).to(self.device)).cpu().numpy()


def _places(batch: Batch) -> np.ndarray:
    return np.zeros(len(batch.labels), np.int64) if batch.places is None else batch.places


def _most_confident(mistakes: list[Mistake]) -> list[Mistake]:
    return sorted(mistakes, key=lambda each: (-each.probability, each.place))[:MOST_MISTAKES]


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else float("nan")
