"""The rows of a table, as spreadsheets and scripts save it."""

import codecs
import csv
import io
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pretrain.data.files.contents import refuse_special
from pretrain.data.files.decode import IMAGE_EXTENSIONS
from pretrain.data.files.split_names import Split, split_in
from pretrain.data.limits import MOST_LINE_BYTES, MOST_TABLE_BYTES, MOST_TABLE_LINES
from pretrain.errors import InputError, printable, some_of

QUOTING = "Separate the cells with commas, and quote a name that holds one."
_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DELIMITERS = "\t;,"
_SAMPLE_LINES = 200
_GUESSED_FROM_LINES = 100_000  # a sorted table has one class for long
_LIKE_JAPANESE = re.compile(rb"(?<![a-z])[\x81-\x9f].(?![a-z])")  # kana or a common kanji, outside a Latin word
# By the detector's names. Where it says another, such as Korean, a short table is as likely to be in GBK.
_GUESSED = {
    "Shift_JIS": "cp932",
    "cp932": "cp932",
    "windows-1252": "cp1252",
    "windows-1251": "cp1251",
    "gb18030": "gb18030",
}


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        return max(at for at, cell in enumerate(self.cells, 1) if cell)


class TableFile(NamedTuple):
    """A table's path, and messages about it with flags that fit the command at hand."""

    path: Path
    prefix: str

    @classmethod
    def of(cls, path: Path, key: str) -> "TableFile":
        return cls(path, f"--{key}." if "." in key else "--")

    @property
    def split(self) -> Split | None:
        """As in trainLabels.csv."""
        return split_in(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.path.stem))

    def flag(self, option: str, value: str) -> str:
        return f"{self.prefix}{option}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"

    def warning(self, text: str) -> str:
        return f"warning: {self.path}: {text}"

    def ungrouped(self, column: str) -> str:
        return self.warning(
            f"images of one {column} may be both trained on and held out, which inflates the score. "
            f"To keep them together, give {self.flag('group_column', column)}"
        )

    def guess(self, text: str, option: str, value: str) -> str:
        return f"{self.path}: guessed that {text}. Confirm or change it with {self.flag(option, value)}"


def read_lines(file: TableFile, encoding: str | None) -> tuple[list[str], list[str]]:
    """And notes on how they were read."""
    _check_size(file.path)
    content = file.path.read_bytes()
    said = encoding or next((name for bom, name in _BOMS.items() if content.startswith(bom)), None)
    chosen = said or _guessed_encoding(file, content)
    fix = f"Save it as CSV UTF-8, or name its encoding: {file.flag('encoding', 'NAME')}, such as cp932 or gbk."
    try:
        text = content.decode(chosen).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"there is no encoding {chosen} to read {file.path} with. {fix}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{file.path} is not text in {said or 'a known encoding'}. {fix}")
    lines = io.StringIO(text, newline=None).readlines()
    if said or chosen == "utf-8":
        return lines, []
    what = f"it is not UTF-8 but {chosen}, which gives {_words(content, chosen)}"
    return lines, ["warning: " + file.guess(what, "encoding", chosen)]


def _guessed_encoding(file: TableFile, content: bytes) -> str:
    if content.decode(errors="ignore").encode() == content or b"\0" in content:
        return "utf-8"
    from chardetng_py import detect  # Firefox's detector

    # A few class names are too little text for any detector, so this one takes a country to lean towards. Without
    # it, a Shift-JIS or Windows-1252 table in twenty would get other classes than in 0.1.0, and its runs not resume.
    sample = _beyond_ascii(content)
    is_japanese = _LIKE_JAPANESE.search(sample) and "\ufffd" not in sample.decode("cp932", "replace")
    if (found := detect(sample, tld=b"jp" if is_japanese else b"uk")) in _GUESSED:
        return _GUESSED[found]
    choices = " or ".join(f"{file.flag('encoding', each)} ({_words(content, each)})" for each in ("gbk", found))
    raise InputError(printable(f"{file.path} is not UTF-8, and its encoding is unclear. Give {choices}."))


def _beyond_ascii(content: bytes) -> bytes:
    return b"".join(islice((line for line in io.BytesIO(content) if not line.isascii()), _GUESSED_FROM_LINES))


def _words(content: bytes, encoding: str) -> str:
    """By which a reader sees whether that is the encoding."""
    words = re.split(r'[\t\r\n,;/"]', _beyond_ascii(content).decode(encoding, "replace"))
    return some_of(dict.fromkeys(f"{word:.30}" for word in words if not word.isascii()))


def rows_of(path: Path, lines: list[str], within_cells: str | None = None) -> list[Row] | None:
    """Those that are not blank. None if nothing but spaces parts the cells. `within_cells` parts lists of labels."""
    hint = re.fullmatch(r'"?sep=([^"\n])"?\n', lines[0]) if lines else None
    if not (delimiter := hint[1] if hint else _delimiter(lines, within_cells)):
        return None
    return [row for row in _separated(path, lines[bool(hint) :], delimiter, bool(hint)) if any(row.cells)]


def rows_of_one_cell(lines: Sequence[str]) -> list[Row]:
    """A spreadsheet may have quoted it."""
    cells = map(str.strip, lines)
    unquoted = (cell[1:-1].replace('""', '"').strip() if cell[:1] == cell[-1:] == '"' else cell for cell in cells)
    return [Row(number, [cell]) for number, cell in enumerate(unquoted, 1) if cell]


def rows_with_spaces(lines: list[str], every_space: bool = False) -> list[Row]:
    """As in Caffe's lists, the last space comes before the label, unless every one parts two cells."""
    cells = (re.sub(r"^# ", "#", line).split() if every_space else line.strip().rsplit(maxsplit=1) for line in lines)
    return [Row(number, each) for number, each in enumerate(cells, 1) if each]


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
    fix = "Store a data set of that size as tar shards."
    if path.stat().st_size > MOST_TABLE_BYTES:
        raise InputError(f"{path} has over {MOST_TABLE_BYTES:,} bytes. {fix}")
    refuse_special(path)
    with open(path, encoding="latin-1") as text:  # a character for each byte
        for number, line in enumerate(iter(partial(text.readline, MOST_LINE_BYTES + 1), ""), 1):
            if number > MOST_TABLE_LINES:
                raise InputError(f"{path} has over {MOST_TABLE_LINES:,} lines. {fix}")
            if len(line) > MOST_LINE_BYTES:
                raise InputError(f"{path} has a line of over {MOST_LINE_BYTES:,} bytes. Give one row to each image.")


def _delimiter(lines: list[str], within_cells: str | None) -> str | None:
    """The one that the most lines have. Names may hold the others."""
    filled = list(islice(filter(str.strip, lines), _SAMPLE_LINES))
    sample = [
        re.sub(r'"[^"]*"', "", line) for line in [each for each in filled if not re.match(r"#\W", each)] or filled
    ]
    counts = {delimiter: sum(delimiter in line for line in sample) for delimiter in _DELIMITERS}
    best = max(counts, key=lambda delimiter: (counts[delimiter], delimiter != within_cells))
    return best if 2 * counts[best] >= max(1, len(sample)) else None
