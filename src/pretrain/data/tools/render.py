"""Writes a source's images as files, a folder for each class if it has any, and a table of what folders cannot say."""

import os
from functools import partial
from pathlib import Path

from pretrain.data.files.outputs import marker_of
from pretrain.data.labels.sets import groups_of
from pretrain.data.parallel import Advance, in_parallel, stretches
from pretrain.data.source import Source, class_of, refuse_too_many_to_list
from pretrain.data.sources.image_files import absent_among
from pretrain.data.tools.output import EXTENSIONS, Output, file_of
from pretrain.data.tools.table import table_of
from pretrain.errors import InputError, UnreadableImageError, some_of
from pretrain.runs.files import make_folder, remove_partials, safe_write

TABLE = "labels.csv"
_LONGEST_NAME = 255


def render(source: Source, output: Output) -> list[str]:
    """Returns the images that are left out, each with the cause. The same call continues a killed one."""
    refuse_too_many_to_list(source)
    marker = marker_of(output.folder)
    if output.names() and not marker.exists():
        raise InputError(f"{output.folder} is not empty. Choose a new folder.")
    folders = ["images"] if source.is_multi_label else source.classes
    if unfit := [repr(name) for name in folders if not _can_name_a_folder(name)]:
        raise InputError(f"these classes cannot name a folder: {some_of(unfit)}. Rename them, or use `data shard`.")
    source.absent = absent_among(source, range(len(source)))
    with output.unfinished(marker, output.description(source)):
        for name in folders or [""]:
            make_folder(output.folder / name)  # also without images, or the classes after it would move up
            remove_partials(output.folder / name)
        parts = in_parallel(
            partial(_write, source, output), stretches(len(source)), "writing", len(source), output.workers
        )
        left_out = [each for part in parts for each in part]
        output.refuse_too_many(left_out, len(source))
        if needs_table(source):
            files = ((index, _written(output.folder, _stem(source, index))) for index in range(len(source)))
            with safe_write(output.folder / TABLE) as file:
                file.write(table_of(source, ((index, name) for index, name in files if name)))
    return left_out


def needs_table(source: Source) -> bool:
    return source.is_multi_label or groups_of(source) is not None


def _stem(source: Source, index: int) -> Path:
    folder = "images" if source.is_multi_label else class_of(source, index)
    return Path(folder, f"{index:0{len(str(len(source) - 1))}}")


def _written(folder: Path, stem: Path) -> str | None:
    names = (f"{stem}.{extension}" for extension in EXTENSIONS)
    return next((name for name in names if (folder / name).exists()), None)


def _can_name_a_folder(name: str) -> bool:
    return 0 < len(os.fsencode(name)) <= _LONGEST_NAME and not name.startswith(".") and not {"/", "\0"} & set(name)


def _write(source: Source, output: Output, indices: range, advance: Advance) -> list[str]:
    left_out = []
    for index in indices:
        if not _written(output.folder, stem := _stem(source, index)):
            try:
                extension, content = file_of(source, index, output.short_side)
            except UnreadableImageError as error:
                left_out.append(str(error))
            else:
                with safe_write(output.folder / f"{stem}.{extension}") as file:
                    file.write(content)
        advance(1)
    return left_out
