"""Carries out `pretrain data`, once its command line is understood."""

import os
import shlex
from argparse import Namespace
from collections.abc import Iterable

from pretrain.cli.data_request import Request, is_config, requests_of
from pretrain.data.classes import refuse_empty_classes
from pretrain.data.shards import BadShardsError
from pretrain.data.source import Source
from pretrain.data.splits import describe_source
from pretrain.data.survey import survey
from pretrain.data.tools import preview
from pretrain.data.tools.check import BAD, WARNING, check, notes_on
from pretrain.data.tools.output import Output
from pretrain.data.tools.render import render
from pretrain.data.tools.shard import shard
from pretrain.data.tools.unpack import scratch_in, unpacked
from pretrain.data.unfinished import remove_partials_of
from pretrain.errors import EXIT_FINISHED, InputError, counted, printable
from pretrain.paths import user_path
from pretrain.runs.files import make_folder, safe_write
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve

_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def run(options: Namespace, settings: list[str]) -> int:
    """`settings` are the flags that go over a config, or say how a preview is augmented."""
    try:
        requests = requests_of(options, settings)
        if options.action in ("check", "index"):
            (_check if options.action == "check" else _index)(options, requests)
            return EXIT_FINISHED
        request, *others = requests
        options.out, origin = user_path(options.out), user_path(request.name)
        if os.path.isdir(origin) and options.out.resolve().is_relative_to(origin.resolve()):
            raise InputError(
                f"{options.out} is within the source, and would become a part of it. Choose another place."
            )
        _say(("note", f"this is the {request.split} split; --split {other.split} takes another") for other in others)
        if options.action == "preview":
            _preview(options, request, settings)
        else:
            output = Output(options.out, options.resize, options.max_unreadable, options.workers)
            _shard(options, request, output) if options.action == "shard" else _render(request, output)
    except OSError as error:
        where = error.filename or getattr(options, "out", options.source)
        raise InputError(f"cannot use {where}: {error.strerror}. Mend that, and run the same command again.") from None
    return EXIT_FINISHED


def _check(options: Namespace, requests: list[Request]) -> None:
    faults = warnings = 0
    for request in requests:
        _say([("split", str(request.split))] * bool(request.split))
        for line in check(request.name, request.open, options.workers, request.role == "train"):
            _say([line])
            faults += line[0] == BAD
            warnings += line[0] == WARNING
    if faults:
        raise InputError(
            f"{counted(faults, 'bad file')}, named above. Put good copies in their places. "
            "Removing one makes it other data, with which a run that has begun cannot go on."
        )
    caveat = f"each file can be read, but see the {counted(warnings, 'warning')} above"
    _say([("result", caveat if warnings else "no bad file")])


def _index(options: Namespace, requests: list[Request]) -> None:
    os.environ["PRETRAIN_CORES"] = str(options.workers)
    for request in requests:
        source = request.open()
        _say([("source", describe_source(_title(request), source))])
        _say(("note", note) for note in notes_on(request.name, source, request.role == "train"))
    _say([("result", "a run will find this work done")])


def _preview(options: Namespace, request: Request, settings: list[str]) -> None:
    if not (form := _SHEET_FORMATS.get(options.out.suffix.lower())):
        raise InputError(f"{options.out} is no name for the sheet. End it in .png or .jpg.")
    if settings and not (options.augment or is_config(options.source)):
        raise InputError(f"{shlex.join(settings)} has no effect on a plain sheet. Add --augment, or see --help.")
    data = resolve(layers_from(["--config", options.source] * is_config(options.source) + settings)).settings.data
    source, seed = _announced(request, request.open()), options.seed or 0
    if options.augment:
        tiles = list(preview.augmented_tiles(source, options.count, seed, data))
    else:
        tiles = list(preview.plain_tiles(source, options.count, seed))
    sheet = preview.sheet_of(tiles)
    make_folder(options.out.parent)
    remove_partials_of(options.out)
    with safe_write(options.out) as file:
        sheet.save(file, form)
    _say((str(number), f"{tile.caption}: {tile.origin}") for number, tile in enumerate(tiles, 1))
    _say([("sheet", str(options.out))])


def _shard(options: Namespace, request: Request, output: Output) -> None:
    split = options.split or request.role
    with scratch_in(output.folder, split) as scratch:
        try:
            source = request.open()
        except BadShardsError as refusal:
            source = request.part_of(unpacked(refusal, scratch))
        if split == "train":
            refuse_empty_classes(source, request.name)
        packed = shard(_announced(request, source), output, split, options.samples_per_shard, options.seed or 0)
    lengths = packed.entry.lengths.values()
    content = f"{sum(lengths):,} images in {counted(len(lengths), f'{split} shard')}"
    _say([*(("note", note) for note in packed.notes), *(("left out", each) for each in packed.entry.left_out)])
    if packed.was_there:
        _say([("kept", f"{output.folder} has these {content} already. To pack them anew, choose a new folder")])
    else:
        _say([("wrote", f"{content} to {output.folder}")])


def _render(request: Request, output: Output) -> None:
    source = _announced(request, request.open())
    left_out = render(source, output)
    _say(("left out", each) for each in left_out)
    _say([("wrote", f"{len(source) - len(left_out):,} images to {output.folder}")])


def _title(request: Request) -> str:
    return request.name + f", {request.split}" * bool(request.split)


def _announced(request: Request, source: Source) -> Source:
    _say([("source", describe_source(_title(request), source)), *(("note", note) for note in source.notes)])
    _say((WARNING, each) for each in survey(source, request.name).warnings)
    return source


def _say(lines: Iterable[tuple[str, str]]) -> None:
    for topic, text in lines:
        print(f"{topic:11}{printable(text)}", flush=True)
