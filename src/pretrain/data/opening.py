"""From a SOURCE, as a user writes it, to a Source."""

import glob
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import cast, get_args

from pretrain.data.files.decode import is_image_name
from pretrain.data.files.outputs import is_output, refuse_unfinished, unfinished_splits
from pretrain.data.files.split_names import Split, names_of, split_in
from pretrain.data.files.tree import is_folder, visible_entries
from pretrain.data.parquet.naming import is_parquet_name, parquet_files, splits_among
from pretrain.data.public import PUBLIC_SETS, public_folder
from pretrain.data.shards import ShardSource
from pretrain.data.shards.manifest import MANIFEST, read_info
from pretrain.data.shards.naming import is_shard_name, pattern_of, shards_by_split, shards_in, shards_matching
from pretrain.data.source import NoLabelsError, Source, checked
from pretrain.data.sources import cifar
from pretrain.data.sources.folders import FolderSource
from pretrain.data.sources.formula import DrawnSource
from pretrain.data.sources.idx import IMAGES_NAME, IdxSource
from pretrain.data.sources.imagenet import DEVKIT, VALIDATION_IMAGE, ImageNetValidation
from pretrain.data.sources.listing import was_listed
from pretrain.data.table import TableSource
from pretrain.data.table.splits import ALL
from pretrain.errors import InputError, some_of
from pretrain.formulas import NAMED_FORMULAS, Formula
from pretrain.host.paths import missing_path, natural_order, staged_path, user_path
from pretrain.runs.folder import RunFolder
from pretrain.settings.class_paths import import_class, instantiate, named_by
from pretrain.settings.data import SourceSetting
from pretrain.settings.tables import has_table_options, problems_of, table_in

_SPLIT_OF: dict[str, Split] = {
    "data.train": "train",
    "data.val": "val",
    "data.test": "test",
    "probe.train": "train",
    "probe.val": "val",
}


def open_source(
    setting: SourceSetting, key: str = "SOURCE", split: Split | None = None, needs_labels: bool = True
) -> Source:
    """`key` is the setting's name. Unless `split` does, it also says what to take from files that hold several.

    Where no labels are needed, a source keeps those that it has.
    """
    split = split or _SPLIT_OF.get(key)
    try:
        made: Source | Formula
        if parquet := _parquet(setting, key):
            made = _open_parquet(*parquet, key, split, needs_labels)
        elif options := _table(setting, key):
            made = TableSource(**options, key=key, role=split or "train", needs_labels=needs_labels)
        elif isinstance(setting, dict):
            kind = import_class(setting["class_path"], (Source, Formula), key) if "class_path" in setting else Source
            made = instantiate(setting, (Source, Formula), key, **named_by(kind, needs_labels=needs_labels))
            made = checked(made) if isinstance(made, Source) else made
        elif setting in NAMED_FORMULAS:
            made = NAMED_FORMULAS[setting]()
        elif _is_public(setting):
            name, named_split = PUBLIC_SETS[setting]
            made = _open_folder(public_folder(name), named_split or split, needs_labels)
        else:
            made = _open_path(staged_path(setting), key, split, needs_labels)
        source = DrawnSource(made) if isinstance(made, Formula) else made
    except OSError as error:
        raise InputError(f"{key}: cannot read {error.filename or setting}: {error.strerror}.") from None
    if not len(source):
        raise InputError(f"{key} has no images.")
    if needs_labels and not len(source.classes) and key != "predict.images":
        raise NoLabelsError(f"{key} has no labels. Give class folders, or a source with `classes` and `label`.")
    return source


def open_for(needs_labels: bool | None, open_it: Callable[..., Source]) -> Source:
    """With None, nothing says what the images are for. A fault in labels that seem meant then stays an error."""
    if needs_labels is not None:
        return open_it(needs_labels=needs_labels)
    with suppress(NoLabelsError):
        if not (source := open_it(needs_labels=True)).has_doubtful_labels:
            return source
    return open_it(needs_labels=False)


def earlier_readings(setting: SourceSetting, key: str, source: Source | None) -> Mapping[str, Callable[[], Source]]:
    """How release 0.1.0 may have read it. A run's fingerprint tells which it was. `source` is None if it is refused."""
    if source is not None and (not isinstance(source, TableSource) or source.is_read_as_it_stands):
        return source.earlier_readings
    named = (table_in(setting) or {}).get("table", "")
    if is_parquet_name(named) or not os.path.isfile(user_path(named)):
        return {}
    if not (options := _table(setting, key)) or "split_values" in options:
        return {}
    whole = partial(TableSource, **options, key=key, split_values=ALL, every_row=True)
    what = f"takes every row of {options['table']} for a sample of {key}"
    encodings = () if "encoding" in options else ("cp1252", "cp932")
    return {what: whole} | {f"{what}, and reads it as {each}": partial(whole, encoding=each) for each in encodings}


