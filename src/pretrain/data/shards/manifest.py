"""`_info.json`, in which timm looks for a set's shards and their lengths. We add the class list."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.data.files.contents import content_of
from pretrain.data.files.split_names import split_named
from pretrain.data.limits import MOST_LIST_BYTES, MOST_SHARDS
from pretrain.data.shards.fields import how_to_name
from pretrain.data.shards.index import ShardIndex
from pretrain.data.source import are_class_names
from pretrain.errors import InputError, refuse_newer, some_of
from pretrain.host.paths import original_of
from pretrain.runs.files import safe_write
from pretrain.settings.yaml_text import parse_yaml

MANIFEST = "_info.json"
MANIFEST_FORMAT = 2
"""Written only where a split has several labels an image, so that release 0.1.0 goes on reading the others."""
_OURS = "pretrain"
_TIMMS_NAMES = (MANIFEST, "info.json", "info.yaml")
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError, MemoryError)
_NAMED_LEFT_OUT = 10_000


class SplitEntry(NamedTuple):
    lengths: dict[str, int]
    """The samples of each shard, by its file's name."""
    classes: list[str] | None = None
    """None if the labels are only numbers, and empty if there are none."""
    made_from: str | None = None
    left_out: Sequence[str] = ()
    alt_label: str = ""
    """The key of each sample's json that holds this split's label."""
    num_samples: object = None


def plain_name(name: str) -> str:
    """A shard's name as it was before it was compressed."""
    return re.sub(r"\.(tgz|tar\.\w+)$", ".tar", name)


def read_manifest(folder: Path) -> dict[str, SplitEntry]:
    """By split. Empty if the folder has none."""
    path = original_of(folder) / MANIFEST
    try:
        content = _content(path)
        refuse_newer(path, content.get(_OURS, {}).get("format", 1), MANIFEST_FORMAT)
        return {name: _entry(split) for name, split in content.get("splits", {}).items()}
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged ({error!r:.200}). Copy it again, or remove it.") from None


def read_info(folder: Path) -> tuple[Path | None, dict[str, SplitEntry]]:
    """The manifest, or else another file in which timm would find this folder's shards: here, or one folder up.

    Such a name may be another tool's too, so a file that is no manifest is passed over.
    """
    here = Path(os.path.abspath(original_of(folder)))
    if splits := read_manifest(folder):
        return here / MANIFEST, splits
    for path in filter(os.path.isfile, (base / name for base in (here, here.parent) for name in _TIMMS_NAMES)):
        with suppress(InputError, OSError, *_DAMAGE):
            entries = {str(name): _entry(split) for name, split in _content(path)["splits"].items()}
            for name, entry in entries.items():
                listed = {path.parent / shard: length for shard, length in entry.lengths.items()}
                if own := {shard.name: length for shard, length in listed.items() if shard.parent == here}:
                    splits[name] = entry._replace(lengths=own)
            if splits:
                return path, splits
    return None, {}


def add_split(folder: Path, name: str, entry: SplitEntry, is_multi_label: bool = False) -> None:
    content = {"name": folder.resolve().name, "splits": {}, **_content(folder / MANIFEST)}
    left_out = list(entry.left_out[:_NAMED_LEFT_OUT])
    if unnamed := len(entry.left_out) - len(left_out):  # or the manifest could outgrow its limit
        left_out.insert(0, f"{unnamed:,} images that are not named here")
    content[_OURS] = {"format": MANIFEST_FORMAT if is_multi_label else content.get(_OURS, {}).get("format", 1)}
    content["splits"][name] = {
        "name": name,
        "num_samples": sum(entry.lengths.values()),
        "filenames": list(entry.lengths),
        "shard_lengths": list(entry.lengths.values()),
        _OURS: {"classes": entry.classes, "made_from": entry.made_from, "left_out": left_out},
    }
    with safe_write(folder / MANIFEST) as file:
        file.write(json.dumps(content, indent=1).encode())


def _content(path: Path) -> dict[str, Any]:
    parse = _parse_yaml if path.suffix == ".yaml" else json.loads
    return parse(content_of(path, MOST_LIST_BYTES, "a manifest")) if os.path.exists(path) else {}


@lru_cache(maxsize=1)  # a second, for thousands of shards
def _parse_yaml(content: bytes) -> Any:
    return parse_yaml(content, "a manifest")


