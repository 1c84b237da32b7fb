"""`_info.json`, in which timm looks for a set's shards and their lengths. We add the class list."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.errors import InputError
from pretrain.runs.files import safe_write
from pretrain.scratch import original_of

MANIFEST = "_info.json"
MANIFEST_FORMAT = 1
_OURS = "pretrain"


class SplitEntry(NamedTuple):
    lengths: dict[str, int]
    """The samples of each shard, by its file's name."""
    classes: list[str] | None = None
    """None if the labels are only numbers."""
    made_from: str | None = None
    left_out: Sequence[str] = ()


def read_manifest(folder: Path) -> dict[str, SplitEntry]:
    """By split. Empty if the folder has none."""
    path = original_of(folder) / MANIFEST
    try:
        content = _content(path)
        if (version := content.get(_OURS, {}).get("format", 1)) > MANIFEST_FORMAT:
            raise InputError(f"{path} was written by a newer pretrain (format {version}). Upgrade.")
        return {
            name: SplitEntry(dict(zip(split["filenames"], split["shard_lengths"], strict=True)), **split.get(_OURS, {}))
            for name, split in content.get("splits", {}).items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Copy it again, or remove it.") from None


def add_split(folder: Path, name: str, entry: SplitEntry) -> None:
    content = {"name": folder.resolve().name, "splits": {}, **_content(folder / MANIFEST)}
    content[_OURS] = {"format": MANIFEST_FORMAT}
    content["splits"][name] = {
        "name": name,
        "num_samples": sum(entry.lengths.values()),
        "filenames": list(entry.lengths),
        "shard_lengths": list(entry.lengths.values()),
        _OURS: {"classes": entry.classes, "made_from": entry.made_from, "left_out": list(entry.left_out)},
    }
    with safe_write(folder / MANIFEST) as file:
        file.write(json.dumps(content, indent=1).encode())


def _content(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}
