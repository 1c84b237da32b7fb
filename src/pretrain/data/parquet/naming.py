"""Which Parquet files a path or a pattern means, and which split each holds."""

import glob
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pretrain.data.files.braces import expand_braces
from pretrain.data.files.decode import is_array_name, is_image_name
from pretrain.data.files.split_names import Split, names_of, split_in, split_named
from pretrain.data.files.tree import is_folder, is_litter
from pretrain.data.limits import MOST_SHARDS
from pretrain.data.shards.naming import is_shard_name
from pretrain.data.sources import cifar
from pretrain.data.sources.idx import IMAGES_NAME
from pretrain.data.sources.listing import was_listed
from pretrain.errors import InputError, some_of
from pretrain.host.paths import glob_matches, missing_path, natural_order, user_path
from pretrain.settings.tables import PARQUET_ENDINGS

_NUMBERED = re.compile(r"(.*)-(\d{4,7})-of-(\d{4,7})(-[0-9a-f]+)?\.\w+")
_MOST_ILLUSTRATIONS = 20  # a repository's card may have some
_MOST_OTHER_FILES, _DEEPEST = 1000, 6


def is_parquet_name(name: str) -> bool:
    return name.lower().endswith(PARQUET_ENDINGS)


def parquet_files(text: str, key: str) -> list[Path]:
    """Of all splits. Empty if it names another kind of source, such as images with a metadata.parquet."""
    if os.path.isdir(path := user_path(text)):
        # A repository may have been listed as a folder of images before its download had ended.
        is_repository = any(os.path.lexists(path / name) for name in ("data", ".gitattributes"))
        files = _files_in(path) if is_repository or not was_listed(path) else []
    elif os.path.lexists(path):
        files = [path] * is_parquet_name(text)
    elif "{" in text or glob.has_magic(text):
        is_open = text.endswith("*") and any(map(is_parquet_name, glob_matches(str(path))))  # as a set's card writes it
        files = _files_matching(str(path), key) if is_parquet_name(text) or is_open else []
    elif is_parquet_name(text):
        raise missing_path(f"{key}:", path)
    else:
        files = []
    if len(files) > MOST_SHARDS:
        raise InputError(f"{key}: {text} has over {MOST_SHARDS:,} Parquet files. Merge them into fewer files.")
    return files


def splits_among(folder: Path, files: list[Path]) -> set[Split | None]:
    return {_split_of(name) for name in _series(folder, files)}


def files_of_split(path: Path, files: list[Path], role: Split, name: str | None) -> tuple[list[Path], list[str]]:
    """And notes. `name` is the split's own name, if the user gave one. What a pattern matches is all taken."""
    if not os.path.isdir(path):
        splits = sorted(filter(None, splits_among(Path(os.path.commonpath(files)).parent, files)))
        notes = [f"warning: {path} joins {' and '.join(splits)} files"] * (len(splits) > 1)
        lacking = _lacking(files) if "*" in str(path) else []
        return files, notes + [f"warning: {path} is only a part of the set: missing {some_of(lacking)}"] * bool(lacking)
    series = _series(path, files)
    fitting = _named(series, name) if name else _fitting(series, role)
    if len(fitting) > 1 or (not fitting and (name or len(series) > 1)):
        patterns = [shlex.quote(_pattern_of(series[each])) for each in fitting or series]
        lack = f"several {name or role} sets" if fitting else f"no split {name or role}"
        raise InputError(f"{path} holds {lack}. Name the files that you mean: {some_of(patterns, 5)}.")
    (chosen,) = fitting or series
    if lacking := _lacking(files := series[chosen]):
        raise InputError(
            f"{files[0].parent} lacks {some_of(lacking)}. Download the set again. "
            f"To take only the files that are there, give {shlex.quote(_pattern_of(files))}."
        )
    split, notes = _split_of(chosen), []
    if not fitting and split == "train":
        raise InputError(f"{path} has only training files. To score a part of them, set data.held_out_share.")
    if not fitting and split:
        notes.append(f"warning: {path} has no {role} files, so its {split} files are taken")
    if others := [each for each in series if each != chosen and _split_of(each) in (None, split)]:
        notes.append(f"{path}: left out other splits than {chosen}: {some_of(others)}")
    return files, notes


