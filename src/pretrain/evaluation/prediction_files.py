"""The files that `predict` writes: a CSV table, or a NumPy array with the names of its rows and columns."""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pretrain.data.source import Source, class_of
from pretrain.errors import InputError
from pretrain.host.paths import OTHER_FORMATS
from pretrain.runs.files import make_folder, safe_write
from pretrain.runs.spreadsheets import write_rows
from pretrain.settings.schema import PredictSettings

Cells = list[str | float]


class Row(NamedTuple):
    place: int
    values: Cells | np.ndarray
    """Empty if there is a problem."""
    problem: str


class Destination:
    def __init__(self, settings: PredictSettings) -> None:
        self.path = path = Path(os.path.abspath(os.path.expanduser(settings.output)))
        ending = path.suffix.lower()
        self.is_array = ending == ".npy"
        if ending in OTHER_FORMATS | {".html", ".htm", ".md"} and not self.is_array:
            raise InputError(f"predict.output {path}: predict writes no {ending}. End the name in .csv or .npy.")
        is_clear = ending in ("", ".csv", ".txt", ".npy")
        self.notes = [] if is_clear else [f"{path.name} will hold CSV. For an array, end predict.output in .npy"]
        self.file_names, self.class_names = path.with_suffix(".files.csv"), path.with_suffix(".classes.csv")
        self._beside = [self.file_names, self.class_names] if self.is_array else []
        for each in (path, *self._beside):
            if each.exists() and not each.is_file():
                raise InputError(f"{each} is not a plain file. Choose another predict.output, such as predictions.csv.")
            if each.exists() and not settings.overwrite:
                raise InputError(f"{each} exists. Choose another predict.output, or add --predict.overwrite.")

    @contextmanager
    def writing(self, source: Source, columns: list[str], classes: list[str]) -> Iterator[Callable[[list[Row]], None]]:
        """Gives the function that adds rows. The files appear when they are whole."""
        listed = [] if self.is_array else columns
        blank = np.full(len(columns), np.nan)

        def line(row: Row) -> Cells:
            label = [class_of(source, row.place)] if source.classes else []
            cells = row.values if listed and not row.problem else [""] * len(listed)
            return [source.name_of(row.place), *label, *cells, row.problem]

        def add(rows: list[Row]) -> None:
            with self._explaining_failure():
                table(map(line, rows))
                if self.is_array:
                    array.write(np.array([blank if row.problem else row.values for row in rows], "<f4").tobytes())

        with ExitStack() as files:
            with self._explaining_failure():
                make_folder(self.path.parent)
                table = _table_in(files.enter_context(safe_write(self.file_names if self.is_array else self.path)))
                table([["file", *(["label"] if source.classes else []), *listed, "error"]])
                if self.is_array:
                    if classes:
                        _table_in(files.enter_context(safe_write(self.class_names)))(
                            [each] for each in ["class", *classes]
                        )
                    array = files.enter_context(safe_write(self.path, self._remove_old_names))
                    header = {"descr": "<f4", "fortran_order": False, "shape": (len(source), len(columns))}
                    np.lib.format.write_array_header_1_0(array, header)
            yield add
            with self._explaining_failure():
                files.close()

    def _remove_old_names(self) -> None:
        """Just before the array is replaced, so that no kill leaves it beside the names of another."""
        for each in self._beside:
            each.unlink(missing_ok=True)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}. Choose another predict.output.") from None


def _table_in(file: Any) -> Callable[[Iterable[Sequence[str | float]]], None]:
    file.write(codecs.BOM_UTF8)  # or Excel reads Japanese names in the computer's own code page
    return partial(write_rows, codecs.getwriter("utf-8")(file, "backslashreplace"))
