"""A folder with one folder of images for each class. One process lists it; all others map the cached listing."""

import json
import os
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pretrain.data.files.decode import FIRST_EXTENSIONS, HEIC_EXTENSIONS, IMAGE_EXTENSIONS, extension_of, plugin_notes
from pretrain.data.files.outputs import is_output, refuse_unfinished
from pretrain.data.files.split_names import Split, names_of, split_in, split_named
from pretrain.data.files.tree import BrokenLinksError, files_below, is_folder, may_be_a_lost_folder, visible_entries
from pretrain.data.sources.image_files import FileList, FileSource
from pretrain.errors import InputError, some_of
from pretrain.host.paths import cache_folders, name_for, natural_order, original_of, scratch_folder, user_path
from pretrain.runs.once import Product, obtain
from pretrain.settings.tables import TABLE_ENDINGS

LISTING_FORMAT = 3
_MOST_SCANS = 3


class FolderSource(FileSource):
    def __init__(self, root: str | Path, split: Split = "train", extensions: frozenset[str] = IMAGE_EXTENSIONS) -> None:
        """`split` only says which folder to suggest, should the root hold splits instead of classes."""
        root = user_path(root)
        refuse_unfinished(root)
        _refuse_wrong_level(root, split)
        files, others, self.empty_classes, broken_links, outputs, found = listing_of(root, frozenset(extensions))
        super().__init__(root, files, "class folders")
        self.other_files = others
        left_out = {
            "for their place or their name's ending": others,
            "as folders without images": self.empty_classes,
            "as pretrain's own output": outputs,
        }
        self.notes = [f"{root}: left out, {why}: {some_of(names)}" for why, names in left_out.items() if names]
        self.notes += (advice := plugin_notes(others))
        self.earlier_readings = {
            f"leaves out the .{', .'.join(sorted(lacking))} files of {root}": partial(FolderSource, root, split, fewer)
            for fewer in (extensions - HEIC_EXTENSIONS, FIRST_EXTENSIONS)
            if (lacking := set(found) - fewer)
        }
        if broken_links:
            raise BrokenLinksError([str(root / link) for link in broken_links], self if len(self) else None)
        if not len(self):
            raise InputError(
                f"{root} has no images in its folders. "
                f"An image's name ends in one of: {', '.join(sorted(extensions))}."
                + "".join(f"\n{line}" for line in advice)
            )


def _refuse_wrong_level(root: Path, split: Split) -> None:
    entries = visible_entries(root)
    classes = [entry.name for entry in entries if is_folder(entry) or may_be_a_lost_folder(entry)]
    classes = [name for name in classes if not (split_in(name) and is_output(root / name))]  # a run named test
    if not classes:
        found = "holds files but no class folders" if entries else "is empty"
        table = next((entry.path for entry in entries if entry.name.lower().endswith(TABLE_ENDINGS)), "such as a CSV")
        advice = "".join(f"\n{line}" for line in plugin_notes(entry.name for entry in entries))
        raise InputError(
            f"{root} {found}. Arrange the images as {root}/CLASS/IMAGE.jpg, or name a table of their labels, {table}."
            + advice
        )
    named = [name for name in classes if split_named(name)]
    alike = [name for name in classes if split_in(name)]  # train2017 and val2017, but also test_tube and bullet_train
    are_splits = len(set(map(split_in, alike))) > 1 and len(alike) >= len(classes) - 1
    if len(named) > 1 or are_splits or (alike == classes and len(classes) == 1):
        example = root / (names_of(split, alike) or alike)[0]
        raise InputError(f"{root} holds the splits {some_of(alike)}, not classes. Name one, as in {example}.")


class Listing(NamedTuple):
    files: FileList
    others: list[str]
    """Files that are no image of a class."""
    empty_classes: list[str]
    broken_links: list[str]
    outputs: list[str]
    """Folders that pretrain wrote. What is in them changes all the time, and counts for nothing above."""
    extensions: list[str]
    """Those that its images have."""


def listing_of(root: Path, extensions: frozenset[str] = IMAGE_EXTENSIONS) -> Listing:
    stat, scratch = root.stat(), scratch_folder()
    # Nodes that share a cache may each have a tree of their own at this path. The inode tells them apart.
    name = f"{name_for(root.resolve(), stat.st_ino, stat.st_ctime_ns, *sorted(extensions))}.v{LISTING_FORMAT}"
    caches = [scratch] if scratch and original_of(root) != root else cache_folders()
    places = [cache / "listings" / name for cache in caches]
    product = Product(places, partial(_read, root), partial(_scan, root, extensions))
    return obtain([product], f"listing {root}")[0]


def _scan(root: Path, extensions: frozenset[str]) -> bytes:
    """One line of JSON, then the arrays of a FileList."""
    for _ in range(_MOST_SCANS):  # another run may make its folder here meanwhile
        header, files = _walk(root, extensions)
        if _is_current(root, header):
            break
    line = json.dumps(header).encode()
    return b"".join(
        [line, b" " * (7 - len(line) % 8), b"\n", files.name_starts.data, files.labels.data, files.names.data]
    )


def _walk(root: Path, extensions: frozenset[str]) -> tuple[dict[str, Any], FileList]:
    times: dict[str, int] = {}
    others: list[str] = []
    broken_links: list[str] = []
    names, class_names, found = [], [], set()
    for name, entry in files_below(root, lambda folder: times.update({folder: _settled_time(root / folder)})):
        class_name, slash, _ = name.partition("/")
        if slash and (extension := extension_of(name)) in extensions:
            found.add(extension)
            names.append(name)
            class_names.append(class_name)
        else:
            (broken_links if may_be_a_lost_folder(entry) else others).append(name)
    files = FileList.of(names, class_names)
    outputs = _outputs_among(root, times, names)
    times = {folder: time for folder, time in times.items() if not folder.startswith(outputs)}
    empty = {name.partition("/")[0] for name in times} - {"", *files.classes}
    header = {
        "format": LISTING_FORMAT,
        "times": times,
        "images": len(names),
        "classes": files.classes,
        "fingerprint": files.fingerprint,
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
        try:
            header = json.loads(file.readline())
            if not _is_current(root, header):
                return None
            count, arrays = header["images"], np.asarray(np.memmap(file, np.uint8, "r", offset=file.tell()))
            starts, labels, names = np.split(arrays, [8 * count + 8, 12 * count + 8])
            starts, labels = starts.view(np.int64), labels.view(np.int32)
            if len(names) != starts[count] or len(labels) != count:
                return None
        except (ValueError, KeyError, IndexError, TypeError):
            return None
    files = FileList(header["classes"], labels, starts, names, header["fingerprint"])
    return Listing(files, *(header[name] for name in Listing._fields[1:]))


def _settled_time(folder: Path) -> int:
    """A change within the same tick of the file system's clock would not show, so let that tick pass."""
    changed = folder.stat().st_mtime_ns
    tick, age = 0.02 if changed % 10**9 else 2.0, time.time() - changed / 1e9
    if 0 <= age < tick:
        time.sleep(tick - age)
    return changed
