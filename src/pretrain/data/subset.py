"""Parts of a source: a few images of each class, or a share that is held out."""

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.labels.groups import groups_to_hold_out
from pretrain.data.labels.sets import Annotated, groups_of, sets_of
from pretrain.data.order import shuffled
from pretrain.data.source import ListedSource, Source, checksum, refuse_too_many_to_list
from pretrain.errors import InputError, some_of

_HELD_OUT_SEED = 0
"""Not the run's, so that all runs on a set are scored on the same images."""


class Part(Annotated, ListedSource):
    def __init__(self, source: Source, is_taken: np.ndarray, which: str, classes: int | None = None) -> None:
        self.source, self._which = source, which
        self.classes, self.numbered = source.classes[:classes], source.numbered
        self.empty_classes, self.notes, self.open_files = source.empty_classes, source.notes, source.open_files
        self.has_image_files, self.as_begun = source.has_image_files, source.as_begun
        self.decodes_files = source.decodes_files
        self._indices = np.flatnonzero(is_taken)
        if self.classes and source.is_multi_label:
            sets = sets_of(source).take(self._indices)
            self._take_sets(sets.only(sets.labels < len(self.classes)))
        else:
            self._labels = source.labels()[self._indices] if self.classes else np.zeros(len(self._indices), np.int32)
        if groups := groups_of(source):
            self.groups = groups._replace(of_image=groups.of_image[self._indices])
        if 2 * len(self) >= len(source):  # a sparser choice is cheaper to read one by one
            self.samples_per_block, self.is_sorted_by_class = source.samples_per_block, source.is_sorted_by_class

    def picture(self, index: int) -> Picture:
        return self.source.picture(int(self._indices[index]))

    def stored(self, index: int) -> bytes | None:
        return self.source.stored(int(self._indices[index]))

    def read_ahead(self, indices: np.ndarray) -> None:
        if self.samples_per_block > 1:
            self.source.read_ahead(self._indices[indices])

    def kind(self) -> str:
        return "; ".join(filter(None, [self.source.kind(), self._which]))

    def name_of(self, index: int) -> str:
        return self.source.name_of(int(self._indices[index]))

    def used_labels(self) -> set[int]:
        return set(np.unique(sets_of(self).labels).tolist())

    def reading_warnings(self) -> list[str]:
        return self.source.reading_warnings()

    def fingerprint(self) -> str:
        return checksum(self.source.fingerprint(), self._indices)


def subset(source: Source, per_class: int | None, seed: int | None = None, classes: int | None = None) -> Part:
    """The first images of each class or, with a seed, a choice. A larger choice holds the smaller ones."""
    if not source.classes:
        raise InputError(
            "these images have no labels, and so no classes to choose from. Leave out data.images_per_class "
            "(--instances and --classes in `pretrain data`). To use some of them, give a file that lists their paths."
        )
    if source.is_multi_label and classes:  # whichever of an image's classes is among them
        sets = sets_of(source)
        source = Part(source, sets.only(sets.labels < classes).sizes > 0, "", classes)
    labels, places, counts = _places_in_class(source, seed)
    is_taken = (places < (per_class or len(source))) & (labels < (classes or len(counts)))
    part = Part(source, is_taken, f"{per_class:,} per class" if per_class else "", classes)
    counts = part.class_counts() if part.is_multi_label else counts
    if short := [name for name, count in zip(part.classes, counts, strict=False) if 0 < count < (per_class or 0)]:
        part.notes = [*source.notes, f"classes with fewer than {per_class} images: {some_of(short)}"]
    return part


def without_labels(source: Source) -> Source:
    refuse_too_many_to_list(source)
    part = Part(source, np.ones(len(source), bool), "", classes=0)
    part.empty_classes = ()
    return part


def split_off(source: Source, share: float) -> tuple[Part, Part]:
    """What is left to train on, and that share of each class. Both get an image of every class that has two.

    With groups, or several labels an image, that is not always possible, and a warning says so.
    """
    which = f"{100 * share:g}%{' of each class' * bool(source.classes)}"
    if groups := groups_of(source):
        is_held = groups_to_hold_out(groups.of_image, sets_of(source) if source.classes else None, share)
        count = len(np.unique(groups.of_image[is_held]))
        which = f"{count:,} of the {len(groups.names):,} groups in {groups.column}, {is_held.mean():.1%} of the images"
        cause = f"each group in {groups.column} is needed for training"
    else:
        labels, places, counts = _places_in_class(source, _HELD_OUT_SEED)
        is_held = places < np.minimum(np.maximum(np.rint(share * counts), 1), counts - 1)[labels]
        cause = "no class has two images" if source.classes else "data.train has only one image"
    if not is_held.any():
        raise InputError(f"{cause}, so none can be held out. Set data.held_out_share to 0, or give data.val.")
    rest, held = Part(source, ~is_held, "without those held out"), Part(source, is_held, which)
    held.notes = [source.ungrouped] if isinstance(source, Annotated) and source.ungrouped else []
    if source.classes and (groups or source.is_multi_label):
        cause = f"each group in {groups.column} stays whole" if groups else "an image has several classes"
        for part, lack in ((held, "is held out, and so none is scored"), (rest, "is left to train on")):
            lost = np.flatnonzero(source.class_counts() * (part.class_counts() == 0)).tolist()
            if names := [source.classes[at] for at in lost]:
                held.notes = [*held.notes, f"warning: as {cause}, no image of these classes {lack}: {some_of(names)}"]
    return rest, held


def _places_in_class(source: Source, seed: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's label, its place among those of its class, and the size of each class."""
    refuse_too_many_to_list(source)
    labels = source.labels()
    order = np.arange(len(source)) if seed is None else shuffled(len(source), seed)
    by_class = order[np.argsort(labels[order], kind="stable")]
    counts = np.bincount(labels, minlength=len(source.classes))
    places = np.empty(len(source), np.int64)
    places[by_class] = np.arange(len(source)) - np.repeat(counts.cumsum() - counts, counts)
    return labels, places, counts
