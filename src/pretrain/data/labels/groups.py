"""Chooses whole groups to hold out, so that each class gives as nearly its share as they allow.

The choice counts as stored: a run that has begun depends on it.
"""

import random
from collections.abc import Sequence

import numpy as np

from pretrain.data.labels.sets import LabelSets

# Costs beside the squared error of a class's share, which is under 1.
_NOT_SCORED, _NOT_TRAINED = 1.0, 10.0
_MOST_PASSES = 4
_SWAPS_PER_GROUP, _MOST_SWAPS = 50, 50_000


def groups_to_hold_out(groups: np.ndarray, sets: LabelSets | None, share: float) -> np.ndarray:
    """For each image, from its group and its labels, whether it is held out. Their order does not matter."""
    groups = np.unique(groups, return_inverse=True)[1].astype(np.int64)
    # The class 0 is that of all images, so that those without any class give their share too.
    owners, labels = groups, np.zeros(len(groups), np.int64)
    if sets is not None:
        owners, labels = np.append(owners, groups[sets.images]), np.append(labels, sets.labels + 1)
    cut, draw = _Cut(owners, labels, share), random.Random(0).random  # Python promises to keep this sequence
    order = sorted(range(len(cut.is_held)), key=lambda _: draw())
    cut.settle(order)
    held = [group for group in order if cut.is_held[group]]
    for _ in range(min(_MOST_SWAPS, _SWAPS_PER_GROUP * len(order)) if held else 0):
        one = held[place := int(draw() * len(held))]
        if not cut.is_held[other := cut.rival_of(one, draw(), draw())] and cut.improves(one, other):
            held[place] = other
    cut.settle(order)
    return np.array(cut.is_held)[groups]


class _Cut:
    def __init__(self, owners: np.ndarray, labels: np.ndarray, share: float) -> None:
        """`owners` has the group of each of the labels."""
        pairs, counts = np.unique(owners << 32 | labels, return_counts=True)
        groups, classes = pairs >> 32, pairs & 0xFFFFFFFF
        self._starts = np.searchsorted(groups, np.arange(groups[-1] + 2)).tolist()
        self._classes, self._counts = classes.tolist(), counts.tolist()
        self._groups_of = LabelSets.of_sizes(np.bincount(classes), groups[np.argsort(classes, kind="stable")])
        self._share, self._sizes = share, np.bincount(labels).tolist()
        self._held = [0] * len(self._sizes)
        self.is_held = [False] * (len(self._starts) - 1)

    def settle(self, order: Sequence[int]) -> None:
        for _ in range(_MOST_PASSES):
            if not sum(map(self.improves, order)):
                return

    def improves(self, *groups: int) -> bool:
        """Moves them to their other side, if that is better."""
        after: dict[int, int] = {}
        for group in groups:
            sign = -1 if self.is_held[group] else 1
            for at in range(self._starts[group], self._starts[group + 1]):
                label = self._classes[at]
                after[label] = after.get(label, self._held[label]) + sign * self._counts[at]
        gain = 0.0
        for label, held in after.items():  # sum() rounds otherwise since Python 3.12
            gain += self._cost(label, self._held[label]) - self._cost(label, held)
        if gain <= 0:
            return False
        for label, held in after.items():
            self._held[label] = held
        for group in groups:
            self.is_held[group] = not self.is_held[group]
        return True

    def rival_of(self, group: int, first_draw: float, second_draw: float) -> int:
        """A group that shares a class with it."""
        start, end = self._starts[group : group + 2]
        label = self._classes[start + int(first_draw * (end - start))]
        start, end = self._groups_of.starts[label : label + 2].tolist()
        return int(self._groups_of.labels[start + int(second_draw * (end - start))])

    def _cost(self, label: int, held: int) -> float:
        error = held / self._sizes[label] - self._share
        return error * error + _NOT_SCORED * (held == 0) + _NOT_TRAINED * (held == self._sizes[label])
