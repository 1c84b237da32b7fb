"""Reads fractal classes as their authors keep them: a CSV file for each class, with a row for each map."""

import csv
import math
import os
import string
from pathlib import Path

import numpy as np

from pretrain.errors import InputError
from pretrain.host.paths import missing_path, natural_order

MOST_MAPS = 32
MOST_CSV_BYTES = 100_000


def class_files(folder: Path) -> list[Path]:
    """In the order of their names, whichever subfolder they lie in: the authors split theirs over many."""
    if not folder.exists():
        raise missing_path("csv_folder:", folder)
    if not folder.is_dir():
        raise InputError(f"csv_folder: {folder} is a file. Name the folder, which holds one file for each class.")
    files: dict[str, Path] = {}
    ways_to: dict[str, str] = {}
    for parent, subfolders, names in os.walk(folder, onerror=_fail, followlinks=True):
        if (first := ways_to.setdefault(os.path.realpath(parent), parent)) != parent:
            raise InputError(f"csv_folder holds both {first} and {parent}, which are one folder. Remove the link.")
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in names:
            if name.lower().endswith(".csv") and not name.startswith("."):
                path = Path(parent, name)
                if files.setdefault(name, path) != path:
                    raise InputError(f"csv_folder holds both {files[name]} and {path}. Name the folder of one set.")
    if not files:
        raise InputError(f"csv_folder: {folder} holds no CSV files.")
    return [files[name] for name in sorted(files, key=natural_order)]


def _fail(error: OSError) -> None:
    raise error


def read_maps(path: Path, coefficients: int) -> np.ndarray:
    columns = [*string.ascii_lowercase[:coefficients], "p"]
    if path.stat().st_size > MOST_CSV_BYTES or not path.is_file():
        raise InputError(f"{path} is not a file of up to {MOST_CSV_BYTES:,} bytes. Move it out of csv_folder.")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not text in UTF-8. Save it as CSV in that encoding.")
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    maps = []
    for row in rows:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and [cell.lower() for cell in cells] != columns:
            maps.append(_map_of(cells, columns, f"{path}, line {rows.line_num}"))
    if not 1 <= len(maps) <= MOST_MAPS:
        raise InputError(f"{path} has {len(maps)} maps. A class needs 1 to {MOST_MAPS}, each a row.")
    if abs((total := sum(each[-1] for each in maps)) - 1) > 1e-3:
        raise InputError(f"{path}: the probabilities, in the last column, sum to {total:.4g}, not 1. Is a row missing?")
    return np.array(maps)


def _map_of(cells: list[str], columns: list[str], where: str) -> list[float]:
    if len(cells) != len(columns):
        raise InputError(
            f"{where}: a map is the {len(columns)} numbers {','.join(columns)}, with commas between them and decimal "
            f"points. This line has {len(cells)}: {','.join(cells)[:60]!r}."
        )
    numbers = []
    for column, cell in zip(columns, cells, strict=True):
        try:
            number = float(cell)
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (column == "p" and number < 0):
            wanted = "a probability" if column == "p" else "a number"
            raise InputError(f"{where}: {column} is {cell[:40]!r}. Write {wanted}, such as 0.25.")
        numbers.append(number)
    return numbers
