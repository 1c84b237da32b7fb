"""A list of a source's classes and files, as plain data, and what has changed between two such lists."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

from pretrain.data.labels.sets import Annotated
from pretrain.data.shards import ShardSource
from pretrain.data.source import ListedSource, Source, class_of
from pretrain.data.sources.image_files import FileSource, look_at_files
from pretrain.data.subset import Part
from pretrain.errors import counted, some_of

MOST_LISTED_FILES = 50_000


class Inventory(TypedDict):
    images: int
    classes: dict[str, int | None]
    """With their images, where counting is cheap."""
    files: dict[str, tuple[object, int | None]]
    """For an image, its class and its size. For a shard, checksums of its labels and of its images' sizes."""


def inventory_of(source: Source) -> Inventory:
    """Of all its files: one more changes which of the others are held out."""
    while isinstance(source, Part):
        source = source.source
    classes: dict[str, int | None] = dict.fromkeys(map(str, source.classes))
    if isinstance(source, ListedSource) or (isinstance(source, Annotated) and source.is_multi_label):
        classes = dict(zip(classes, source.class_counts().tolist(), strict=False))
    return Inventory(images=len(source), classes=classes, files=_files_of(source))


def differences(old: Inventory, new: Inventory) -> Iterator[str]:
    """In what a fingerprint covers."""
    if old["images"] != new["images"]:
        yield f"{old['images']:,} images before, {new['images']:,} now"
    before, after = old["classes"], new["classes"]
    resized = [name for name in after if name in before and before[name] != after[name]]
    found = {
        "new classes": [name for name in after if name not in before],
        "classes that are gone": [name for name in before if name not in after],
        "images by class": [f"{name} {before[name]} -> {after[name]}" for name in resized],
    }
    if (then := old["files"]) and (now := new["files"]):
        found["new files"] = [name for name in now if name not in then]
        found["files that are gone"] = [name for name in then if name not in now]
        found["files with other labels"] = [name for name in now if name in then and then[name][0] != now[name][0]]
        if then.keys() == now.keys():
            found["files in another order"] = [name for name, other in zip(now, then, strict=True) if name != other]
    yield from (f"{what}: {some_of(names, 5)}" for what, names in found.items() if names)


def rewritten(old: Inventory, new: Inventory) -> str | None:
    """Nothing shows whether they were damaged before, so this is no ground for a refusal."""
    then = {name: size for name, (_, size) in old["files"].items()}
    names = [name for name, (_, size) in new["files"].items() if size and then.get(name) not in (None, size)]
    return f"{counted(len(names), 'file')} with other content than before: {some_of(names, 5)}" if names else None


def _files_of(source: Source) -> dict[str, tuple[object, int | None]]:
    if isinstance(source, ShardSource):
        return {each.shard.name: (each.header.labels_crc, each.header.records_crc) for each in source.indexes}
    if not isinstance(source, FileSource) or len(source) > MOST_LISTED_FILES:
        return {}
    root, sizes = os.path.join(source.root, ""), look_at_files(source, range(len(source)), _size_of)
    return {
        source.name_of(index).removeprefix(root): (class_of(source, index), size) for index, size in enumerate(sizes)
    }


def _size_of(path: str) -> int | None:
    with suppress(OSError, ValueError):
        return os.path.getsize(path)
    return None
