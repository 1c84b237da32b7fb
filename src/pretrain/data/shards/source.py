"""A set of shards as a source: checks that it is whole, and finds its classes."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.files.contents import compression_of
from pretrain.data.files.outputs import refuse_unfinished
from pretrain.data.labels.sets import Annotated, LabelSets, as_vectors
from pretrain.data.labels.text import separator_among
from pretrain.data.shards.fields import NO_LABEL, Fields, how_to_name
from pretrain.data.shards.index import ShardIndex, indexes_of, set_index
from pretrain.data.shards.manifest import MANIFEST, set_info
from pretrain.data.shards.naming import pattern_of, shards_matching
from pretrain.data.shards.reader import ShardReader
from pretrain.data.shards.scan import fields_if_unlabelled, passed_over
from pretrain.data.source import NoLabelsError, checksum, decoded_picture, numbered_classes
from pretrain.data.sources.imagenet import VALIDATION_IMAGE, validation_classes
from pretrain.errors import InputError, counted, some_of
from pretrain.host.paths import natural_order, user_path

_CHEAP_TO_COUNT = 2_000_000
_LISTED_PROBLEMS = 5
_LONG_RUN = 25  # of one label: shuffled, a class would need 98% of the images for it


class BadShardsError(InputError):
    shards: Sequence[Path]
    """All that were asked for."""
    problems: dict[Path, str]
    fields: tuple[str | None, str | None]


class ShardSource(Annotated):
    decodes_files = True

    def __init__(
        self,
        shards: str | Sequence[str | Path],
        image: str | None = None,
        label: str | None = None,
        needs_labels: bool = True,
    ) -> None:
        """
        Args:
            shards: A pattern, or a list of tar files.
            image: The field that holds the image, such as left.jpg.
            label: The field that holds the label, or its key in the json. A negative one leaves a sample out.
            needs_labels: If not, shards that lack labels are read without any.
        """
        shards = shards_matching(str(user_path(shards)), "shards") if isinstance(shards, str) else shards
        paths = [user_path(shard) for shard in shards]
        if not paths:
            raise InputError("the list of shards is empty. Give a pattern, or a list of tar files.")
        if twice := [name for name, count in Counter(map(os.path.abspath, paths)).items() if count > 1]:
            raise InputError(f"these shards are named twice: {some_of(twice)}. Correct the pattern.")
        for folder, split in {(path.parent, path.name.rpartition("-")[0]) for path in paths}:
            refuse_unfinished(folder, split)
        _refuse(paths, {path: f"{path} {why}" for path in paths if (why := _why_not_there(path))}, (image, label))
        stated = set_info(paths, label)
        self.fields, indexes, notes = _indexed(paths, Fields(image or "", stated.label), needs_labels)
        problems = {each.shard: why for each in indexes if (why := _problem(each, stated.lengths.get(each.shard)))}
        _refuse(paths, problems, (image, self.fields.label))
        _refuse_mixed_fields(indexes)
        self.notes, listed_classes = [*stated.notes, *stated.doubts_of(indexes), *notes], stated.classes
        if left_out := sum(index.left_out for index in indexes):
            self.notes.append(
                f"one image of each sample is read, which leaves out {counted(left_out, 'image')}"
                if self.fields.label == NO_LABEL
                else f"left out {counted(left_out, 'sample')} whose {stated.label} is negative"
            )
        if stated.label and label is None:
            difference = f"ignores the manifest's alt_label {stated.label}, and so has the wrong labels"
            self.earlier_readings = {difference: partial(ShardSource, paths, image, "")}
        self.indexes = indexes = [index for index in indexes if index.samples]
        if not indexes:
            raise InputError(
                f"every sample of {some_of(map(str, paths))} has a negative {stated.label}, and so is left out. "
                "Give other shards, or another label."
            )
        self._reader = ShardReader(indexes)
        self.samples_per_block, self.open_files = self._reader.samples_per_block, self._reader.files
        self._to_class: list[np.ndarray] = []
        if self.fields.label == NO_LABEL:
            self.classes = ()
        elif any(index.sets for index in indexes):
            self._take_lists(listed_classes)
            if not needs_labels:
                self.earlier_readings = {"reads no labels": partial(ShardSource, paths, image, NO_LABEL)}
        elif any(index.names for index in indexes):
            self._take_names()
            if found := separator_among(self.classes):
                self.notes.append(
                    f"warning: `{found[1]:.60}` is read as one class. For several, put a list in the json"
                )
        else:
            highest = max(indexes, key=lambda index: index.header.highest_label)
            self.numbered = listed_classes is None
            self.classes = listed_classes or numbered_classes(highest.header.highest_label + 1)
            if highest.header.highest_label >= len(self.classes):
                raise InputError(f"{highest.shard} has labels past the class list in {MANIFEST}. Pack the set again.")
        self.is_sorted_by_class = _is_clumped(indexes, len(self.classes))

    def __len__(self) -> int:
        return self._reader.samples

    def label(self, index: int) -> int:
        if self.is_multi_label:
            return int(self._labels[index])
        shard, row = self._reader.locate(index)
        _, _, label = self._reader.record(shard, row)
        return int(self._to_class[shard][label]) if self._to_class else label

    def labels(self) -> np.ndarray:
        if self.is_multi_label:
            return self._labels
        stored = (np.array(self._reader.records(shard)["label"]) for shard in range(len(self.indexes)))
        return np.concatenate([self._to_class[at][each] if self._to_class else each for at, each in enumerate(stored)])

    def picture(self, index: int) -> Picture:
        return decoded_picture(self, index, self.stored(index))

    def stored(self, index: int) -> bytes:
        return self._reader.content(*self._reader.locate(index))

    def read_ahead(self, indices: np.ndarray) -> None:
        self._reader.read_ahead(indices)

    def kind(self) -> str:
        return counted(len(self.indexes), "tar shard")

    def name_of(self, index: int) -> str:
        shard, row = self._reader.locate(index)
        return f"{self._reader.member_name(shard, row)} in {self.indexes[shard].shard}"

    def used_labels(self) -> set[int] | None:
        if self.is_multi_label:
            return set(np.flatnonzero(self.class_counts()).tolist())
        return None if len(self) > _CHEAP_TO_COUNT else set(np.unique(self.labels()).tolist())

    def reading_warnings(self) -> list[str]:
        shard = self.indexes[0].shard
        return [
            f"the samples of {shard} have the {kind}s {taken} and {other}, and we guess {taken}. "
            f"To choose, {how_to_name(kind, other)}"
            for kind, taken, other in passed_over(shard, self.fields)[:_LISTED_PROBLEMS]
        ]

    def fingerprint(self) -> str:
        return checksum([(index.samples, index.header.labels_crc) for index in self.indexes], self.samples_per_block)

    def _take_lists(self, listed_classes: list[str] | None) -> None:
        """All of them are held in memory: an image's rarest class depends on all the others."""
        if is_by_name := any(index.names for index in self.indexes):
            self._take_names()
        parts = []
        for shard, index in enumerate(self.indexes):
            stored = self._reader.records(shard)["label"]
            own = index.sets.take(stored) if index.sets else LabelSets.of_sizes(np.ones(len(stored)), stored)
            parts.append(own.renumbered(self._to_class[shard]) if is_by_name else own)
        sets = LabelSets.joined(parts)
        if not is_by_name:
            numbers = numbered_classes(sets.labels.max(initial=-1) + 1)
            if vectors := as_vectors(sets):
                numbers, sets, note = vectors
                self.notes = [*self.notes, note]
            self.numbered, self.classes = listed_classes is None, listed_classes or numbers
            if len(numbers) > len(self.classes):
                raise InputError(f"the shards have labels past the class list in {MANIFEST}. Pack the set again.")
        if self.classes:
            self._take_sets(sets)

    def _take_names(self) -> None:
        have_labels = (index for index in self.indexes if not index.sets or len(index.sets.labels))
        if unnamed := next((index.shard for index in have_labels if not index.names), None):
            raise InputError(f"{unnamed} has numbers as labels, and other shards have names. Give one set of shards.")
        names, notes = [index.names for index in self.indexes], list[str]()
        for at, index in enumerate(self.indexes):
            if not index.sets and VALIDATION_IMAGE.fullmatch(index.names[0]):
                names[at], notes = validation_classes(index.names, index.shard)
        self.notes = [*notes, *self.notes]
        self.classes = sorted({name for each in names for name in each}, key=natural_order)
        label_of = {name: label for label, name in enumerate(self.classes)}
        self._to_class = [np.array([label_of[name] for name in each], np.int32) for each in names]


