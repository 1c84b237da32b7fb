"""Packs a source into shuffled WebDataset shards, with their class list and their index."""

import io
import json
import os
import re
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pretrain.data.classes import LabelMap, map_labels
from pretrain.data.files.outputs import marker_of, refuse_unfinished, unfinished_splits
from pretrain.data.limits import MOST_CLASSES, MOST_SHARDS
from pretrain.data.order import even_part, shuffled
from pretrain.data.parallel import Advance, in_parallel
from pretrain.data.shards.fields import LIST_KEY, NO_LABEL, Fields
from pretrain.data.shards.index import indexes_of, set_index
from pretrain.data.shards.manifest import MANIFEST, SplitEntry, add_split, read_manifest
from pretrain.data.shards.reader import ShardReader
from pretrain.data.source import Source, refuse_too_many_to_list
from pretrain.data.sources.image_files import absent_among
from pretrain.data.tools.output import EXTENSIONS, Output, file_of
from pretrain.errors import InputError, UnreadableImageError, some_of
from pretrain.runs.files import remove_partials, safe_write

_SHARD_BYTES = 256 << 20
_MOST_SAMPLES = 5000
_MEASURED_SAMPLES = 16
_OF_A_SET = re.compile(rf"\w+-\d{{6,}}\.tar|UNFINISHED-\w+\.txt|{re.escape(MANIFEST)}")


class Packed(NamedTuple):
    entry: SplitEntry
    notes: Sequence[str]
    was_there: bool = False


