"""From a SOURCE, as a user writes it, to a Source."""

import glob
import os
import re
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from pretrain.data.drawn import DrawnSource
from pretrain.data.folders import FolderSource
from pretrain.data.idx import IMAGES_NAME, IdxSource
from pretrain.data.render import UNFINISHED
from pretrain.data.shards import ShardSource
from pretrain.data.source import Source
from pretrain.errors import InputError, some_of
from pretrain.formulas import NAMED_FORMULAS, Formula
from pretrain.paths import glob_matches, missing_path, natural_order
from pretrain.scratch import staged_path
from pretrain.settings.class_paths import instantiate
from pretrain.settings.data import SourceSetting

_SHARD_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_UP_TO_SPLIT = re.compile(r"(?:.*[^a-z])?(train|val|test)(?=(?:ing|id|idation)?[^a-z])", re.IGNORECASE)
_MOST_SHARDS = 1_000_000


def open_source(setting: SourceSetting, key: str = "SOURCE") -> Source:
    """`key` is the setting's name, for messages."""
    try:
        if isinstance(setting, dict):
            made = instantiate(setting, (Source, Formula), key)
        else:
            made = NAMED_FORMULAS[setting]() if setting in NAMED_FORMULAS else _open_path(staged_path(setting), key)
    except OSError as error:
        raise InputError(f"{key}: cannot read {error.filename or setting}: {error.strerror}.") from None
    source = DrawnSource(made) if isinstance(made, Formula) else made
    if not len(source):
        raise InputError(f"{key} has no images.")
    return source


def anchored(setting: SourceSetting | None) -> SourceSetting | None:
    """The same source, wherever the command is typed next."""
    if isinstance(setting, str) and setting not in NAMED_FORMULAS:
        return os.path.abspath(os.path.expanduser(setting))
    return setting


def _open_path(text: str, key: str) -> Source:
    path = Path(text).expanduser()
    if path.is_dir():
        return _open_folder(path)
    if path.exists():
        if IMAGES_NAME.fullmatch(path.name):
            return IdxSource(path)
        if path.name.lower().endswith(_SHARD_ENDINGS):
            return ShardSource([path])
        raise InputError(
            f"{key}: {path} is of no known kind. Give a folder of class folders, tar shards, "
            "an *-images-idx3-ubyte[.gz] file or a formula's name."
        )
    if "{" in text or glob.has_magic(text):
        return ShardSource(_matching_shards(str(path), key))
    if path.name.lower() == "none":
        raise InputError(f"{key}: {path} does not exist. For no data, write null.")
    raise missing_path(f"{key}:", path, NAMED_FORMULAS)


def _open_folder(folder: Path) -> Source:
    if (folder / UNFINISHED).exists():
        raise InputError(f"{folder} is only partly drawn. Run the same `pretrain data render` again to finish it.")
    names = sorted((name for name in os.listdir(folder) if not name.startswith(".")), key=natural_order)
    if shards := [name for name in names if name.lower().endswith(_SHARD_ENDINGS)]:
        if folders := [name for name in names if (folder / name).is_dir()]:
            raise InputError(
                f"{folder} holds both tar files ({some_of(shards)}) and folders ({some_of(folders)}). "
                f"For the shards write '{folder}/*.tar'; for class folders move the tar files away."
            )
        _refuse_mixed_splits(folder, shards)
        source = ShardSource([folder / name for name in shards])
        if others := sorted(set(names) - set(shards), key=natural_order):
            source.notes = [*source.notes, f"{folder}: left out, as not tar shards: {some_of(others)}"]
        return source
    if images := [name for name in names if IMAGES_NAME.fullmatch(name)]:
        raise InputError(f"{folder} holds IDX files. Name one, such as {folder / images[-1]}.")
    return FolderSource(folder)


def _refuse_mixed_splits(folder: Path, shards: list[str]) -> None:
    starts = {match[1].lower(): match[0] for name in shards if (match := _UP_TO_SPLIT.match(name))}
    if len(starts) > 1:
        example = starts.get("train", min(starts.values()))
        raise InputError(f"{folder} holds shards of several splits. Name one, as in '{folder}/{example}*.tar'.")


def _matching_shards(pattern: str, key: str) -> list[Path]:
    try:
        names = list(islice(braceexpand(pattern), _MOST_SHARDS))
    except ValueError:
        raise InputError(f"{key}: the braces in {pattern} do not match. Write them as {{000..099}}.") from None
    shards: list[Path] = []
    for name in names:
        matches = glob_matches(name)
        if not matches:
            if glob.has_magic(name):
                raise InputError(f"{key}: nothing matches {name}.")
            raise InputError(f"{key}: the shard {name} does not exist. Copy it, or correct the pattern.")
        shards += map(Path, matches)
    if folders := [str(shard) for shard in shards if shard.is_dir()]:
        raise InputError(f"{key}: a pattern must match tar shards only, but matches {some_of(folders)}.")
    return shards
