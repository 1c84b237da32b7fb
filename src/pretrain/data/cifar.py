"""CIFAR-10 and CIFAR-100 as distributed: the Python or the binary form, packed or unpacked."""

import gzip
import re
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.plain_pickle import load_mapping, text_of
from pretrain.data.source import ListedSource, checksum, numbered_classes
from pretrain.errors import InputError, some_of
from pretrain.scratch import original_of

PACKAGE_NAME = re.compile(r"cifar-100?-(batches-py|batches-bin|python|binary)(\.tar\.gz|\.tgz|\.tar)?")
_IMAGE_BYTES = 3 * 32 * 32
_MOST_BYTES = 1 << 30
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
        self.path = path = Path(path).expanduser()
        is_one_file = path.name in FILE_NAMES and path.is_file()
        wanted = {path.name} if is_one_file else {name for form in _FORMS for name in getattr(form, split)}
        folder = original_of(path).parent if is_one_file else path
        files = (_in_folder if folder.is_dir() else _in_archive)(folder, wanted | {form.names for form in _FORMS})
        form = next((form for form in _FORMS if wanted & files.keys() & {*form.train, *form.test}), None)
        if form is None:
            raise InputError(f"{path} has no file of CIFAR's {split} split. Copy it again.")
        parts = [name for name in form.train + form.test if name in wanted]
        if missing := [name for name in parts if name not in files]:
            raise InputError(f"{path} lacks {some_of(missing)}. Copy it again.")
        batches = [_batch(files.pop(name), f"{name} in {folder}", form) for name in parts]
        self._images, self._labels = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
        self.numbered = form.names not in files
        self.classes = numbered_classes(form.classes) if self.numbered else _names(files[form.names], folder, form)
        self._kind = f"CIFAR-{form.classes}, {path.name if is_one_file else f'{split} split'}"
        if not is_one_file and len(self) != _FULL_SIZE[split]:
            self.notes = [f"{path} has {len(self):,} images, where CIFAR's {split} split has {_FULL_SIZE[split]:,}"]

    def picture(self, index: int) -> Picture:
        return Picture.of(np.ascontiguousarray(self._images[index].reshape(3, 32, 32).transpose(1, 2, 0)))

    def kind(self) -> str:
        return self._kind

    def name_of(self, index: int) -> str:
        return f"image {index} of {self.path}"

    def fingerprint(self) -> str:
        return checksum(self._images, self._labels)


def holds_cifar(folder: Path, names: Iterable[str]) -> bool:
    return any((folder / name).is_file() for name in FILE_NAMES.intersection(names))


def _in_folder(folder: Path, names: set[str]) -> dict[str, bytes]:
    files = [folder / name for name in names if (folder / name).is_file()]
    return {file.name: file.read_bytes() for file in files if _fits(file.stat().st_size, str(file))}


def _in_archive(archive: Path, names: set[str]) -> dict[str, bytes]:
    files = {}
    with archive.open("rb") as raw:
        # Through gzip to its very end, where the checksum is. tarfile would stop before that.
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                for member in tar:
                    name = Path(member.name).name
                    if member.isfile() and _fits(member.size, f"{name} in {archive}") and name in names:
                        files[name] = tar.extractfile(member).read()  # type: ignore[union-attr]
            stream.read(_MOST_BYTES)
        except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{archive} is damaged: {error}. Copy it again.") from None
    return files


def _fits(size: int, name: str) -> bool:
    if size > _MOST_BYTES:
        raise InputError(f"{name} has over {_MOST_BYTES:,} bytes, so it is none of CIFAR's files. Copy it again.")
    return True


def _batch(content: bytes, name: str, form: _Form) -> tuple[np.ndarray, np.ndarray]:
    """The images, as rows of three planes, and their labels."""
    try:
        if form.names.endswith(".txt"):
            label_bytes = 1 if form.classes == 10 else 2  # the coarse label comes first
            records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _IMAGE_BYTES)
            images, labels = records[:, label_bytes:], records[:, label_bytes - 1].astype(np.int64)
        else:
            batch = load_mapping(content, name)
            labels = np.array(batch["labels" if form.classes == 10 else "fine_labels"], np.int64).ravel()
            images = np.frombuffer(batch["data"], np.uint8).reshape(len(labels), _IMAGE_BYTES)
        if 0 <= labels.min() <= labels.max() < form.classes:
            return images, labels
    except (ValueError, KeyError, TypeError, OverflowError):
        pass
    raise InputError(f"{name} is cut, or is no batch of CIFAR-{form.classes}. Copy it again.")


def _names(content: bytes, folder: Path, form: _Form) -> list[str]:
    where = f"{form.names} in {folder}"
    if form.names.endswith(".txt"):
        names = content.decode("utf-8-sig", "replace").split()
    else:
        names = load_mapping(content, where).get("label_names" if form.classes == 10 else "fine_label_names", [])
    if len(names) != form.classes:
        raise InputError(f"{where} names {len(names)} classes, not {form.classes}. Copy it again.")
    return [text_of(name) for name in names]