def _indexed(shards: list[Path], fields: Fields, needs_labels: bool) -> tuple[Fields, list[ShardIndex], list[str]]:
    """The fields that are read, the indexes, and notes. A label that was named must be there."""
    bare, may_go_without = fields._replace(label=NO_LABEL), not (needs_labels or fields.label)
    if may_go_without and (others := fields_if_unlabelled(shards, fields.image)) is not None:
        note = f"only the images are read, not {some_of(others)}. If one holds labels, {how_to_name('label', 'FIELD')}"
        return bare, set_index(shards, bare), [note] * bool(others)
    indexes = set_index(shards, fields)
    if not (bad := [index for index in indexes if index.problem]):
        return fields, indexes, []
    if may_go_without and not all(each.problem for each in indexes_of([each.shard for each in bad], fields=bare)):
        return bare, set_index(shards, bare), [f"no labels are read, since {bad[0].shard} {bad[0].problem}"]
    if len(bad) == len(shards) and not fields.label and fields_if_unlabelled(shards, fields.image) is not None:
        raise NoLabelsError(
            f"{shards[0]} has no labels. Each image needs one cls or a json with a label next to it, as `tar "
            "--sort=name` leaves them. Or give class folders; if it is an archive of those, unpack it. "
            f"If the label has another name, {how_to_name('label', 'FIELD')}."
        )
    return fields, indexes, []


