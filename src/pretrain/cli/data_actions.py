"""Carries out `pretrain data`, once its command line is understood."""

import os
import re
import shlex
import shutil
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from pretrain.data.drawn import DrawnSource
from pretrain.data.opening import open_source
from pretrain.data.shards import BadShardsError
from pretrain.data.shards.naming import split_named
from pretrain.data.source import Source
from pretrain.data.splits import describe_source, mixing_notes, name_of
from pretrain.data.subset import Subset
from pretrain.data.tools import preview
from pretrain.data.tools.check import BAD, check
from pretrain.data.tools.output import Output
from pretrain.data.tools.render import render
from pretrain.data.tools.shard import shard
from pretrain.data.tools.unpack import unpacked
from pretrain.errors import EXIT_FINISHED, InputError, printable
from pretrain.formulas import NAMED_FORMULAS
from pretrain.runs.files import make_folder, safe_write
from pretrain.settings.data import SourceSetting
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.yaml_text import parse_yaml

_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def run(options: Namespace, settings: list[str]) -> int:
    if options.source.endswith((".yaml", ".yml")):
        settings = ["--config", options.source, *settings]
    options.flags, options.split = settings, options.split or _split_in(options.source)
    options.setting = _setting(options)
    if "out" in options:
        options.out = options.out.expanduser()
    actions = {"check": _check, "preview": _preview, "index": _index, "shard": _shard, "render": _render}
    try:
        actions[options.action](options)
    except OSError as error:
        where = error.filename or getattr(options, "out", options.source)
        raise InputError(f"cannot use {where}: {error.strerror}. Mend that, and run the same command again.") from None
    return EXIT_FINISHED


def _check(options: Namespace) -> None:
    faults = 0
    for line in check(name_of(options.setting), lambda: _opened(options), options.workers):
        _say([line])
        faults += line[0] == BAD
    if faults:
        raise InputError(f"{faults:,} bad file{'s' * (faults > 1)}, named above. Copy them again, or remove them.")
    _say([("result", "no bad file")])


def _index(options: Namespace) -> None:
    os.environ["PRETRAIN_CORES"] = str(options.workers)
    source = _announced(options, _opened(options))
    _say([*(("note", note) for note in mixing_notes(options.source, source)), ("result", "ready for a run")])


def _preview(options: Namespace) -> None:
    if not (form := _SHEET_FORMATS.get(options.out.suffix.lower())):
        raise InputError(f"{options.out} is no name for the sheet. End it in .png or .jpg.")
    if not options.augment and options.flags not in ([], ["--config", options.source]):
        raise InputError(f"{shlex.join(options.flags)} has no effect on a plain sheet. Add --augment, or see --help.")
    data = resolve(layers_from(options.flags)).settings.data
    source, seed = _announced(options, _opened(options)), options.seed or 0
    if options.augment:
        tiles = list(preview.augmented_tiles(source, options.count, seed, data))
    else:
        tiles = list(preview.plain_tiles(source, options.count, seed))
    make_folder(options.out.parent)
    with safe_write(options.out) as file:
        preview.sheet_of(tiles).save(file, form)
    _say((str(number), f"{tile.caption}: {tile.origin}") for number, tile in enumerate(tiles, 1))
    _say([("sheet", str(options.out))])


def _shard(options: Namespace) -> None:
    output = _output(options)
    scratch = output.folder / f".unpacked-{options.split}"
    try:
        source = _opened(options)
    except BadShardsError as refusal:
        source = _part_of(unpacked(refusal, scratch), options)
    kept = len(list(output.folder.glob(f"{options.split}-*.tar")))
    entry = shard(_announced(options, source), output, options.split, options.samples_per_shard, options.seed or 0)
    shutil.rmtree(scratch, ignore_errors=True)
    shards = f"{len(entry.lengths):,} {options.split} shard{'s' * (len(entry.lengths) > 1)}"
    _say([("note", f"{kept:,} shards were there already; those that were whole are kept")] * bool(kept))
    _say(("left out", each) for each in entry.left_out)
    _say([("wrote", f"{sum(entry.lengths.values()):,} images in {shards} to {output.folder}")])


def _render(options: Namespace) -> None:
    output, source = _output(options), _announced(options, _opened(options))
    left_out = render(source, output)
    _say(("left out", each) for each in left_out)
    _say([("wrote", f"{len(source) - len(left_out):,} images to {output.folder}")])


def _output(options: Namespace) -> Output:
    origin = Path(name_of(options.setting)).expanduser()
    if origin.is_dir() and options.out.resolve().is_relative_to(origin.resolve()):
        raise InputError(f"{options.out} is within the source, and would become a part of it. Choose a folder outside.")
    return Output(options.out, options.resize, options.max_unreadable, options.workers)


def _split_in(source: str) -> str:
    """Shards of imagenet/val or cifar10-test are named for it."""
    words = [word.lower() for word in re.split(r"[^A-Za-z0-9]+", Path(source).name.replace("t10k", "test"))]
    return next((word for word in words if split_named(word) == "test"), "train")


def _setting(options: Namespace) -> SourceSetting:
    if not options.source:
        raise InputError("SOURCE is empty. Is a shell variable not set?")
    if not options.source.endswith((".yaml", ".yml")):
        is_mapping = options.source.startswith("{") and ":" in options.source
        return parse_yaml(options.source, "SOURCE") if is_mapping else options.source
    data = resolve(layers_from(["--config", options.source])).settings.data
    key = "train" if split_named(options.split) != "test" else "test" if "test" in options.split else "val"
    if (setting := getattr(data, key)) is None:
        raise InputError(f"{options.source} has no data.{key}. Choose another --split.")
    if key == "train" and data.images_per_class and "instances" in options and not options.instances:
        options.instances, options.seed = data.images_per_class, data.images_per_class_seed
    return setting


def _opened(options: Namespace) -> Source:
    sizes = {name: size for name in ("classes", "instances") if (size := getattr(options, name, None))}
    if isinstance(options.setting, str) and options.setting in NAMED_FORMULAS and sizes:
        if options.seed is not None:
            sizes.pop("instances", None)
        source: Source = DrawnSource(NAMED_FORMULAS[options.setting](**sizes))
        return source if options.seed is None else _part_of(source, options)
    return _part_of(open_source(options.setting, split=split_named(options.split)), options)


def _part_of(source: Source, options: Namespace) -> Source:
    if options.action == "index" or not (options.classes or options.instances):
        return source
    if not len(part := Subset(source, options.instances, options.seed, options.classes)):
        raise InputError(f"the first {options.classes:,} classes have no images. Raise --classes.")
    return part


def _announced(options: Namespace, source: Source) -> Source:
    _say([("source", describe_source(name_of(options.setting), source)), *(("note", note) for note in source.notes)])
    return source


def _say(lines: Iterable[tuple[str, str]]) -> None:
    for topic, text in lines:
        print(f"{topic:11}{printable(text)}", flush=True)
