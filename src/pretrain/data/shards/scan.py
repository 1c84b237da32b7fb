"""Finds each sample's image and label in a WebDataset shard, or in one of ImageNet's own tars."""

import json
import os
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pretrain.data.decode import IMAGE_EXTENSIONS, is_image_name
from pretrain.data.imagenet import SYNSET, VALIDATION_IMAGE
from pretrain.data.limits import LONGEST_CLASS_NAME, MOST_CLASSES, MOST_IMAGE_BYTES, MOST_LABEL_BYTES, MOST_LIST_BYTES
from pretrain.data.tar import DamagedTarError, Member, members_of
from pretrain.data.tree import is_litter

SAMPLE = np.dtype([("offset", "<u8"), ("size", "<u4"), ("label", "<i4")])
RECORD = struct.Struct("<QIi")
_JSON_KEYS = ("label", "cls", "class", "class_id", "label_id", "target", "class_name", "category")
_META = re.compile(r"(\./)?__[^/]*__($|/)")


class Scan(NamedTuple):
    records: np.ndarray
    names: list[str]
    """If the shard labels by name: what each of the records' labels stands for."""


class UnusableShardError(Exception):
    """The message continues a sentence that begins with the shard's name."""


class _Part(NamedTuple):
    key: str
    extension: str
    member: Member


def scan_shard(path: Path) -> Scan:
    records, names, name_bytes = bytearray(), dict[str, int](), 0
    with open(path, "rb", buffering=1 << 20) as file:
        try:
            for key, image, label in _samples(file, 0, os.fstat(file.fileno()).st_size, path.stem):
                if records and isinstance(label, str) != bool(names):
                    raise UnusableShardError(f"labels by number and by name, as in the sample {key}. Use one way.")
                if isinstance(label, str) and label not in names:
                    names[label], name_bytes = len(names), name_bytes + len(json.dumps(label))
                    if len(names) > MOST_CLASSES or name_bytes > MOST_LIST_BYTES // 2:
                        raise UnusableShardError(f"has too many class names, such as {label!r:.60}. Are they captions?")
                records += RECORD.pack(image.offset, image.size, names[label] if isinstance(label, str) else label)
        except DamagedTarError as error:
            raise UnusableShardError(f"{error} after {len(records) // RECORD.size:,} samples. Copy it again.") from None
    if not records:
        raise UnusableShardError("has no samples. Copy it again, or remove it.")
    return Scan(np.frombuffer(records, SAMPLE), list(names))


def _samples(file: BinaryIO, start: int, end: int, tar_name: str) -> Iterator[tuple[str, Member, int | str]]:
    for key, group in groupby(_parts(file, start, end), lambda part: part.key):
        parts = list(group)
        if start == 0 and parts[0].extension == "tar" and SYNSET.fullmatch(synset := key.rpartition("/")[2]):
            inner = parts[0].member  # ImageNet's training set is a tar of one tar for each class
            yield from _samples(file, inner.offset, inner.offset + inner.size, synset)
        elif any(part.extension in IMAGE_EXTENSIONS for part in parts) and not _has_dotted_sample(parts):
            yield _sample(file, key, parts, tar_name)
        else:
            samples = [_sample(file, whole_key, own, tar_name) for whole_key, own in _by_last_dot(parts).items()]
            yield from sorted(samples, key=lambda sample: sample[1].offset)


def _by_last_dot(parts: list[_Part]) -> dict[str, list[_Part]]:
    """webdataset ends a key at its first dot, but photo.v2.jpg and photo.v2.cls are meant as a pair."""
    groups = defaultdict(list)
    for part in (_part(each.member, str.rpartition) for each in parts):
        groups[part.key].append(part)
    return groups


def _has_dotted_sample(parts: list[_Part]) -> bool:
    """Without a label of its own, a.mask.png is a further part of the sample a."""
    if not any("." in part.extension for part in parts):
        return False
    kinds = [{part.extension for part in own} for key, own in _by_last_dot(parts).items() if key != parts[0].key]
    return any(each & IMAGE_EXTENSIONS and each & {"cls", "json"} for each in kinds)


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


def _sample(file: BinaryIO, key: str, parts: list[_Part], tar_name: str) -> tuple[str, Member, int | str]:
    images = [part.member for part in parts if part.extension in IMAGE_EXTENSIONS]
    members = {part.extension: part.member for part in parts}
    label = _label(file, key, members, tar_name) if len(images) == 1 and len(members) == len(parts) else None
    if label is None:
        raise UnusableShardError(
            f"has the sample {key} with only {', '.join(part.extension for part in parts[:8])}. Each needs one image "
            "(such as KEY.jpg) and, next to it, one cls or a json with a label. `tar --sort=name` keeps them together. "
            "If it is an archive of class folders, unpack it."
        )
    if images[0].size > MOST_IMAGE_BYTES:
        raise UnusableShardError(f"has the image {images[0].name} of over {MOST_IMAGE_BYTES:,} bytes. Remove it.")
    return key, images[0], label


def _label(file: BinaryIO, key: str, members: dict[str, Member], tar_name: str) -> int | str | None:
    if "cls" in members:
        text = _label_text(file, members["cls"]).strip()
        return _in_range(key, int(text) if text.isdigit() and len(text) < 20 else text.decode(errors="replace"))
    if "json" in members:
        try:
            value = json.loads(_label_text(file, members["json"]))
        except (ValueError, RecursionError) as error:
            raise UnusableShardError(f"has the sample {key}, whose json is damaged: {error}. Correct it.") from None
        if isinstance(value, dict):
            value = next((value[name] for name in _JSON_KEYS if name in value), None)
        is_name = isinstance(value, str) and 0 < len(value) <= LONGEST_CLASS_NAME
        return value if value is None or is_name else _in_range(key, value)
    if SYNSET.fullmatch(tar_name):
        return tar_name
    name = key.rpartition("/")[2]
    return name if VALIDATION_IMAGE.fullmatch(name) else None  # the source looks these up in the label file


def _label_text(file: BinaryIO, member: Member) -> bytes:
    if member.size > MOST_LABEL_BYTES:
        raise UnusableShardError(f"has the label file {member.name} of over {MOST_LABEL_BYTES:,} bytes. Shorten it.")
    return os.pread(file.fileno(), member.size, member.offset)  # which leaves the file's buffer as it is


def _in_range(key: str, label: object) -> int:
    if isinstance(label, int | float) and 0 <= label < MOST_CLASSES and label == int(label):
        return int(label)
    raise UnusableShardError(
        f"has the sample {key} with the label {label!r:.60}, which is out of range. "
        f"A label is a whole number from 0 to {MOST_CLASSES - 1:,} or, in a json, a name "
        f"of up to {LONGEST_CLASS_NAME:,} characters."
    )
