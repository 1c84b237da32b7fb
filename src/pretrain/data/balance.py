"""Classes of unequal size: noticing them, drawing them equally often, and weighting them."""

from dataclasses import dataclass

import numpy as np

from pretrain.data.order import SampleOrder, shuffled_elements
from pretrain.data.source import ListedSource, Source, refuse_too_many_to_list
from pretrain.draws import seed_for
from pretrain.errors import InputError
from pretrain.runs.scores import BALANCED, is_uneven

_FEW_TO_ASK = 20_000


@dataclass(frozen=True)
class BalancedOrder:
    """Draws go round the classes, each round in a new order. A class repeats an image only after all its others."""

    order: SampleOrder
    members: np.ndarray
    """The samples, class by class."""
    counts: np.ndarray
    """Of the classes that have some."""

    @classmethod
    def of(cls, order: SampleOrder, source: Source) -> "BalancedOrder":
        labels = source.labels()
        balanced = cls(order, np.argsort(labels, kind="stable"), np.unique(labels, return_counts=True)[1])
        balanced.indices(0, np.arange(1))  # compiles its kernel before the workers fork
        return balanced

    def indices(self, step: int, positions: np.ndarray) -> np.ndarray:
        key, size = seed_for("balance", self.order.seed), len(self.counts)
        rounds, places = np.divmod(step * self.order.distinct + self.order.slots(positions), size)
        classes = shuffled_elements(places, np.full_like(places, size), 2 * rounds, key)
        passes, places = np.divmod(rounds, counts := self.counts[classes])
        starts = self.counts.cumsum()[classes] - counts
        return self.members[starts + shuffled_elements(places, counts, 2 * (passes * size + classes) + 1, key)]


def require_balanceable(source: Source) -> None:
    if not source.classes:
        raise InputError("data.balance needs classes, and data.train has no labels. Set data.balance to none.")
    refuse_too_many_to_list(source)


def class_weights(source: Source, classes: int) -> np.ndarray:
    """Each class then counts equally, and the mean over the images is 1.

    With several labels an image there are two rows: for the images without the class, and for those with it.
    """
    counts = np.pad(source.class_counts(), (0, classes - len(source.classes)))
    if source.is_multi_label:
        counts = np.stack([len(source) - counts, counts])
    return (len(source) / np.count_nonzero(counts, axis=0) / counts.clip(1) * (counts > 0)).astype(np.float32)


def imbalance_warnings(train: Source, balance: str, monitor: str) -> list[str]:
    """A large source that may have to read for each label is not asked."""
    if train.is_multi_label or not (
        isinstance(train, ListedSource) or len(train) <= _FEW_TO_ASK or train.used_labels()
    ):
        return []
    fixes = ["--data.balance sample"] * (balance == "none") + [f"--checkpoint.monitor {BALANCED}"] * (monitor == "top1")
    if not (fixes and is_uneven(counts := train.class_counts())):
        return []
    largest, smallest = int(counts.argmax()), int(np.where(counts, counts, len(train)).argmin())
    return [
        f"the classes are imbalanced: {train.classes[largest]} has {counts[largest]:,} training images "
        f"({counts[largest] / len(train):.0%}), and {train.classes[smallest]} has "
        f"{counts[smallest]:,}. Top-1 can be high while small classes are never "
        f"predicted. If all classes matter, add {' '.join(fixes)}"
    ]