def _entry(split: dict[str, Any]) -> SplitEntry:
    if len(split["filenames"]) > MOST_SHARDS:
        raise ValueError(f"it lists over {MOST_SHARDS:,} shards")
    entry = SplitEntry(dict(zip(split["filenames"], split["shard_lengths"], strict=True)), **split.get(_OURS, {}))
    entry = entry._replace(alt_label=split.get("alt_label") or "", num_samples=split.get("num_samples"))
    if not isinstance(entry.alt_label, str):
        raise ValueError("its alt_label is not one key")
    if not all(b"\0" not in os.fsencode(name) and type(length) is int for name, length in entry.lengths.items()):
        raise ValueError("its filenames must be text, and its shard_lengths whole numbers")
    if entry.classes is not None and not are_class_names(entry.classes):
        raise ValueError("its classes must be a list of different names")
    if not isinstance(entry.left_out, list | tuple) or not all(isinstance(each, str) for each in entry.left_out):
        raise ValueError("its left_out must be a list of names")
    return entry


@dataclass
class SetInfo:
    """What manifests say of a set of shards: their lengths, their classes and which label they are read with."""

    label: str = ""
    classes: list[str] | None = None
    lengths: dict[Path, int] = field(default_factory=dict)
    """From `_info.json`. A shard of another length is refused."""
    other_lengths: dict[Path, int] = field(default_factory=dict)
    """From timm's other files, which release 0.1.0 did not hold shards to."""
    notes: list[str] = field(default_factory=list)

    def doubts_of(self, indexes: Sequence[ShardIndex]) -> Iterator[str]:
        found = {each.shard: (each.samples, each.samples + each.left_out) for each in indexes}
        if odd := [str(shard) for shard, length in self.other_lengths.items() if length not in found.get(shard, ())]:
            yield f"warning: the set's info file lists shards that are not read, or not of that length: {some_of(odd)}"


def set_info(shards: Sequence[Path], label: str | None) -> SetInfo:
    """A `label` overrules alt_label, also an empty one."""
    said, labels, class_lists = SetInfo(), set(), {}
    for folder in sorted({shard.parent for shard in shards}):
        names = {plain_name(shard.name) for shard in shards if shard.parent == folder}
        info, splits = read_info(folder)
        splits = {name: entry for name, entry in splits.items() if names & set(map(plain_name, entry.lengths))}
        listed = {plain_name(name) for entry in splits.values() for name in entry.lengths}
        if splits and (unlisted := sorted(names - listed)):
            said.notes.append(
                f"warning: these shards are read, though {info} does not list them and timm would leave them out: "
                + some_of(unlisted)
            )
        own = _label_of(info, splits, said.notes) if label is None else label
        labels.add(own)
        lengths = said.lengths if read_manifest(folder) else said.other_lengths
        for name, entry in splits.items():
            if entry.alt_label not in ("", own):
                continue
            lengths |= {folder / shard: length for shard, length in entry.lengths.items()}
            class_lists[tuple(entry.classes or ()) if own in ("", "cls") else ()] = folder / min(entry.lengths)
            if entry.left_out:
                said.notes.append(f"left out when the shards were packed: {some_of(entry.left_out)}")
            if entry.num_samples not in (None, sum(entry.lengths.values())):
                said.notes.append(f"{info}: the num_samples of {name} is not used. An epoch has every sample")
    if len(labels) > 1:
        raise _several_labels("the manifests of these shards", labels)
    if len(class_lists) > 1:
        raise InputError(f"{some_of(map(str, class_lists.values()))} were packed with different classes. Name one set.")
    said.label, said.classes = labels.pop(), list(next(iter(class_lists), ())) or None
    return said


def _label_of(info: Path | None, splits: dict[str, SplitEntry], notes: list[str]) -> str:
    """timm lists the same shards as train and, with an alt_label, as train_12k. It reads train unless told."""
    usual = {name: entry for name, entry in splits.items() if split_named(name)}
    usual = usual or {name: entry for name, entry in splits.items() if not entry.alt_label} or splits
    labels = {entry.alt_label for entry in usual.values()} or {""}
    if len(labels) > 1:
        raise _several_labels(f"the splits {some_of(usual)} of {info}", labels)
    if label := labels.pop():
        notes.append(f"the labels are each json's {label}, as the alt_label of {info} says")
    for name, entry in splits.items():
        if entry.alt_label != label:
            how = how_to_name("label", entry.alt_label or "cls")
            notes.append(
                f"{info} lists these shards both as {some_of(usual)} and, with other labels, as {name}. We guess that "
                f"{some_of(usual)} is meant. For {name}, {how}"
            )
    return label


def _several_labels(whose: str, labels: set[str]) -> InputError:
    names = sorted(label or "cls" for label in labels)
    return InputError(
        f"by their alt_label, {whose} have different labels: {' and '.join(names)}. "
        f"To choose, {how_to_name('label', names[-1])}."
    )