def _files_in(folder: Path) -> list[Path]:
    files, images, has_arrow = list[Path](), 0, False
    for seen, name in enumerate(_some_names_below(folder, "", {folder.resolve()})):
        images, has_arrow = images + (is_image_name(name) or is_array_name(name)), has_arrow or name.endswith(".arrow")
        if (
            images > _MOST_ILLUSTRATIONS
            or _is_another_set(name)
            or seen - len(files) > _MOST_OTHER_FILES * (1 + len(files))
        ):
            return []
        if is_parquet_name(name):
            files.append(folder / name)
    if has_arrow and not (files or images):
        raise InputError(
            f"{folder} holds Arrow files, as `save_to_disk` writes them. Load the set with `datasets`, and write "
            "each split with `to_parquet`."
        )
    is_set = not images or any(_NUMBERED.fullmatch(file.name) for file in files)
    return sorted(files, key=lambda file: natural_order(str(file))) if is_set else []


def _is_another_set(name: str) -> bool:
    """A folder's name ends in a slash, so train/ does not pass for CIFAR-100's file."""
    is_cifar = name in cifar.FILE_NAMES or cifar.PACKAGE_NAME.fullmatch(name.rstrip("/"))
    return bool(is_shard_name(name) or IMAGES_NAME.fullmatch(name) or is_cifar)


def _some_names_below(root: Path, prefix: str, visited: set[Path]) -> Iterator[str]:
    """In no order, so that the first few show a folder of a million images for what it is."""
    with suppress(PermissionError), os.scandir(root / prefix) as entries:
        for entry in (entry for entry in entries if not is_litter(entry.name)):
            yield (name := prefix + entry.name + "/" * is_folder(entry))
            if name.endswith("/") and name.count("/") <= _DEEPEST and (real := (root / name).resolve()) not in visited:
                visited.add(real)
                yield from _some_names_below(root, name, visited)


def _files_matching(pattern: str, key: str) -> list[Path]:
    files: list[Path] = []
    for name in expand_braces(pattern):
        if not (matches := glob_matches(name)):
            raise InputError(f"{key}: nothing matches {name}.")
        files += map(Path, matches)
    return list(dict.fromkeys(files))


def _series(folder: Path, files: Iterable[Path]) -> dict[str, list[Path]]:
    """By their path without the numbers: data/train for data/train-00000-of-00002.parquet."""
    series = defaultdict(list)
    for file in files:
        series[str(file.parent.relative_to(folder) / _stem_of(file))].append(file)
    return series


def _stem_of(file: Path) -> str:
    if numbered := _NUMBERED.fullmatch(file.name):
        return numbered[1]
    return re.sub(r"[-_.]?\d[\d_-]*$", "", file.stem) if split_in(file.stem) else ""


def _split_of(series: str) -> Split | None:
    return next(filter(None, map(split_in, reversed(Path(series).parts))), None)


def _fitting(series: Iterable[str], role: Split) -> list[str]:
    """train is preferred to train_extra."""
    splits = {each: _split_of(each) for each in series}
    wanted = names_of(role, filter(None, splits.values()))
    fitting = [each for each, split in splits.items() if split in wanted]
    return [each for each in fitting if split_named(Path(each).name)] or fitting


def _named(series: dict[str, list[Path]], name: str) -> list[str]:
    split = split_named(name)
    return [each for each in series if name in Path(each).parts] or [
        each for each in series if split and split_named(Path(each).name) == split
    ]


def _pattern_of(files: list[Path]) -> str:
    first = files[0]
    if numbered := _NUMBERED.fullmatch(first.name):
        return str(first.with_name(f"{numbered[1]}-*{first.suffix}"))
    return str(first.with_name(f"{_stem_of(first)}*{first.suffix}") if files[1:] else first)


def _lacking(files: list[Path]) -> list[str]:
    """The first few of the files that the others' names call for."""
    numbers, counts = defaultdict(list), defaultdict(set)
    for file in files:
        if numbered := _NUMBERED.fullmatch(file.name):
            numbers[file.parent / numbered[1]].append(int(numbered[2]))
            counts[file.parent / numbered[1]].add(numbered[3])
    lacking = []
    for start, found in numbers.items():
        count, *others = sorted(counts[start])
        if others or len(set(found)) < len(found):
            raise InputError(f"{start}-* are the files of two versions of the set. Remove those of the older.")
        first = int(int(count) in found)  # some count from 1
        absent = sorted(set(range(first, first + min(int(count), MOST_SHARDS))) - set(found))
        lacking += [f"{start.name}-{number:0{len(count)}}-of-{count}" for number in absent]
    return lacking
