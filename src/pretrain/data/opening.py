"""From a SOURCE, as a user writes it, to a Source."""

import glob
import os
from pathlib import Path

from pretrain.data import cifar
from pretrain.data.drawn import DrawnSource
from pretrain.data.folder_listing import is_folder, visible_entries
from pretrain.data.folders import FolderSource
from pretrain.data.idx import IMAGES_NAME, IdxSource
from pretrain.data.imagenet import VALIDATION_IMAGE, ImageNetValidation
from pretrain.data.public import PUBLIC_SETS, public_folder
from pretrain.data.shards import ShardSource
from pretrain.data.shards.manifest import MANIFEST
from pretrain.data.shards.naming import is_shard_name, shards_in, shards_matching
from pretrain.data.source import Source, Split
from pretrain.data.table import TABLE_ENDINGS, TableSource
from pretrain.data.unfinished import marker_of, refuse_unfinished
from pretrain.errors import InputError, some_of
from pretrain.formulas import NAMED_FORMULAS, Formula
from pretrain.paths import missing_path, natural_order
from pretrain.scratch import staged_path
from pretrain.settings.class_paths import instantiate
from pretrain.settings.data import SourceSetting

_IDX_STARTS = {"train": ("train",), "test": ("t10k", "test")}


def open_source(setting: SourceSetting, key: str = "SOURCE", split: Split | None = None) -> Source:
    """`key` is the setting's name. Where the files hold both splits, data.val and data.test mean the test split."""
    split = split or ("test" if key in ("data.val", "data.test") else "train")
    try:
        if isinstance(setting, dict):
            made = instantiate(setting, (Source, Formula), key)
        elif setting in NAMED_FORMULAS:
            made = NAMED_FORMULAS[setting]()
        elif _is_public(setting):
            name, named_split = PUBLIC_SETS[setting]
            made = _open_folder(public_folder(name), named_split or split)
        else:
            made = _open_path(staged_path(setting), key, split)
        source = DrawnSource(made) if isinstance(made, Formula) else made
    except OSError as error:
        raise InputError(f"{key}: cannot read {error.filename or setting}: {error.strerror}.") from None
    if not len(source):
        raise InputError(f"{key} has no images.")
    return source


def anchored(setting: SourceSetting | None) -> SourceSetting | None:
    """The same source, wherever the command is typed next."""
    if isinstance(setting, str) and setting not in NAMED_FORMULAS and not _is_public(setting):
        return os.path.abspath(os.path.expanduser(setting))
    return setting


def _is_public(name: str) -> bool:
    return name in PUBLIC_SETS and not os.path.lexists(name)


def _open_path(text: str, key: str, split: Split) -> Source:
    path = Path(text).expanduser()
    if path.is_dir():
        return _open_folder(path, split)
    if path.exists():
        if IMAGES_NAME.fullmatch(path.name):
            return IdxSource(path)
        if cifar.PACKAGE_NAME.fullmatch(path.name) or path.name in cifar.FILE_NAMES:
            return cifar.CifarSource(path, split)
        if is_shard_name(path.name):
            return ShardSource([path])
        if path.name.lower().endswith(TABLE_ENDINGS):
            return TableSource(path)
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip"):
            raise InputError(f"{key}: cannot read {path}. {'Unpack it' if 'z' in path.suffix else 'Save it as CSV'}.")
        raise InputError(
            f"{key}: {path} is of no known kind. Give a folder of class folders, tar shards, a CSV of paths and "
            "labels, an *-images-idx3-ubyte[.gz] file, CIFAR's archive, or the name of a formula or a public set."
        )
    if "{" in text or glob.has_magic(text):
        return ShardSource(shards_matching(str(path), key))
    if path.name.lower() == "none":
        raise InputError(f"{key}: {path} does not exist. For no data, write null.")
    raise missing_path(f"{key}:", path, [*NAMED_FORMULAS, *PUBLIC_SETS])


def _open_folder(folder: Path, split: Split) -> Source:
    refuse_unfinished(folder)
    entries = sorted(visible_entries(folder), key=lambda entry: natural_order(entry.name))
    names, folders = [entry.name for entry in entries], [entry.name for entry in entries if is_folder(entry)]
    if cifar.holds_cifar(folder, names):
        return cifar.CifarSource(folder, split)
    if packages := [name for name in names if cifar.PACKAGE_NAME.fullmatch(name)]:
        if len({name.split("-")[1] for name in packages}) > 1:
            raise InputError(f"{folder} holds CIFAR-10 and CIFAR-100. Name one, such as {folder / packages[0]}.")
        return cifar.CifarSource(folder / min(packages, key=lambda name: name not in folders), split)
    if images := [name for name in names if IMAGES_NAME.fullmatch(name)]:
        fitting = [name for name in images if name.startswith(_IDX_STARTS[split])]
        if len({name.removesuffix(".gz") for name in fitting}) != 1:
            raise InputError(f"{folder} holds IDX files. Name one, such as {folder / images[-1]}.")
        return IdxSource(folder / fitting[0])
    if not folders and any(map(VALIDATION_IMAGE.match, names)):
        return ImageNetValidation(folder)
    for marker in folder.glob(marker_of(folder, "*").name):  # it may have been killed before its first shard
        refuse_unfinished(folder, marker.stem.partition("-")[2])
    if any(map(is_shard_name, names)):
        return _open_shards(folder, names, folders, split)
    return FolderSource(folder)


def _open_shards(folder: Path, names: list[str], folders: list[str], split: Split) -> Source:
    shards = [name for name in names if is_shard_name(name)]
    if folders:
        raise InputError(
            f"{folder} holds both tar files ({some_of(shards)}) and folders ({some_of(folders)}). "
            f"For the shards write '{folder}/*.tar'; for class folders move the tar files away."
        )
    source = ShardSource(shards_in(folder, shards, split))
    if others := [name for name in names if not is_shard_name(name) and name != MANIFEST]:
        source.notes = [*source.notes, f"{folder}: left out, as not tar shards: {some_of(others)}"]
    return source
