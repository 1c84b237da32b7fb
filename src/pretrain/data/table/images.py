"""Where the images lie that a table names."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, product, starmap
from pathlib import Path
from typing import NamedTuple

from pretrain.data.files.decode import IMAGE_EXTENSIONS, is_image_name
from pretrain.data.files.split_names import Split, split_in
from pretrain.data.sources.image_files import spellings
from pretrain.data.table.text import TableFile
from pretrain.errors import InputError
from pretrain.host.paths import natural_order, original_of, user_path

_USUAL_ENDINGS = ("", ".jpg", ".png", ".jpeg", ".JPEG")
_ENDINGS = tuple(dict.fromkeys([*_USUAL_ENDINGS, *(f".{each}" for each in sorted(IMAGE_EXTENSIONS)), ".JPG", ".PNG"]))
_PROBED_ROWS = 8
# Every rank searches, so a table in a home folder must not start a walk through all of it.
_DEEPEST = 3
_MOST_FOLDERS = 200
_MOST_ENTRIES = 100


class Place(NamedTuple):
    root: Path
    ending: str
    has_class_folders: bool = False

    def name(self, path: str, label: str) -> str:
        return (f"{label}/{path}" if self.has_class_folders else path) + self.ending

    def holds(self, path: str, label: str = "") -> bool:
        return any(map(os.path.isfile, spellings(os.path.join(self.root, self.name(path, label)))))


def path_in(cell: str) -> str:
    return os.path.normpath(os.path.expanduser(cell.replace("\\", "/")))


def spread(items: Sequence) -> Sequence:
    """A few from all over."""
    return items[:: max(1, len(items) // _PROBED_ROWS)]


class ImageSearch:
    def __init__(self, file: TableFile, root: str | Path | None, ending: str | None) -> None:
        self._file, self._ending = file, f".{ending.lstrip('.')}" if ending else None
        self._top = user_path(root) if root else original_of(file.path).parent
        self._usual = [self._top] if root else [self._top, self._top / file.path.stem, self._top / "images"]
        # As in annotations/list.txt beside images/.
        above = Path(os.path.normpath(self._top / os.pardir))
        self._above = [] if root else [above, above / "images"]

    def usual_places(self, samples: Sequence[tuple[str, str]], has_endings: bool = False) -> list[Place]:
        """`samples` are a few paths with their labels. The places that hold the most of them, if any."""
        return _fitting(samples, self._usual, self._endings(samples, _USUAL_ENDINGS, has_endings))

    def places(self, samples: Sequence[tuple[str, str]]) -> list[Place]:
        if found := self.usual_places(samples):
            return found
        endings = self._endings(samples, _ENDINGS)
        nestings = (False, True) if all(label for _, label in samples) else (False,)
        found = _fitting(samples, self._below, endings, nestings) or _fitting(samples, self._above, endings)
        return found or _fitting(samples, self._below, self._endings(samples, [".npy"]), nestings)  # else masks

    def place_of(self, samples: Sequence[tuple[str, str]], split: Split | None) -> tuple[Place, list[str]]:
        """And notes. `split` is what the table says its rows are, for train/ and test/ often hold the same names."""
        file, places = self._file, self.usual_places(samples)
        if places:
            also = [f"{place.root / place.name(*samples[0])} ({self._flags(place, places)})" for place in places[:2]]
            return places[0], [file.warning(f"{also[0]} is taken, but {also[1]} fits too")] if also[1:] else []
        if not (places := self.places(samples)):
            raise InputError(
                f"the images of {file.path} were not found, such as {self._top / samples[0][0]}. "
                f"Name the folder that its paths start from with {file.flag('root', 'FOLDER')}. "
                "In a container, bind that folder."
            )
        split_of = {place: split_in(os.path.relpath(place.root, self._top)) for place in places}
        own = [each for each in places if each.root == self._top]
        place, *others = own or [each for each in places if split and split_of[each] == split] or places
        if others or (split, split_of[place]) == ("train", "test"):
            choices = " or ".join(self._flags(each, places) for each in [place, *others][:4])
            raise InputError(f"{file.path} does not say which file it means by {samples[0][0]}. Give {choices}.")
        if place.root in self._usual and not place.has_class_folders:
            return place, []
        example = place.root / place.name(*samples[0])
        return place, [file.guess(f"its paths mean files such as {example}", "root", str(place.root))]

    def _endings(
        self, samples: Sequence[tuple[str, str]], endings: Sequence[str], has_endings: bool = False
    ) -> Sequence[str]:
        if self._ending:
            return [self._ending]
        return [""] if has_endings or any(is_image_name(path) for path, _ in samples) else endings

    def _flags(self, place: Place, among: list[Place]) -> str:
        is_alone = sum(each.root == place.root for each in among) == 1
        ending = "" if is_alone or not place.ending else f" {self._file.flag('ending', place.ending)}"
        return self._file.flag("root", str(place.root)) + ending

    @cached_property
    def _below(self) -> list[Path]:
        folders = level = [self._top]
        for _ in range(_DEEPEST):
            level = list(islice((each for parent in level for each in _folders_in(parent)), _MOST_FOLDERS))
            if len(folders := folders + level) > _MOST_FOLDERS:
                break
        return folders


def _folders_in(folder: Path) -> Iterator[Path]:
    """None of a crowded folder: it holds images or classes."""
    with suppress(OSError), os.scandir(folder) as listing:
        if len(entries := list(islice(listing, _MOST_ENTRIES))) < _MOST_ENTRIES:
            names = [entry.name for entry in entries if not entry.name.startswith((".", "__")) and entry.is_dir()]
            yield from (folder / name for name in sorted(names, key=natural_order))


def _fitting(
    samples: Sequence[tuple[str, str]], roots: list[Path], endings: Sequence[str], nestings: Sequence[bool] = (False,)
) -> list[Place]:
    """Of places that lead to the same file, through a link or a full path, only the first."""
    best: dict[str, Place] = {}
    most = 1
    for place in starmap(Place, product(filter(os.path.isdir, roots), endings, nestings)):
        if len(found := [sample for sample in samples if place.holds(*sample)]) > most:
            best, most = {}, len(found)
        if len(found) == most:
            best.setdefault(os.path.realpath(place.root / place.name(*found[0])).lower(), place)
    return list(best.values())
