"""Carries out `pretrain data`, once its command line is understood."""

import os
import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pretrain.cli.data_requests import Request, is_config, is_drawn_as_a_run, requests_of, settings_of
from pretrain.data.classes import refuse_empty_classes
from pretrain.data.files.outputs import remove_partials_of
from pretrain.data.labels.sets import groups_of
from pretrain.data.shards import BadShardsError
from pretrain.data.source import Source, refuse_too_many_to_list
from pretrain.data.splits import describe_source
from pretrain.data.statistics import measured
from pretrain.data.subset import without_labels
from pretrain.data.survey import survey
from pretrain.data.tools import preview
from pretrain.data.tools.check import BAD, WARNING, check, notes_on
from pretrain.data.tools.output import Output
from pretrain.data.tools.render import TABLE, needs_table, render
from pretrain.data.tools.shard import shard
from pretrain.data.tools.table import group_heading, table_of
from pretrain.data.tools.unpack import scratch_in, unpacked
from pretrain.errors import EXIT_FINISHED, InputError, counted, printable, some_of
from pretrain.host.paths import user_path
from pretrain.runs.files import make_folder, safe_write

_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def run(options: Namespace, settings: list[str]) -> int:
    """`settings` are the flags that go over a config, or say how a preview is augmented."""
    try:
        requests = requests_of(options, settings)
        options.has_range = bool(settings_of(options, settings).data.value_range)
        if options.action in ("check", "index"):
            (_check if options.action == "check" else _index)(options, requests)
            return EXIT_FINISHED
        request, *others = requests
        options.out, origin = user_path(options.out), user_path(request.name)
        if (
            options.action != "list"
            and os.path.isdir(origin)
            and options.out.resolve().is_relative_to(origin.resolve())
        ):
            raise InputError(
                f"{options.out} is within the source, and would become a part of it. Choose another place."
            )
        _say(("note", f"this is the {request.split} split; --split {other.split} takes another") for other in others)
        if options.action == "preview":
            _preview(options, request, settings)
        elif options.action == "list":
            _list(options, request)
        else:
            output = Output(options.out, options.resize, options.max_unreadable, options.workers)
            _shard(options, request, output) if options.action == "shard" else _render(options, request, output)
    except OSError as error:
        where = error.filename or getattr(options, "out", options.source)
        raise InputError(f"cannot use {where}: {error.strerror}. Fix that, and run the same command again.") from None
    return EXIT_FINISHED


def _check(options: Namespace, requests: list[Request]) -> None:
    faults = warnings = 0
    for request in requests:
        _say([("split", request.key if request.key.startswith("probe.") else _split_of(request))] * bool(request.split))
        for_training, classifies = request.role == "train", request.needs_labels is not False
        for line in check(request.name, request.open, options.workers, for_training, classifies, options.has_range):
            _say([line])
            faults += line[0] == BAD
            warnings += line[0] == WARNING
    if faults:
        raise InputError(
            f"{counted(faults, 'bad file')}, named above. Put good copies in their places. "
            "If you remove one instead, a run that has already begun on this data cannot resume."
        )
    caveat = f"each file can be read, but see the {counted(warnings, 'warning')} above"
    _say([("result", caveat if warnings else "no bad file")])


def _index(options: Namespace, requests: list[Request]) -> None:
    os.environ["PRETRAIN_CORES"] = str(options.workers)
    for request in requests:
        source = request.open()
        _say([("source", describe_source(_title(request), source))])
        _say(
            ("note", note)
            for note in notes_on(request.name, source, request.role == "train", request.needs_labels is not False)
        )
    _say([("result", "a run will find this work done")])


def _preview(options: Namespace, request: Request, settings: list[str]) -> None:
    if not (form := _SHEET_FORMATS.get(options.out.suffix.lower())):
        raise InputError(f"{options.out} is no name for the sheet. End it in .png or .jpg.")
    if settings and not (options.augment or is_config(options.source)):
        raise InputError(f"{shlex.join(settings)} has no effect on a plain sheet. Add --augment, or see --help.")
    chosen = settings_of(options, settings)
    source, data = _announced(options, request, request.open()), chosen.data
    draw = preview.Draw(options.seed or 0, options.count)
    if request.role == "train" and is_drawn_as_a_run(options, data):
        seed = chosen.seed_everything if options.seed is None else options.seed
        draw = preview.Draw(seed, data.global_batch_size, data.balance == "sample")
        _say([("order", f"as a run with the seed {seed} draws them" + ", each class equally often" * draw.is_balanced)])
    if options.augment:
        from pretrain.data.tools.augmented import augmented_tiles
        from pretrain.objectives.choice import views_for

        data, notes = measured(data, source, request.name)
        _say(("note", note) for note in notes)
        tiles = list(augmented_tiles(source, options.count, draw, views_for(replace(chosen, data=data))))
    else:
        tiles = list(preview.plain_tiles(source, options.count, draw))
    sheet = preview.sheet_of(tiles)
    make_folder(options.out.parent)
    remove_partials_of(options.out)
    with safe_write(options.out) as file:
        sheet.save(file, form)
    _say((str(number), ": ".join(filter(None, [tile.caption, tile.origin]))) for number, tile in enumerate(tiles, 1))
    _say([("sheet", str(options.out))])