def shard(source: Source, output: Output, split: str, per_shard: int | None = None, seed: int = 0) -> Packed:
    """The same call continues a killed one. A finished set is never written to: it may be the only copy by now."""
    refuse_too_many_to_list(source)
    folder, marker = output.folder, marker_of(output.folder, split)
    names, packed = output.names(), read_manifest(folder)
    _refuse_other_content(folder, names, split)
    earlier = packed.pop(split, None)
    classes, (to_label, notes) = _numbering(source, packed)
    order = shuffled(len(source), seed)
    count = -(-len(source) // (per_shard or _samples_per_shard(source, order, output)))
    if count > MOST_SHARDS:
        raise InputError(f"that would be {count:,} shards, but the most is {MOST_SHARDS:,}. Raise --samples_per_shard.")
    packer = _Packer(source, output, split, order, count, to_label)
    description = output.description(source, count, seed, to_label.tolist())
    if not marker.exists() and (earlier or any(name.startswith(f"{split}-") for name in names)):
        if not (
            earlier and earlier.made_from == description and all(starmap(packer.is_there, earlier.lengths.items()))
        ):
            raise InputError(f"{folder} has other {split} shards already. Choose a new folder, or another --split.")
        return Packed(earlier, notes, was_there=True)
    source.absent = absent_among(source, range(len(source)))
    with output.unfinished(marker, description):
        remove_partials(folder)
        parts = in_parallel(packer.pack, range(count), "packing", len(source), output.workers)
        left_out = sorted(each for _, part in parts for each in part)
        output.refuse_too_many(left_out, len(source))
        lengths = {packer.path(number).name: samples for number, (samples, _) in enumerate(parts) if samples}
        set_index([folder / name for name in lengths], packer.fields)
        add_split(folder, split, entry := SplitEntry(lengths, classes, description, left_out), source.is_multi_label)
    return Packed(entry, notes)


def _refuse_other_content(folder: Path, names: list[str], split: str) -> None:
    if foreign := [name for name in names if not _OF_A_SET.fullmatch(name)]:
        raise InputError(f"{folder} holds other files ({some_of(foreign)}). Choose a new folder.")
    for other in unfinished_splits(folder):
        if other != split:  # its classes must be known before the next split's
            refuse_unfinished(folder, other)


@dataclass(frozen=True)
class _Packer:
    source: Source
    output: Output
    split: str
    order: np.ndarray
    shards: int
    to_label: np.ndarray

    @property
    def fields(self) -> Fields:
        return Fields(label="" if self.source.classes else NO_LABEL)

    def path(self, number: int) -> Path:
        return self.output.folder / f"{self.split}-{number:06}.tar"

    def is_there(self, name: str, samples: int) -> bool:
        """Whole, and of this source. Another may have the same names and labels, so one image is compared."""
        path = self.output.folder / name
        if not path.exists() or (index := indexes_of([path], 1, self.fields)[0]).samples != samples:
            return False
        reader = ShardReader([index])
        with suppress(UnreadableImageError, ValueError, IndexError):
            first = int(reader.member_name(0, 0).partition(".")[0])
            return reader.content(0, 0) == file_of(self.source, first, self.output.short_side)[1]
        return False

    def pack(self, number: int, advance: Advance) -> tuple[int, list[str]]:
        """How many samples the shard has, and which are left out."""
        part, path = even_part(range(len(self.order)), self.shards, number), self.path(number)
        if self.is_there(path.name, len(part)):
            advance(len(part))
            return len(part), []
        indices, left_out = self.order[part.start : part.stop].tolist(), []
        _refuse_to_replace(path, indices, self._first_endings)
        with safe_write(path) as file, tarfile.open(fileobj=file, mode="w|") as tar:
            for index in indices:
                try:
                    extension, content = file_of(self.source, index, self.output.short_side)
                except UnreadableImageError as error:
                    left_out.append(str(error))
                else:
                    _add_sample(tar, index, {**self._label_of(index), extension: content})
                advance(1)
        if len(left_out) == len(part):
            path.unlink()
            return 0, left_out
        return indexes_of([path], 1, self.fields)[0].samples, left_out

    @property
    def _first_endings(self) -> Sequence[str]:
        """A sample's files are in the order of their names."""
        if self.source.is_multi_label:
            return ("json", *EXTENSIONS)
        return ("cls",) if self.source.classes else EXTENSIONS

    def _label_of(self, index: int) -> dict[str, bytes]:
        """Several go under a key where no reader looks for a single label."""
        if self.source.is_multi_label:
            labels = sorted(self.to_label[list(self.source.label_set(index))].tolist())
            return {"json": json.dumps({LIST_KEY: labels}).encode()}
        return {"cls": b"%d" % self.to_label[self.source.label(index)]} if self.source.classes else {}


def _add_sample(tar: tarfile.TarFile, index: int, files: dict[str, bytes]) -> None:
    """As webdataset would, whose import loads torch. Without time or owner, a command always gives the same bytes."""
    for ending, content in sorted(files.items()):
        header = tarfile.TarInfo(f"{index:09}.{ending}")
        header.size = len(content)
        tar.addfile(header, io.BytesIO(content))


def _refuse_to_replace(path: Path, indices: list[int], endings: Sequence[str]) -> None:
    """Unless it is this command's earlier try, which begins with one of these samples."""
    if os.path.lexists(path):
        with path.open("rb") as file:
            first = file.read(100).partition(b"\0")[0]
        if first and first not in {f"{index:09}.{each}".encode() for index in indices for each in endings}:
            raise InputError(f"{path} was not written by this command. Move it away, or choose a new folder.")


def _numbering(source: Source, packed: dict[str, SplitEntry]) -> tuple[list[str] | None, LabelMap]:
    """All splits of a folder share one class list, since other readers see only the numbers."""
    if not source.classes:
        return [], LabelMap(np.arange(0))
    for name, entry in packed.items():
        if entry.classes:
            try:
                return entry.classes, map_labels(source, "the source", entry.classes)
            except InputError:
                raise InputError(
                    f"the source has classes that the {name} shards in that folder lack. "
                    "Pack the training set first, or choose a new folder."
                ) from None
        if entry.classes is None and all(map(str.isdecimal, source.classes)):
            numbers = [int(each) for each in source.classes]
            if max(numbers) >= MOST_CLASSES:
                raise InputError(
                    f"the {name} shards in that folder have numbers as labels, and {max(numbers)} is out of range. "
                    "Rename that class, or choose a new folder."
                )
            return None, LabelMap(np.array(numbers))
    return None if source.numbered else list(source.classes), LabelMap(np.arange(len(source.classes)))


def _samples_per_shard(source: Source, order: np.ndarray, output: Output) -> int:
    """Coarse, so that mending an image does not change it."""
    sizes = []
    for index in order[:_MEASURED_SAMPLES].tolist():
        with suppress(UnreadableImageError):
            sizes.append(len(file_of(source, index, output.short_side)[1]))
    fitting = _SHARD_BYTES / np.mean(sizes or [1])
    return min(_MOST_SAMPLES, 2 ** max(0, round(np.log2(fitting))))
