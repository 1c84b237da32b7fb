"""The CSV file that `predict` writes. Names in it stay text when a spreadsheet opens it."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pretrain.errors import InputError
from pretrain.runs.files import make_folder, safe_write
from pretrain.spreadsheets import write_rows


class Table:
    def __init__(self, file: Any, path: Path) -> None:
        self.path = path
        file.write(codecs.BOM_UTF8)  # or Excel reads Japanese names in the computer's own code page
        self._text = codecs.getwriter("utf-8")(file, "backslashreplace")

    def add(self, rows: Iterable[Sequence[str | float]]) -> None:
        with _explaining_failure(self.path):
            write_rows(self._text, rows)


@contextmanager
def writing_table(path: Path) -> Iterator[Table]:
    """The file appears when it is whole."""
    with ExitStack() as writing:
        with _explaining_failure(path):
            make_folder(path.parent)
            table = Table(writing.enter_context(safe_write(path)), path)
        yield table
        with _explaining_failure(path):
            writing.close()


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another predict.output.") from None