def _refuse_mixed_fields(indexes: Sequence[ShardIndex]) -> None:
    shards = {(index.image_field, index.label_field): index.shard for index in reversed(indexes)}
    for at, (kind, usual) in enumerate((("image", "jpg"), ("label", "cls"))):
        found = {Fields(*taken).roles()[at]: (shard, taken[at] or usual) for taken, shard in shards.items()}
        if len(found) > 1:
            (one, field), (two, other) = sorted(found.values())[:2]
            raise InputError(
                f"{one} has its {kind}s in KEY.{field}, but {two} in KEY.{other}. Name only shards with the same "
                f"fields. If all have the one that you mean, {how_to_name(kind, field)}."
            )


def _is_clumped(indexes: Sequence[ShardIndex], classes: int) -> bool:
    samples, changes = (sum(getattr(index, name) for index in indexes) for name in ("samples", "label_changes"))
    is_in_order = changes < classes and samples >= 3 * max(classes, len(indexes))
    has_long_runs = samples > _LONG_RUN * (changes + len(indexes))
    # Shuffled, a shard would have about this many, even if some classes are rare.
    expected = sum(min(classes, index.samples / 4) for index in indexes)
    has_few_classes = len(indexes) > 1 and sum(index.distinct_labels for index in indexes) <= expected / 4
    return classes > 1 and (is_in_order or has_long_runs or has_few_classes)


def _why_not_there(shard: Path) -> str | None:
    if os.path.isfile(shard):
        return None if os.access(shard, os.R_OK) else "cannot be read: permission denied."
    if shard.exists():
        return "is not an ordinary file. Move it away."
    return "does not exist. Copy it, or name the others with braces, as in {000..040,042}."


def _problem(index: ShardIndex, length: int | None) -> str | None:
    shard = index.shard
    if index.problem and (compression := compression_of(shard)):
        pattern = shlex.quote(str(shard.with_name(pattern_of(shard.name))))
        convert = f"Unpack it with `{compression} -d`" if compression == "zstd" else ""
        convert = convert or f"Convert the set with `pretrain data shard {pattern} OUT_DIR`"
        return f"{shard} is compressed, so its images cannot be read in random order. {convert}."
    if index.problem:
        return f"{shard} {index.problem}" if index.header.shard_bytes else f"{shard} is empty. Copy it again."
    if length not in (None, index.samples, index.samples + index.left_out):
        return f"{shard} has {index.samples:,} of the {length:,} samples that {MANIFEST} lists. Copy it again."
    return None


def _refuse(shards: list[Path], problems: dict[Path, str], fields: tuple[str | None, str | None]) -> None:
    if problems:
        lines = list(problems.values())[:_LISTED_PROBLEMS]
        if len(problems) > len(lines):
            lines.append(f"And {len(problems) - len(lines):,} more shards; `pretrain data check` names them all.")
        error = BadShardsError("\n".join(lines))
        error.shards, error.problems, error.fields = shards, problems, fields
        raise error
