"""Finds each sample's image and label in a WebDataset shard, or in one of ImageNet's own tars."""

import json
import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pretrain.data.files.decode import FIRST_EXTENSIONS, extension_of, is_image_name
from pretrain.data.files.tar import DamagedTarError, Member, members_of
from pretrain.data.files.tree import is_litter
from pretrain.data.labels.sets import LabelSets
from pretrain.data.limits import MOST_CLASSES, MOST_IMAGE_BYTES, MOST_LIST_BYTES
from pretrain.data.shards.fields import (
    BLANK,
    IMAGE_ENDINGS,
    JSON_ENDINGS,
    NO_LABEL,
    NUMBER_ENDINGS,
    Fields,
    Label,
    Sample,
    UnusableShardError,
)
from pretrain.data.sources.imagenet import SYNSET

SAMPLE = np.dtype([("offset", "<u8"), ("size", "<u4"), ("label", "<i4")])
RECORD = struct.Struct("<QIi")
USUAL = Fields()
_META = re.compile(r"(\./)?__[^/]*__($|/)")
_LABEL_ENDINGS = NUMBER_ENDINGS | JSON_ENDINGS
_FIRST_SAMPLES = 32


class Scan(NamedTuple):
    records: np.ndarray
    names: list[str]
    """If the shard labels by name: what each of the records' labels stands for."""
    left_out: int = 0
    """Samples whose named label is negative. Where no label is read: the images beside a sample's own."""
    taken: Fields = USUAL
    """The fields of its first sample."""
    keys_crc: int = 0
    """Where no label is read, the samples' names tell one shard from another."""
    sets: LabelSets | None = None
    """If samples have lists of labels: each different one, as written. A record's label is then its place here."""


class _Part(NamedTuple):
    key: str
    extension: str
    member: Member


