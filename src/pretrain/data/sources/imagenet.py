"""ImageNet's validation images as they are downloaded: in one folder or tar, with their labels in a file elsewhere."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

from pretrain.data.files.contents import content_of
from pretrain.data.files.tar import files_in
from pretrain.data.files.tree import visible_entries
from pretrain.data.limits import MOST_IMAGENET_LABELS, MOST_LIST_BYTES
from pretrain.data.source import NoLabelsError
from pretrain.data.sources.image_files import FileList, FileSource
from pretrain.errors import InputError, some_of
from pretrain.host.paths import original_of, user_path
from pretrain.settings.yaml_text import decoded

SYNSET = re.compile(r"n\d{8}")
VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_(\d{8})")

_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
DEVKIT = "ILSVRC2012_devkit_t12"
_LABEL_FILES = (
    "LOC_val_solution.csv",
    "imagenet_2012_validation_synset_labels.txt",
    _GROUND_TRUTH,
    f"{DEVKIT}/data/{_GROUND_TRUTH}",
    f"{DEVKIT}.tar.gz",
    "val_map.txt",
    "val.txt",
)
_LEVELS_UP = 4  # Kaggle's file lies that far above ILSVRC/Data/CLS-LOC/val
_READ_OF_A_LINE = 1000  # Kaggle's go on with boxes
_LINE = re.compile(rf"(?:.*{VALIDATION_IMAGE.pattern}(?:\.\w+)?\"?[\s,;]+)?\"?({SYNSET.pattern}|\d{{1,4}})\b.*")
# The devkit numbers the synsets from 1 in this order, which is not that of the training folders.
_DEVKIT_ORDER = Path(__file__).with_name("ilsvrc2012_synsets.txt")


class ImageNetValidation(FileSource):
    def __init__(self, folder: str | Path, labels: str | Path | None = None) -> None:
        """
        Args:
            folder: Holds ILSVRC2012_val_00000001.JPEG and the others.
            labels: Their label file; by default a known one in the folder or above it.
        """
        folder = user_path(folder)
        found = [entry.name for entry in visible_entries(folder)]
        names = [name for name in found if VALIDATION_IMAGE.match(name)]
        classes, self.notes = validation_classes(names, folder, user_path(labels) if labels else None)
        if others := sorted(set(found) - {*names, *_LABEL_FILES, DEVKIT}):
            self.notes = [*self.notes, f"{folder}: left out files that are not validation images: {some_of(others)}"]
        super().__init__(folder, FileList.of(names, classes), "ImageNet's validation images")


def validation_classes(names: Sequence[str], place: Path, file: Path | None = None) -> tuple[list[str], list[str]]:
    """The class of each of these images, which lie in `place`, and notes for the plan."""
    file = file or _label_file(place)
    known = _read(file)
    numbers = [int(match[1]) if (match := VALIDATION_IMAGE.match(name)) else 0 for name in names]
    if lacking := [name for name, number in zip(names, numbers, strict=True) if number not in known]:
        raise InputError(f"{file} has no label for {some_of(lacking)}. Copy it again.")
    notes = [f"{place}: labels from {file}"]
    if absent := len(known.keys() - set(numbers)):
        notes.append(f"{place} lacks {absent:,} of the {len(known):,} images that have labels")
    return [known[number] for number in numbers], notes


def _label_file(place: Path) -> Path:
    place = original_of(place.absolute())
    for folder in [place, *place.parents[:_LEVELS_UP]]:
        for name in _LABEL_FILES:
            if (folder / name).is_file():
                return folder / name
    raise NoLabelsError(
        f"{place} holds ImageNet's validation images without their labels. "
        f"Put {DEVKIT}.tar.gz, or Kaggle's LOC_val_solution.csv, in {place if place.is_dir() else place.parent}."
    )


def _read(file: Path) -> dict[int, str]:
    """By the image's number: a synset or, in Caffe's lists, its place among the sorted synsets."""
    devkit_order, labels = _DEVKIT_ORDER.read_text().split(), {}
    lines = io.StringIO(decoded(_content(file), str(file)).rstrip(), newline=None)
    for number, line in enumerate(map(str.strip, lines), 1):
        if number > MOST_IMAGENET_LABELS:
            raise InputError(f"{file} has over {MOST_IMAGENET_LABELS:,} lines. Copy it again.")
        if not (match := _LINE.fullmatch(line[:_READ_OF_A_LINE])):
            if number == 1 and "ImageId" in line:
                continue
            raise InputError(f"{file}:{number} is not a validation image's label: {line[:60]!r}. Copy it again.")
        image, label = match.groups()
        if not image and label.isdecimal():
            if not 1 <= int(label) <= len(devkit_order):
                raise InputError(f"{file}:{number} has {label}, but the devkit's labels are 1 to 1000. Use its file.")
            label = devkit_order[int(label) - 1]
        labels[int(image or number)] = label
    return labels


def _content(file: Path) -> bytes:
    if not file.name.endswith(".tar.gz"):
        return content_of(file, MOST_LIST_BYTES, "ImageNet's labels")
    if content := files_in(file, MOST_LIST_BYTES, "ImageNet's devkit").get(_GROUND_TRUTH):
        return bytes(content)
    raise InputError(f"{file} has no {_GROUND_TRUTH}. Use the devkit of tasks 1 and 2.")
