"""The CSV file that `predict` writes. Names in it stay text when a spreadsheet opens it."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pretrain.errors import InputError
from pretrain.runs.files import make_folder, safe_write

_SURVIVES_AS_A_NUMBER = re.compile(r"0|[1-9]\d{0,10}", re.ASCII)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WOULD_BE_CONVERTED = re.compile(
    r"[-=+@'\s\uff1d\uff0b\uff0d\uff20].*"  # a formula, in full-width signs too, or our own mark
    r"|(?=.*\d)[-+\d\s.,/:%$()e]+(am|pm)?"  # 007, 1e5, 3-4, 12:30
    rf"|{_MONTH}[-/ ]?\d+|\d+[-/ ]?{_MONTH}|true|false",
    re.IGNORECASE | re.DOTALL,
)


def as_text(name: str) -> str:
    """Quotes do not stop a spreadsheet from reading =1+1 or 007; an apostrophe does. Take one off to get the name."""
    return f"'{name}" if _WOULD_BE_CONVERTED.fullmatch(name) and not _SURVIVES_AS_A_NUMBER.fullmatch(name) else name


class Table:
    def __init__(self, file: Any, path: Path) -> None:
        self.path = path
        file.write(codecs.BOM_UTF8)  # or Excel reads Japanese names in the computer's own code page
        self._writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), quoting=csv.QUOTE_NONNUMERIC)

    def add(self, rows: Iterable[Sequence[str | float]]) -> None:
        marked = [[as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
        with _explaining_failure(self.path):
            self._writer.writerows(marked)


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
