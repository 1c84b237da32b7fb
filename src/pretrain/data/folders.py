"""A folder with one folder of images for each class."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.decode import IMAGE_EXTENSIONS, decode
from pretrain.data.source import Source, checksum
from pretrain.errors import InputError, some_of
from pretrain.paths import natural_order

_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?", re.IGNORECASE)
_LIKE_A_SPLIT = re.compile(rf"(.*[^a-z])?({_SPLIT.pattern})([^a-z].*)?", re.IGNORECASE)


class FolderSource(Source):
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        entries = _visible_entries(self.root)
        self.classes = sorted((entry.name for entry in entries if entry.is_dir()), key=natural_order)
        others = [entry.name for entry in entries if not entry.is_dir()]
        self._refuse_wrong_level(others)
        # Arrays, because each worker would slowly copy a list of a million strings.
        names, lengths, counts = bytearray(), [np.zeros(1, np.int64)], []
        for name in self.classes:
            images = []
            for file in _files_below(self.root / name, f"{name}/"):
                if _is_image(file):
                    images.append(os.fsencode(file))
                else:
                    others.append(file)
            names += b"".join(images)
            lengths.append(np.array([len(image) for image in images], np.int64))
            counts.append(len(images))
        self._names, self._name_starts = bytes(names), np.concatenate(lengths).cumsum()
        self._class_ends = np.cumsum(counts)
        if empty := [name for name, count in zip(self.classes, counts, strict=True) if not count]:
            raise InputError(
                f"{self.root} has class folders without images: {some_of(empty)}. Fill or remove them. "
                f"An image's name ends in one of: {', '.join(sorted(IMAGE_EXTENSIONS))}."
            )
        if others:
            self.notes = [f"{self.root}: left out, for their place or their name's ending: {some_of(others)}"]

    def __len__(self) -> int:
        return int(self._class_ends[-1])

    def label(self, index: int) -> int:
        return int(self._class_ends.searchsorted(index, side="right"))

    def picture(self, index: int) -> Picture:
        path = self.name_of(index)
        try:
            with open(path, "rb", buffering=0) as file:
                return Picture.of(decode(file.readall(), path))
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"cannot read the image {path}: {error.strerror}.") from None

    def kind(self) -> str:
        return "class folders"

    def name_of(self, index: int) -> str:
        name = self._names[self._name_starts[index] : self._name_starts[index + 1]]
        return f"{self.root}/{os.fsdecode(name)}"

    def fingerprint(self) -> str:
        return checksum(self._names)

    def _refuse_wrong_level(self, files: list[str]) -> None:
        if not self.classes:
            found = "holds files but no class folders" if files else "is empty"
            raise InputError(f"{self.root} {found}. Arrange the images as {self.root}/CLASS/IMAGE.jpg.")
        splits = [name for name in self.classes if _SPLIT.fullmatch(name)]
        if all(map(_LIKE_A_SPLIT.fullmatch, self.classes)):  # such as train2017 and val2017
            splits = list(self.classes)
        if len(splits) > 1 or splits == self.classes:
            example = self.root / splits[-1]
            raise InputError(f"{self.root} holds the splits {some_of(splits)}, not classes. Name one, as in {example}.")


def _is_image(name: str) -> bool:
    return name.rpartition(".")[2].lower() in IMAGE_EXTENSIONS


def _visible_entries(folder: Path) -> list[os.DirEntry]:
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    if broken := [entry.path for entry in visible if entry.is_symlink() and not (entry.is_file() or entry.is_dir())]:
        raise InputError(f"these links lead nowhere: {some_of(sorted(broken))}. Repair or remove them.")
    return sorted(visible, key=lambda entry: entry.name)


def _files_below(folder: Path, prefix: str, above: tuple[Path, ...] = ()) -> Iterator[str]:
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} links back to a folder that holds it. Remove the link.")
    for entry in _visible_entries(folder):
        if entry.is_dir():
            yield from _files_below(folder / entry.name, f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name
