"""Walks through a user's folders: past litter and through links."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from pretrain.data.files.decode import is_image_name
from pretrain.data.limits import DEEPEST_FOLDER, MOST_WAYS_TO_A_FOLDER
from pretrain.data.source import Source
from pretrain.errors import InputError, some_of
from pretrain.host.paths import natural_order

_LITTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


class BrokenLinksError(InputError):
    def __init__(self, links: list[str], rest: Source | None = None) -> None:
        """`rest` has the images that can be reached."""
        super().__init__(f"these links lead nowhere: {some_of(links)}. Repair or remove them.")
        self.links, self.rest = links, rest


def is_litter(name: str) -> bool:
    """What systems and editors leave beside a user's files."""
    return name.startswith(".") or name in _LITTER


def visible_entries(folder: Path) -> list[os.DirEntry]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not is_litter(entry.name)), key=lambda entry: entry.name)


def is_folder(entry: os.DirEntry) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # is_dir raises for a link to itself


def may_be_a_lost_folder(entry: os.DirEntry) -> bool:
    """A lost image is met, and named, when it is read. A lost folder would take its images with it in silence."""
    return entry.is_symlink() and not is_image_name(entry.name) and not os.path.exists(entry)


def files_below(root: Path, entering: Callable[[str], None] = lambda _: None) -> Iterator[tuple[str, os.DirEntry]]:
    """Each with its path from the root. `entering` is told that of each folder, before it is listed."""
    visits: Counter[Path] = Counter()

    def walk(prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, os.DirEntry]]:
        folder = root / prefix
        visits[real := folder.resolve()] += 1
        if real in above:
            raise InputError(f"{folder} links back to a folder that holds it. Remove the link.")
        if visits[real] > MOST_WAYS_TO_A_FOLDER:
            raise InputError(f"links below {root} lead to {real} in over {MOST_WAYS_TO_A_FOLDER} ways. Remove them.")
        if len(above) > DEEPEST_FOLDER:
            raise InputError(f"{folder} lies over {DEEPEST_FOLDER} folders deep. Move it up.")
        entering(prefix)
        entries = visible_entries(folder)
        for entry in entries if prefix else sorted(entries, key=lambda entry: natural_order(entry.name)):
            if is_folder(entry):
                yield from walk(f"{prefix}{entry.name}/", (*above, real))
            else:
                yield prefix + entry.name, entry

    return walk("", ())
