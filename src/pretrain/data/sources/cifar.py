"""CIFAR-10 and CIFAR-100 as distributed: the Python or the binary form, packed or unpacked."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.files.plain_pickle import array_of, load_mapping, text_of
from pretrain.data.files.tar import files_in
from pretrain.data.limits import MOST_CIFAR_BYTES
from pretrain.data.source import ListedSource, are_class_names, checksum, numbered_classes
from pretrain.errors import InputError, some_of
from pretrain.host.paths import original_of, user_path

PACKAGE_NAME = re.compile(r"cifar-100?-(batches-py|batches-bin|python|binary)(\.tar\.gz|\.tgz|\.tar)?")
_IMAGE_BYTES = 3 * 32 * 32
_PLANES = (3, 32, 32)
_FULL_SIZE = {"train": 50_000, "test": 10_000}


class _Form(NamedTuple):
    classes: int
    train: tuple[str, ...]
    test: tuple[str, ...]
    names: str


_FORMS = (
    _Form(10, tuple(f"data_batch_{n}" for n in range(1, 6)), ("test_batch",), "batches.meta"),
    _Form(10, tuple(f"data_batch_{n}.bin" for n in range(1, 6)), ("test_batch.bin",), "batches.meta.txt"),
    _Form(100, ("train",), ("test",), "meta"),
    _Form(100, ("train.bin",), ("test.bin",), "fine_label_names.txt"),
)
FILE_NAMES = frozenset(name for form in _FORMS for name in form.train + form.test)


class CifarSource(ListedSource):
    def __init__(self, path: str | Path, split: Literal["train", "test"] = "train") -> None:
        """
        Args:
            path: The archive, its unpacked folder, or one file of that.
            split: Which images of an archive or a folder.
        """
        self.path = path = user_path(path)
        is_one_file = path.name in FILE_NAMES and path.is_file()
        wanted = {path.name} if is_one_file else {name for form in _FORMS for name in getattr(form, split)}
        folder = original_of(path).parent if is_one_file else path
        files = _files(folder, wanted | {form.names for form in _FORMS})
        form = next((form for form in _FORMS if wanted & files.keys() & {*form.train, *form.test}), None)
        if form is None:
            raise InputError(f"{path} has no file of CIFAR's {split} split. Copy it again.")
        parts = [name for name in form.train + form.test if name in wanted]
        if missing := [name for name in parts if name not in files]:
            raise InputError(f"{path} lacks {some_of(missing)}. Copy it again.")
        batches = [_batch(bytes(files[name]), f"{name} in {folder}", form) for name in parts]
        self._images, self._labels = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
        self.numbered = form.names not in files
        self.classes = (
            numbered_classes(form.classes) if self.numbered else _names(bytes(files[form.names]), folder, form)
        )
        self._kind = f"CIFAR-{form.classes}, {path.name if is_one_file else f'{split} split'}"
        if not is_one_file and len(self) != _FULL_SIZE[split]:
            self.notes = [f"{path} has {len(self):,} images, where CIFAR's {split} split has {_FULL_SIZE[split]:,}"]

    def picture(self, index: int) -> Picture:
        return Picture.of(np.ascontiguousarray(self._images[index].reshape(_PLANES).transpose(1, 2, 0)))

    def kind(self) -> str:
        return self._kind

    def name_of(self, index: int) -> str:
        return f"image {index} of {self.path}"

    def fingerprint(self) -> str:
        return checksum(self._images, self._labels)


def holds_cifar(folder: Path, names: Iterable[str]) -> bool:
    return any((folder / name).is_file() for name in FILE_NAMES.intersection(names))


def _files(place: Path, names: set[str]) -> Mapping[str, bytes | memoryview]:
    if not place.is_dir():
        return files_in(place, MOST_CIFAR_BYTES, "CIFAR")
    files = [place / name for name in names if (place / name).is_file()]
    if sum(file.stat().st_size for file in files) > MOST_CIFAR_BYTES:
        raise InputError(f"{place} holds over {MOST_CIFAR_BYTES:,} bytes, too many for CIFAR. Copy it again.")
    return {file.name: file.read_bytes() for file in files}


def _batch(content: bytes, name: str, form: _Form) -> tuple[np.ndarray, np.ndarray]:
    """The images, as rows of three planes, and their labels."""
    try:
        if form.names.endswith(".txt"):
            label_bytes = 1 if form.classes == 10 else 2  # the coarse label comes first
            records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _IMAGE_BYTES)
            images, labels = records[:, label_bytes:], records[:, label_bytes - 1].astype(np.int64)
        else:
            images, labels = _unpickled(load_mapping(content, name), "labels" if form.classes == 10 else "fine_labels")
        if 0 <= labels.min() <= labels.max() < form.classes:
            return images, labels
    except (ValueError, KeyError, TypeError, OverflowError):
        pass
    raise InputError(f"{name} is cut short, or is not a batch of CIFAR-{form.classes}. Copy it again.")


def _unpickled(batch: dict[str, Any], key: str) -> tuple[np.ndarray, np.ndarray]:
    labels, (shape, pixels) = batch[key], array_of(batch["data"])
    if not isinstance(labels, list) or any(type(label) is not int for label in labels):
        raise ValueError
    if shape not in ((len(labels), _IMAGE_BYTES), (len(labels), *_PLANES)):  # with the channels last it has as many
        raise ValueError
    return np.frombuffer(pixels, np.uint8).reshape(len(labels), _IMAGE_BYTES), np.array(labels, np.int64)


def _names(content: bytes, folder: Path, form: _Form) -> list[str]:
    where = f"{form.names} in {folder}"
    with suppress(ValueError, KeyError, TypeError):
        if form.names.endswith(".txt"):
            stored = content.decode("utf-8-sig", "replace").split(maxsplit=form.classes)
        else:
            stored = load_mapping(content, where)["label_names" if form.classes == 10 else "fine_label_names"]
        if isinstance(stored, list) and len(stored) == form.classes:
            names = [text_of(name) for name in stored]
            if are_class_names(names):
                return names
    raise InputError(f"{where} does not name {form.classes} classes. Copy it again.")