class _Numbering:
    """Gives names, and lists of labels, the numbers that stand for them in the records."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self._lists: dict[tuple[int, ...], int] = {}
        self._is_by_name: bool | None = None
        self._bytes, self._blank = 0, ""

    def number_of(self, label: Label, key: str) -> int:
        """Negative for a list, until `finish`."""
        if not isinstance(label, tuple):
            return self._number_of_one(label, key)
        self._blank = self._blank or key * (label is BLANK)
        numbers = () if label is BLANK else tuple(self._number_of_one(each, key) for each in label)
        if numbers not in self._lists:
            self._lists[numbers] = len(self._lists)
            self._grow(len(str(numbers)) + 8, "different lists of labels", label)
        return -1 - self._lists[numbers]

    def finish(self, labels: np.ndarray) -> LabelSets | None:
        """If there is any list, each of the labels becomes the place of one."""
        if self._blank and len(self._lists) == 1:
            raise UnusableShardError(f"has the sample {self._blank} with an empty label. Fill it in, or write [].")
        if not self._lists:
            return None
        lists = self._lists
        labels[:] = [-1 - each if each < 0 else lists.setdefault((each,), len(lists)) for each in labels.tolist()]
        return LabelSets.of(lists)

    def _number_of_one(self, label: int | str, key: str) -> int:
        if self._is_by_name not in (None, isinstance(label, str)):
            raise UnusableShardError(f"has both numbers and names as labels, as in the sample {key}. Use one kind.")
        self._is_by_name = isinstance(label, str)
        if isinstance(label, str) and label not in self.names:
            self.names[label] = len(self.names)
            self._grow(len(json.dumps(label)), "class names", label)
        return self.names[label] if isinstance(label, str) else label

    def _grow(self, size: int, what: str, label: Label) -> None:
        self._bytes += size
        if len(self.names) > MOST_CLASSES or self._bytes > MOST_LIST_BYTES // 2:
            fix = "Are they captions?" if isinstance(label, str) else "Make smaller shards."
            raise UnusableShardError(f"has too many {what}, such as {label!r:.60}. {fix}")


def scan_shard(path: Path, fields: Fields = USUAL) -> Scan:
    records, numbering, left_out = bytearray(), _Numbering(), 0
    first, keys_crc = None, 0
    with open(path, "rb", buffering=1 << 20) as file:
        try:
            for sample in _samples(file, 0, os.fstat(file.fileno()).st_size, path.stem, fields):
                key, field, (label_field, label) = sample.key, sample.image(fields.image), sample.label(fields.label)
                image, taken = sample.members[field], Fields(field, label_field)
                if taken.roles() != (first := first or taken).roles():
                    raise UnusableShardError(
                        f"has the sample {key} with {', '.join([*sample.members][:8])}, so that its image or label "
                        "is in another field than the first sample's. Give all samples the same fields."
                    )
                if label is None:
                    left_out += 1
                    continue
                if fields.label == NO_LABEL:
                    keys_crc = zlib.crc32(ascii(key).encode(), keys_crc)
                    left_out += 0 if fields.image else len(sample.images()) - 1
                if image.size > MOST_IMAGE_BYTES:
                    raise UnusableShardError(
                        f"has the image {image.name} of over {MOST_IMAGE_BYTES:,} bytes. Remove it."
                    )
                records += RECORD.pack(image.offset, image.size, numbering.number_of(label, key))
        except DamagedTarError as error:
            raise UnusableShardError(f"{error} after {len(records) // RECORD.size:,} samples. Copy it again.") from None
    if not first:
        raise UnusableShardError("has no samples. Copy it again, or remove it.")
    found = np.frombuffer(records, SAMPLE)
    return Scan(found, list(numbering.names), left_out, first, keys_crc, numbering.finish(found["label"]))


def passed_over(path: Path, fields: Fields) -> list[tuple[str, str, str]]:
    """What `Sample.passed_over` says of the first samples. An index does not hold it."""
    found = set[tuple[str, str, str]]()
    with suppress(UnusableShardError):  # changed since it was indexed
        for sample in _first_samples(path, fields):
            found.update(sample.passed_over(fields))
    return sorted(found)


def fields_if_unlabelled(shards: Iterable[Path], image: str) -> list[str] | None:
    """What lies beside the images of the first samples that can be read. None if one of these has a label."""
    for shard in shards:
        others, has_images = set[str](), False
        for sample in _first_samples(shard, Fields(image, NO_LABEL)):
            if sample.has_label():
                return None
            others, has_images = others | sample.members.keys() - sample.images(), has_images or bool(sample.images())
        if has_images:
            return sorted(others)
    return None


def _first_samples(path: Path, fields: Fields) -> Iterator[Sample]:
    with open(path, "rb") as file, suppress(DamagedTarError, UnusableShardError):  # the scan names these
        yield from islice(_samples(file, 0, os.fstat(file.fileno()).st_size, path.stem, fields), _FIRST_SAMPLES)


def _samples(file: BinaryIO, start: int, end: int, tar_name: str, fields: Fields) -> Iterator[Sample]:
    for key, group in groupby(_parts(file, start, end), lambda part: part.key):
        parts = list(group)
        if start == 0 and parts[0].extension == "tar" and SYNSET.fullmatch(synset := key.rpartition("/")[2]):
            inner = parts[0].member  # ImageNet's training set is a tar of one tar for each class
            yield from _samples(file, inner.offset, inner.offset + inner.size, synset, fields)
        elif _has_dotted_keys(file, parts, fields):
            samples = [_sample(file, own, tar_name) for own in _by_last_dot(parts).values()]
            yield from sorted(samples, key=lambda sample: sample.members[sample.image(fields.image)].offset)
        else:
            yield _sample(file, parts, tar_name)


def _by_last_dot(parts: list[_Part]) -> dict[str, list[_Part]]:
    groups = defaultdict(list)
    for part in (_part(each.member, str.rpartition) for each in parts):
        groups[part.key].append(part)
    return groups


def _has_dotted_keys(file: BinaryIO, parts: list[_Part], fields: Fields) -> bool:
    """webdataset ends a key at its first dot, as for a.input.jpg and a.output.cls, or a.jpg and a.mask.png.

    But photo.v2.jpg and photo.v2.cls are meant as a pair.
    """
    dotted = {part.extension for part in parts if "." in part.extension}
    if not dotted or dotted & {name.lower() for name in fields}:
        return False
    if fields.label == NO_LABEL:
        endings = [{part.extension for part in own} for own in _by_last_dot(parts).values()]
        return all(IMAGE_ENDINGS & each for each in endings) and all("." in part.extension for part in parts)
    others = (_sample(file, own, "") for key, own in _by_last_dot(parts).items() if key != parts[0].key)
    if any(sample.is_pair(fields.label) for sample in others):
        return True
    # Where the tar's name is the label, each image is a sample.
    is_whole = any(
        part.extension in FIRST_EXTENSIONS or extension_of(part.extension) in _LABEL_ENDINGS for part in parts
    )
    return not (is_whole or fields.label)


def _parts(file: BinaryIO, start: int, end: int) -> Iterator[_Part]:
    for member in members_of(file, start, end):
        *folders, base = member.name.split("/")
        if "." not in base or any(is_litter(name) for name in (*folders, base) if name not in (".", "..")):
            continue
        if _META.match(member.name) and not (is_image_name(base) or base.endswith(".cls")):  # as webdataset does
            continue
        if not member.is_plain_file:
            raise UnusableShardError(
                f"holds the link or special file {member.name}. Pack it with `tar -h --hard-dereference`."
            )
        yield _part(member, str.partition)


def _part(member: Member, cut: Callable[[str, str], tuple[str, str, str]]) -> _Part:
    folder, slash, base = member.name.rpartition("/")
    stem, _, extension = cut(base, ".")
    return _Part(folder + slash + stem, extension.lower(), member)


def _sample(file: BinaryIO, parts: list[_Part], tar_name: str) -> Sample:
    key, members = parts[0].key, {part.extension: part.member for part in parts}
    if len(members) < len(parts):
        raise UnusableShardError(f"has a file of the sample {key} twice. Give each sample a key of its own.")
    if "__bad__" in members and members["__bad__"].size:
        raise UnusableShardError(f"has the sample {key} marked __bad__, which webdataset leaves out. Remove it.")
    return Sample(key, members, file.fileno(), tar_name)