def anchored(setting: SourceSetting | None) -> SourceSetting | None:
    """The same source, wherever the command is typed next."""
    if isinstance(setting, str) and setting not in NAMED_FORMULAS and not _is_public(setting):
        return os.path.abspath(os.path.expanduser(setting))
    if has_table_options(setting) and (options := table_in(setting)):
        return options | {name: os.path.abspath(user_path(options[name])) for name in {"table", "root"} & set(options)}
    return setting


def splits_of(setting: SourceSetting, wanted: Split | None = None, needs_labels: bool | None = None) -> list[Split]:
    """If it holds several."""
    parquet = _parquet(setting, "SOURCE")
    if parquet and parquet[0].is_dir() and any(by_files := splits_among(*parquet[:2])):
        is_open = len(by_files) > 1 and "split_values" not in parquet[2]
        return [split for split in get_args(Split) if is_open and split in by_files]
    if parquet or _table(setting, "SOURCE"):
        named = cast(TableSource, open_for(needs_labels, partial(open_source, setting, split=wanted))).splits
        return [split for split in get_args(Split) if split in named]
    if not isinstance(setting, str) or setting in NAMED_FORMULAS:
        return []
    if _is_public(setting):
        return [] if PUBLIC_SETS[setting][1] else ["train", "test"]
    path = user_path(setting)
    names = [entry.name for entry in visible_entries(path)] if os.path.isdir(path) else []
    if any(map(cifar.PACKAGE_NAME.fullmatch, [path.name, *names])) or cifar.holds_cifar(path, names):
        return ["train", "test"]
    groups = [*filter(IMAGES_NAME.fullmatch, names)] or shards_by_split(path, filter(is_shard_name, names))
    found = [split for split in get_args(Split) if split in map(split_in, groups)]
    return found if len(found) > 1 else []


def _parquet(setting: SourceSetting, key: str) -> tuple[Path, list[Path], dict[str, str]] | None:
    """The path, the files of all its splits and the options, if it names a Parquet set."""
    options = table_in(setting) or {}
    text = options.get("table") or setting
    if not isinstance(text, str) or text in NAMED_FORMULAS or _is_public(text):
        return None
    files = parquet_files(text := staged_path(text), key)
    return (user_path(text), files, options) if files else None


def _open_parquet(
    path: Path, files: list[Path], options: dict[str, str], key: str, split: Split | None, needs_labels: bool
) -> Source:
    if not find_spec("pyarrow"):
        raise InputError(f"{key}: reading Parquet needs pyarrow, which is not installed. Run `pip install pyarrow`.")
    from pretrain.data.parquet.source import ParquetSource

    return ParquetSource(path, files, options, key, split, needs_labels)


def _table(setting: SourceSetting, key: str) -> dict | None:
    """The arguments of TableSource, if that is what it names."""
    options = table_in(setting)
    if isinstance(setting, str):
        path = user_path(staged_path(setting))
        return {"table": path} if options and os.path.exists(path) and not path.is_dir() else None
    for name, problem in problems_of(setting) if has_table_options(setting) else ():
        raise InputError(f"{key}: {name} {problem}")
    if options and not os.path.isfile(path := user_path(options["table"])):
        if os.path.exists(path) or options["table"] in (*NAMED_FORMULAS, *PUBLIC_SETS):
            unused = some_of(sorted(options.keys() - {"table"}))
            raise InputError(f"{key}: {path} is not a table, such as a CSV file, so leave out {unused}.")
        raise missing_path(f"{key}:", path)
    return options


def _is_public(name: str) -> bool:
    """A user's own folder of that name wins, unless it is a run's."""
    run = RunFolder(name)
    return name in PUBLIC_SETS and (not os.path.lexists(name) or run.lease.exists() or run.log.exists())


