"""The images below a folder. One process lists them; all others map the cached listing."""

import json
import os
import time
import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pretrain.data.files.decode import IMAGE_EXTENSIONS, extension_of
from pretrain.data.files.outputs import is_output
from pretrain.data.files.tree import files_below, may_be_a_lost_folder
from pretrain.data.source import checksum
from pretrain.data.sources.image_files import FileList
from pretrain.host.paths import cache_folders, name_for, natural_order, original_of, scratch_folder
from pretrain.runs.once import Product, obtain

LISTING_FORMAT = 5
_MOST_SCANS = 3


class Listing(NamedTuple):
    in_classes: FileList
    """The images in folders, each labelled by its topmost."""
    everything: FileList
    """Those, then the loose ones, all without labels."""
    folders: list[str]
    others: list[str]
    """Files that are no images."""
    empty_classes: list[str]
    broken_links: list[str]
    outputs: list[str]
    """Folders that pretrain wrote. What is in them changes all the time, and counts for nothing above."""
    extensions: list[str]
    """Those that its images have."""


def listing_of(root: Path, extensions: frozenset[str] = IMAGE_EXTENSIONS) -> Listing:
    product = Product(_places(root, extensions), partial(_read, root), partial(_scan, root, extensions))
    return obtain([product], f"listing {root}")[0]


def was_listed(root: Path) -> bool:
    """With the entries that it has now. So they need no second look, which takes seconds if they are a million."""
    return any(map(os.path.exists, _places(root, IMAGE_EXTENSIONS)))


def _places(root: Path, extensions: frozenset[str]) -> list[Path]:
    stat, scratch = root.stat(), scratch_folder()
    # Nodes that share a cache may each have a tree of their own at this path. The inode tells them apart.
    name = f"{name_for(root.resolve(), stat.st_ino, stat.st_ctime_ns, *sorted(extensions))}.v{LISTING_FORMAT}"
    caches = [scratch] if scratch and original_of(root) != root else cache_folders()
    return [cache / "listings" / name for cache in caches]


def _scan(root: Path, extensions: frozenset[str]) -> bytes:
    """One line of JSON, then the arrays of a FileList, then a checksum."""
    for _ in range(_MOST_SCANS):  # another run may make its folder here meanwhile
        header, files = _walk(root, extensions)
        if _is_current(root, header):
            break
    line = json.dumps(header).encode()
    line += b" " * (7 - len(line) % 8) + b"\n"
    content = b"".join([line, files.name_starts.data, files.labels.data, files.names.data])
    return content + _seal(content)


def _seal(content: Any) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _walk(root: Path, extensions: frozenset[str]) -> tuple[dict[str, Any], FileList]:
    times: dict[str, int] = {}
    others: list[str] = []
    broken_links: list[str] = []
    names, loose, found = list[str](), list[str](), set()
    for name, entry in files_below(root, lambda folder: times.update({folder: _settled_time(root / folder)})):
        if (extension := extension_of(name)) in extensions:
            found.add(extension)
            (names if "/" in name else loose).append(name)
        else:
            (broken_links if may_be_a_lost_folder(entry) else others).append(name)
    files = FileList.of(names + loose, [name.partition("/")[0] for name in names])
    outputs = _outputs_among(root, times, names)
    times = {folder: time for folder, time in times.items() if not folder.startswith(outputs)}
    empty = {name.partition("/")[0] for name in times} - {"", *files.classes}
    header = {
        "format": LISTING_FORMAT,
        "times": times,
        "images": len(files.labels),
        "in_classes": len(names),
        "classes": files.classes,
        "fingerprint": checksum(
            files.classes, files.labels[: len(names)], files.names[: files.name_starts[len(names)]]
        ),
        "fingerprint_of_all": checksum(len(files.labels), files.names),
        "others": [name for name in others if not name.startswith(outputs)],
        "broken_links": [name for name in broken_links if not name.startswith(outputs)],
        "empty_classes": sorted(empty, key=natural_order),
        "outputs": outputs,
        "extensions": sorted(found),
    }
    return header, files


def _outputs_among(root: Path, folders: Iterable[str], images: list[str]) -> tuple[str, ...]:
    """The topmost. The names of folders end in a slash."""
    with_images = {Path()}.union(*(Path(at, "image").parents for at in set(map(os.path.dirname, images))))
    topmost = [name for name in folders if Path(name) not in with_images and Path(name).parent in with_images]
    return tuple(name for name in topmost if is_output(root / name))


def _is_current(root: Path, header: dict[str, Any]) -> bool:
    """A file that comes or goes changes the time of its folder, so one look at each folder shows a stale listing."""
    return (
        all(os.stat(root / folder).st_mtime_ns == then for folder, then in header["times"].items())
        and not any(os.path.exists(root / link) for link in header["broken_links"])
        and all(is_output(root / folder) for folder in header["outputs"])
    )


def _read(root: Path, path: Path) -> Listing | None:
    with path.open("rb") as file:
        line = file.readline()
        content = np.asarray(np.memmap(file, np.uint8, "r")) if line else None
    if content is None or content[-4:].tobytes() != _seal(content[:-4]):
        return None
    if not _is_current(root, header := json.loads(line)):
        return None
    count = header["images"]
    starts, labels, names = np.split(content[len(line) : -4], [8 * count + 8, 12 * count + 8])
    starts, labels = starts.view(np.int64), labels.view(np.int32)
    in_classes = FileList(header["classes"], labels[: header["in_classes"]], starts, names, header["fingerprint"])
    everything = FileList([], np.zeros(count, np.int32), starts, names, header["fingerprint_of_all"])
    return Listing(in_classes, everything, [*header["times"]], *(header[name] for name in Listing._fields[3:]))


def _settled_time(folder: Path) -> int:
    """A change within the same tick of the file system's clock would not show, so let that tick pass."""
    changed = folder.stat().st_mtime_ns
    tick, age = 0.02 if changed % 10**9 else 2.0, time.time() - changed / 1e9
    if 0 <= age < tick:
        time.sleep(tick - age)
    return changed
