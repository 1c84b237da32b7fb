"""`_info.json`, in which timm looks for a set's shards and their lengths. We add the class list."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.data.contents import content_of
from pretrain.data.limits import MOST_LIST_BYTES, MOST_SHARDS
from pretrain.data.source import are_class_names
from pretrain.errors import InputError
from pretrain.runs.files import safe_write
from pretrain.scratch import original_of
from pretrain.settings.yaml_text import parse_yaml

MANIFEST = "_info.json"
MANIFEST_FORMAT = 1
_OURS = "pretrain"
_TIMMS_NAMES = (MANIFEST, "info.json", "info.yaml")
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError, MemoryError)
_NAMED_LEFT_OUT = 10_000


class SplitEntry(NamedTuple):
    lengths: dict[str, int]
    """The samples of each shard, by its file's name."""
    classes: list[str] | None = None
    """None if the labels are only numbers."""
    made_from: str | None = None
    left_out: Sequence[str] = ()
    alt_label: str = ""
    """The key of each sample's json that holds this split's label."""
    num_samples: object = None


def read_manifest(folder: Path) -> dict[str, SplitEntry]:
    """By split. Empty if the folder has none."""
    path = original_of(folder) / MANIFEST
    try:
        content = _content(path)
        if (version := content.get(_OURS, {}).get("format", 1)) > MANIFEST_FORMAT:
            raise InputError(f"{path} was written by a newer pretrain (format {version}). Upgrade.")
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


def add_split(folder: Path, name: str, entry: SplitEntry) -> None:
    content = {"name": folder.resolve().name, "splits": {}, **_content(folder / MANIFEST)}
    left_out = list(entry.left_out[:_NAMED_LEFT_OUT])
    if unnamed := len(entry.left_out) - len(left_out):  # or the manifest could outgrow its limit
        left_out.insert(0, f"{unnamed:,} images that are not named here")
    content[_OURS] = {"format": MANIFEST_FORMAT}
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
        raise ValueError("its shards are not names with lengths")
    if entry.classes is not None and not (are_class_names(entry.classes) and _differ(entry.classes)):
        raise ValueError("its classes are not different names")
    if not isinstance(entry.left_out, list | tuple) or not all(isinstance(each, str) for each in entry.left_out):
        raise ValueError("what it leaves out are not names")
    return entry


def _differ(names: list[str]) -> bool:
    return len(set(names)) == len(names)