def _shard(options: Namespace, request: Request, output: Output) -> None:
    split = request.role if request.cut else options.split or request.role
    with scratch_in(output.folder, split) as scratch:
        try:
            source = request.open()
        except BadShardsError as refusal:
            if request.cut:
                raise
            source = request.open_with(partial(unpacked, refusal, scratch))
        if split == "train" and not options.no_labels:
            refuse_empty_classes(source, request.name, "give --no_labels")
        if (groups := groups_of(source)) and not request.cut:
            fix = "--held_out_share SHARE with --split trained, then with --split held_out"
            problem = f"shards keep no {groups.column}, so a validation set held out of them would split its groups"
            _say([(WARNING, f"{problem}. Pack each part: {fix}")])
        packed = shard(
            _announced(options, request, source), output, split, options.samples_per_shard, options.seed or 0
        )
    lengths = packed.entry.lengths.values()
    content = f"{sum(lengths):,} images in {counted(len(lengths), f'{split} shard')}"
    _say([*(("note", note) for note in packed.notes), *(("left out", each) for each in packed.entry.left_out)])
    if packed.was_there:
        _say([("kept", f"{output.folder} has these {content} already. To pack them anew, choose a new folder")])
    else:
        _say([("wrote", f"{content} to {output.folder}")])


def _render(options: Namespace, request: Request, output: Output) -> None:
    source = _announced(options, request, request.open())
    left_out = render(source, output)
    _say(("left out", each) for each in left_out)
    _say([("wrote", f"{len(source) - len(left_out):,} images to {output.folder}")])
    if needs_table(source):
        _say(_about_table(source, output.folder / TABLE))


def _list(options: Namespace, request: Request) -> None:
    if options.out.suffix.lower() != ".csv":
        raise InputError(f"{options.out} is no name for the list. End it in .csv.")
    refuse_too_many_to_list(source := _announced(options, request, request.open()))
    names = map(source.name_of, range(len(source)))
    content = table_of(source, enumerate(map(os.path.abspath, names) if source.has_image_files else names))
    if options.out.exists() and not (options.out.is_file() and options.out.read_bytes() == content):
        raise InputError(f"{options.out} is there already, with other content. Choose another name, or remove it.")
    make_folder(options.out.parent)
    remove_partials_of(options.out)
    with safe_write(options.out) as file:
        file.write(content)
    _say([("wrote", f"{counted(len(source), 'image')} to {options.out}")])
    if source.has_image_files:
        _say(_about_table(source, options.out))
    else:
        _say([("note", "these images have no files, so the list only names them. `pretrain data render` writes them")])


def _about_table(source: Source, table: Path) -> Iterator[tuple[str, str]]:
    groups = f" --data.train.group_column {shlex.quote(heading)}" if (heading := group_heading(source)) else ""
    yield "table", f"to train on it, give --data.train {shlex.quote(str(table))}{groups}"
    if source.classes and (absent := [source.classes[at] for at in (source.class_counts() == 0).nonzero()[0]]):
        yield "note", f"not in the table, since no image has them: {some_of(absent)}"


def _split_of(request: Request) -> str:
    return request.cut.part if request.cut else str(request.split)


def _title(request: Request) -> str:
    return request.name + f", {_split_of(request)}" * bool(request.split)


def _announced(options: Namespace, request: Request, source: Source) -> Source:
    source = without_labels(source) if options.no_labels and source.classes else source
    _say([("source", describe_source(_title(request), source)), *(("note", note) for note in source.notes)])
    warnings = source.reading_warnings() if options.has_range else survey(source, request.name, data=None).warnings
    _say((WARNING, each) for each in warnings)
    return source


def _say(lines: Iterable[tuple[str, str]]) -> None:
    for topic, text in lines:
        print(f"{topic:11}{printable(text)}", flush=True)