def _open_path(text: str, key: str, split: Split | None, needs_labels: bool) -> Source:
    path = user_path(text)
    if ("{" in text or glob.has_magic(text)) and not os.path.exists(path):  # it may be too long for a file's name
        return _open_pattern(str(path), key, needs_labels)
    if path.is_dir():
        return _open_folder(path, split, needs_labels)
    if path.exists():
        if IMAGES_NAME.fullmatch(path.name):
            return IdxSource(path)
        if cifar.PACKAGE_NAME.fullmatch(path.name) or path.name in cifar.FILE_NAMES:
            return _open_cifar(path, split)
        if is_shard_name(path.name):
            return ShardSource([path], needs_labels=needs_labels)
        if (ending := path.suffix.lower()) in (".xlsx", ".xls", ".ods", ".zip"):
            raise InputError(f"{key}: cannot read {path}. {'Unpack it' if ending == '.zip' else 'Save it as CSV'}.")
        raise InputError(
            f"{key}: {path} is not a kind of data that pretrain reads. Give a folder of images, tar shards, Parquet, "
            "a CSV or a list of paths, an *-images-idx3-ubyte[.gz] file, CIFAR's archive, or the name of a formula "
            "or a public data set."
        )
    if path.name.lower() == "none":
        raise InputError(f"{key}: {path} does not exist. For no data, write null.")
    raise missing_path(f"{key}:", path, [*NAMED_FORMULAS, *PUBLIC_SETS])


def _open_folder(folder: Path, split: Split | None, needs_labels: bool) -> Source:
    refuse_unfinished(folder)
    if not needs_labels and was_listed(folder):
        return FolderSource(folder, split or "train", needs_labels=False)
    entries = visible_entries(folder)
    entries.sort(key=lambda entry: () if is_image_name(entry.name) else natural_order(entry.name))  # may be a million
    names, folders = [entry.name for entry in entries], [entry.name for entry in entries if is_folder(entry)]
    if any(is_shard_name(name) or VALIDATION_IMAGE.match(name) for name in names):  # the listing does this for classes
        outputs = {name for name in folders if is_output(folder / name)}
        names, folders = ([name for name in each if name not in outputs] for each in (names, folders))
    if cifar.holds_cifar(folder, names):
        return _open_cifar(folder, split)
    if packages := [name for name in names if cifar.PACKAGE_NAME.fullmatch(name)]:
        if len({name.split("-")[1] for name in packages}) > 1:
            raise InputError(f"{folder} holds CIFAR-10 and CIFAR-100. Name one, such as {folder / packages[0]}.")
        return _open_cifar(folder / min(packages, key=lambda name: name not in folders), split)
    if images := [name for name in names if IMAGES_NAME.fullmatch(name)]:
        fitting = names_of(split or "train", images)
        if len({name.removesuffix(".gz") for name in fitting}) != 1:
            raise InputError(f"{folder} holds IDX files. Name one, such as {folder / (fitting or images)[0]}.")
        return IdxSource(folder / fitting[0])
    if set(folders) <= {DEVKIT} and any(map(VALIDATION_IMAGE.match, names)):
        with nullcontext() if needs_labels else suppress(NoLabelsError):
            return ImageNetValidation(folder)
    for unfinished in unfinished_splits(folder):  # it may have been killed before its first shard
        refuse_unfinished(folder, unfinished)
    if any(map(is_shard_name, names)):
        return _open_shards(folder, names, folders, split, needs_labels)
    return FolderSource(folder, split or "train", needs_labels=needs_labels)


def _open_cifar(path: Path, split: Split | None) -> Source:
    return cifar.CifarSource(path, "test" if split in ("val", "test") else "train")


def _open_shards(folder: Path, names: list[str], folders: list[str], split: Split | None, needs_labels: bool) -> Source:
    tars = [name for name in names if is_shard_name(name)]
    info = read_info(folder)[0]
    if folders and not (info or MANIFEST in names):
        example = pattern_of((names_of(split or "train", tars) or tars)[0])
        raise InputError(
            f"{folder} holds both tar files ({some_of(tars)}) and folders ({some_of(folders)}). "
            f"For the shards write '{folder / example}'; for the folders move the tar files away."
        )
    shards, notes = shards_in(folder, tars, split)
    if others := [name for name in names if not is_shard_name(name) and name not in (MANIFEST, info and info.name)]:
        notes.append(f"{folder}: left out files that are not tar shards: {some_of(others)}")
    return _with_notes(ShardSource(shards, needs_labels=needs_labels), notes)


def _open_pattern(pattern: str, key: str, needs_labels: bool) -> Source:
    shards = shards_matching(pattern, key)
    splits = sorted({split for shard in shards if (split := split_in(shard.name))})
    return _with_notes(
        ShardSource(shards, needs_labels=needs_labels),
        [f"warning: {pattern} joins {' and '.join(splits)} shards"] * (len(splits) > 1),
    )


def _with_notes(source: Source, notes: list[str]) -> Source:
    source.notes = [*source.notes, *notes]
    return source
