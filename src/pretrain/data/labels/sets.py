"""Any number of classes for each image, in arrays, because each worker would slowly copy a list of lists."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pretrain.data.source import Source, checksum, numbered_classes
from pretrain.host.paths import natural_order


@dataclass(frozen=True, eq=False)
class LabelSets:
    starts: np.ndarray
    """Where each image's labels begin, and where the last one's end."""
    labels: np.ndarray

    @classmethod
    def of(cls, lists: Iterable[Iterable[int]]) -> "LabelSets":
        starts, labels = array("q", [0]), array("i")
        for each in lists:
            labels.extend(each)
            starts.append(len(labels))
        return cls(np.array(starts, np.int64), np.array(labels, np.int32))

    @classmethod
    def of_sizes(cls, sizes: np.ndarray, labels: np.ndarray) -> "LabelSets":
        return cls(np.append(0, np.cumsum(sizes, dtype=np.int64)), labels.astype(np.int32))

    @classmethod
    def of_matrix(cls, is_present: np.ndarray) -> "LabelSets":
        """It has a row for each image, and a column for each class."""
        return cls.of_sizes(is_present.sum(axis=1), is_present.nonzero()[1])

    @classmethod
    def joined(cls, parts: Sequence["LabelSets"]) -> "LabelSets":
        sizes, labels = zip(*((part.sizes, part.labels) for part in parts), strict=True)
        return cls.of_sizes(np.concatenate(sizes), np.concatenate(labels))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, image: int) -> list[int]:
        return self.labels[self.starts[image] : self.starts[image + 1]].tolist()

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def images(self) -> np.ndarray:
        """The one that each of `labels` belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def take(self, images: np.ndarray) -> "LabelSets":
        sizes = self.sizes[images]
        shifts = np.repeat(self.starts[images] - (np.cumsum(sizes) - sizes), sizes)
        return self.of_sizes(sizes, self.labels[shifts + np.arange(len(shifts))])

    def only(self, is_kept: np.ndarray) -> "LabelSets":
        """Those of `labels`."""
        return self.of_sizes(np.bincount(self.images[is_kept], minlength=len(self)), self.labels[is_kept])

    def renumbered(self, to_label: np.ndarray) -> "LabelSets":
        return LabelSets(self.starts, to_label[self.labels].astype(np.int32))

    def in_order(self) -> "LabelSets":
        """Each image's labels rise, and none is repeated."""
        pairs = np.sort(self.images << 32 | self.labels)
        return LabelSets(self.starts, pairs.astype(np.int32)).only(np.diff(pairs, prepend=-1) > 0)

    def counts(self, classes: int) -> np.ndarray:
        return np.bincount(self.labels, minlength=classes)

    def rarest(self, classes: int) -> np.ndarray:
        """For each image. One without any class gets the commonest."""
        by_rarity = np.argsort(self.counts(classes), kind="stable")
        ranks = np.full(len(self), classes - 1)
        np.minimum.at(ranks, self.images, np.argsort(by_rarity)[self.labels])
        return by_rarity[ranks].astype(np.int32)

    def is_sound(self, classes: int) -> bool:
        """For those that were read from a file."""
        is_whole = self.labels.shape == (self.starts[-1],) and (self.sizes >= 0).all()
        return bool(is_whole and ((self.labels >= 0) & (self.labels < classes)).all())

    def fingerprint(self) -> str:
        return checksum(self.starts, self.labels)


class Groups(NamedTuple):
    """Images that must stay on one side of a split, such as those of a patient."""

    column: str
    names: np.ndarray
    """Sorted."""
    of_image: np.ndarray
    """Places in `names`."""

    @classmethod
    def of(cls, column: str, cells: Sequence[str]) -> "Groups":
        places = {name: at for at, name in enumerate(sorted(set(cells)))}
        return cls(column, np.array(list(places), object), np.fromiter(map(places.get, cells), np.int32, len(cells)))

    def name(self, image: int) -> str:
        return self.names[self.of_image[image]]


class Annotated(Source):
    """A source that may have label sets, or groups."""

    sets: LabelSets | None = None
    groups: Groups | None = None
    ungrouped = ""
    """What to warn of if a share is held out, since it seems to have groups that are not read."""
    _labels: np.ndarray

    def _take_sets(self, sets: LabelSets) -> None:
        """Once it has its classes."""
        self.sets, self.is_multi_label = sets.in_order(), True
        self._labels = self.sets.rarest(len(self.classes))

    def label_set(self, index: int) -> Sequence[int]:
        return super().label_set(index) if self.sets is None else self.sets[index]

    def class_counts(self) -> np.ndarray:
        return super().class_counts() if self.sets is None else self.sets.counts(len(self.classes))


def sets_of(source: Source) -> LabelSets:
    """Of any source with labels, also with one an image."""
    if isinstance(source, Annotated) and source.sets is not None:
        return source.sets
    if source.is_multi_label:
        return LabelSets.of(map(source.label_set, range(len(source))))
    return LabelSets.of_sizes(np.ones(len(source), np.int64), source.labels())


def groups_of(source: Source) -> Groups | None:
    return source.groups if isinstance(source, Annotated) else None


def named_sets(lists: Iterable[Iterable[str]]) -> tuple[list[str], LabelSets]:
    """The classes, sorted, and the lists as their labels."""
    seen: dict[str, int] = {}
    sets = LabelSets.of([seen.setdefault(name, len(seen)) for name in names] for names in lists)
    label_of = {name: label for label, name in enumerate(sorted(seen, key=natural_order))}
    return list(label_of), sets.renumbered(np.array([label_of[name] for name in seen], np.int32))


def as_vectors(lists: LabelSets) -> tuple[list[str], LabelSets, str] | None:
    """If they are like [0, 1, 1], with a place for each class: those classes, the labels that they mean, and a note."""
    sizes = lists.sizes
    if not len(sizes) or (width := int(sizes[0])) < 2 or (sizes != width).any() or lists.labels.max() > 1:
        return None
    if width == 2 and (lists.labels.reshape(-1, 2) == (0, 1)).all():
        return None
    places = LabelSets(lists.starts, np.tile(np.arange(width, dtype=np.int32), len(lists)))
    note = f"each image has {width:,} zeros and ones, which are taken as a multi-hot vector, not as a list of classes"
    return numbered_classes(width), places.only(lists.labels == 1), note
