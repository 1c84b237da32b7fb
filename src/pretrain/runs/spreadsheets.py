"""CSV whose names stay text when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any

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


def write_rows(file: Any, rows: Iterable[Sequence[str | float]]) -> None:
    marked = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(marked)
