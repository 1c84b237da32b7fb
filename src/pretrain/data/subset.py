"""Part of a source: a few images of each class."""

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.order import shuffled
from pretrain.data.source import ListedSource, Source, checksum, refuse_too_many_to_list
from pretrain.errors import some_of


class Subset(ListedSource):
    def __init__(
        self, source: Source, per_class: int | None, seed: int | None = None, classes: int | None = None
    ) -> None:
        """The first images of each class or, with a seed, a choice. A larger choice holds the smaller ones."""
        refuse_too_many_to_list(source)
        self.source, self.per_class = source, per_class
        self.classes, self.numbered = source.classes[:classes], source.numbered
        self.empty_classes = source.empty_classes
        order = np.arange(len(source)) if seed is None else shuffled(len(source), seed)
        labels = source.labels()
        by_class = order[np.argsort(labels[order], kind="stable")]
        counts = np.bincount(labels, minlength=len(source.classes))[: len(self.classes)]
        taken = np.minimum(counts, per_class or len(source))
        firsts = counts.cumsum() - counts
        self._indices = np.sort(np.concatenate([by_class[at : at + n] for at, n in zip(firsts, taken, strict=True)]))
        self._labels = labels[self._indices]
        if 2 * len(self) >= len(source):  # a sparser choice is cheaper to read one by one
            self.samples_per_block, self.is_sorted_by_class = source.samples_per_block, source.is_sorted_by_class
        short = [name for name, count in zip(self.classes, counts, strict=True) if 0 < count < (per_class or 0)]
        self.notes = [*source.notes, *[f"classes with fewer than {per_class} images: {some_of(short)}"] * bool(short)]

    def picture(self, index: int) -> Picture:
        return self.source.picture(int(self._indices[index]))

    def stored(self, index: int) -> bytes | None:
        return self.source.stored(int(self._indices[index]))

    def read_ahead(self, indices: np.ndarray) -> None:
        if self.samples_per_block > 1:
            self.source.read_ahead(self._indices[indices])

    def kind(self) -> str:
        return self.source.kind() + (f"; {self.per_class:,} a class" if self.per_class else "")

    def name_of(self, index: int) -> str:
        return self.source.name_of(int(self._indices[index]))

    def used_labels(self) -> set[int]:
        return set(np.unique(self._labels).tolist())

    def fingerprint(self) -> str:
        return checksum(self.source.fingerprint(), self._indices)
