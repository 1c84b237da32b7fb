"""Writes a formula's images as PNG files, a folder for each class."""

import multiprocessing
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from pretrain.errors import InputError
from pretrain.formulas import Formula
from pretrain.runs.files import make_folder, remove_partials, safe_write

UNFINISHED = ".unfinished-render"
"""Lies in the folder until all of it is written, and says what is being drawn."""


def render(formula: Formula, description: str, folder: Path, workers: int) -> Iterator[int]:
    """Yields the number of images of each class that is done. The same call continues a killed one."""
    marker = folder / UNFINISHED
    if folder.is_file():
        raise InputError(f"{folder} is a file. Choose a new folder.")
    make_folder(folder)
    if any(folder.iterdir()) and not (marker.exists() and marker.read_text() == description):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    with safe_write(marker) as file:
        file.write(description.encode())
    classes = range(formula.first_class, formula.first_class + formula.classes)
    with multiprocessing.get_context("fork").Pool(min(workers, len(classes))) as pool:
        yield from pool.imap_unordered(partial(_render_class, formula, folder), classes)
    marker.unlink()


def _render_class(formula: Formula, root: Path, class_index: int) -> int:
    folder = root / f"{class_index:05}"
    make_folder(folder)
    remove_partials(folder)
    for instance in range(formula.instances):
        path = folder / f"{class_index:05}_{instance:04}.png"
        if not path.exists():
            with safe_write(path) as file:
                Image.fromarray(formula.draw(class_index, instance)).save(file, "PNG", compress_level=3)
    return formula.instances
