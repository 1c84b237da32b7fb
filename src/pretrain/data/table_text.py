"""The rows of a table, as spreadsheets and scripts save it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pretrain.data.contents import chunks_of
from pretrain.data.decode import IMAGE_EXTENSIONS
from pretrain.data.limits import MOST_LINE_BYTES, MOST_TABLE_BYTES, MOST_TABLE_LINES
from pretrain.errors import InputError

_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DELIMITERS = "\t;,"
_SAMPLE_LINES = 200
_LONE_IN_A_WORD = re.compile(r"(?<=[A-Za-z])[^\0-\x7f](?![^\0-\x7f])|(?<![^\0-\x7f])[^\0-\x7f](?=[a-z])")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path, encoding: str | None = None) -> tuple[list[Row], list[str]]:
    """The rows that are not blank, and notes on how they were read."""
    text, notes = _text_of(path, encoding)
    hint = re.match(r'"?sep=([^"\r\n])"?\r?\n', text)
    lines = io.StringIO(text[hint.end() :] if hint else text, newline=None).readlines()
    delimiter, skipped = (hint[1], 1) if hint else (_delimiter(lines), 0)
    if delimiter is None:  # Caffe's lists: a path, a space and the label
        rows = [Row(number, line.strip().rsplit(maxsplit=1)) for number, line in enumerate(lines, 1) if line.strip()]
    else:
        rows = list(_separated(path, lines, delimiter, skipped))
    return [row for row in rows if any(row.cells)], notes


def _separated(path: Path, lines: list[str], delimiter: str, skipped: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    # A note may have several lines. One that goes on like a row has swallowed it.
    like_a_row = re.compile(rf"\n.*({re.escape(delimiter)}\S|\.({'|'.join(IMAGE_EXTENSIONS)})\b)", re.IGNORECASE)
    try:
        for cells in filter(None, reader):
            if any("\n" in cell and like_a_row.search(cell) for cell in cells):
                raise InputError(f"{path}: a quote is left open up to line {reader.line_num + skipped}. Close it.")
            yield Row(reader.line_num + skipped, [cell.strip() for cell in cells])
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num + skipped}: {error}. Is a quote left open above?") from None


def _check_size(path: Path) -> None:
    """In little memory, before the table is read whole."""
    fix = "A set of that size belongs in shards."
    if path.stat().st_size > MOST_TABLE_BYTES:
        raise InputError(f"{path} has over {MOST_TABLE_BYTES:,} bytes. {fix}")
    feeds = returns = open_line = 0
    for chunk in chunks_of(path, decompress=False):  # no longer than a line may be
        feeds, returns = feeds + chunk.count(b"\n"), returns + chunk.count(b"\r")
        if max(feeds, returns) > MOST_TABLE_LINES:
            raise InputError(f"{path} has over {MOST_TABLE_LINES:,} lines. {fix}")
        chunk = chunk.replace(b"\r", b"\n")
        if open_line + len(chunk.partition(b"\n")[0]) > MOST_LINE_BYTES:
            raise InputError(f"{path} has a line of over {MOST_LINE_BYTES:,} bytes. Give it one row for each image.")
        open_line = len(chunk) - chunk.rfind(b"\n") - 1 + (0 if b"\n" in chunk else open_line)


def _text_of(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    _check_size(path)
    content = path.read_bytes()
    certain = encoding or next((name for bom, name in _BOMS.items() if content.startswith(bom)), None)
    for guess in [certain] if certain else ["utf-8", "cp932", "cp1252"]:
        with suppress(UnicodeError, LookupError):
            text = content.decode(guess)
            if "\0" in text or (not certain and guess == "cp932" and _is_misread_as_japanese(text)):
                continue
            is_sure = certain or guess == "utf-8"
            return text, [] if is_sure else [f"{path} is not UTF-8, and is read as {guess}"]
    raise InputError(f"{path} is not text in {certain or 'a known encoding'}. Save it as CSV UTF-8.")


def _is_misread_as_japanese(text: str) -> bool:
    """Western accents and apostrophes, which lie above this byte, turn into lone kanji within Latin words."""
    return any(lone.encode("cp932")[0] > 0x90 for lone in _LONE_IN_A_WORD.findall(text))


def _delimiter(lines: list[str]) -> str | None:
    """The one that the most lines have. Names may hold the others."""
    sample = [re.sub(r'"[^"]*"', "", line) for line in islice(filter(str.strip, lines), _SAMPLE_LINES)]
    counts = {delimiter: sum(delimiter in line for line in sample) for delimiter in _DELIMITERS}
    best = max(counts, key=lambda delimiter: counts[delimiter])
    return best if 2 * counts[best] >= max(1, len(sample)) else None
