"""A validation's or a test's results by class, as a run folder keeps them."""

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.errors import InputError, printable, refuse_newer, some_of
from pretrain.runs.files import make_folder, remove_partials, safe_write
from pretrain.runs.scores import is_uneven
from pretrain.runs.spreadsheets import write_rows

BREAKDOWN_FORMAT = 1
WHOLE, CLASSES, CONFUSION = "breakdown.json", "classes.csv", "confusion.csv"
_TOO_FEW_TO_SCORE = 5
_HEADINGS = {"name": "class", "f1": "F1", "average_precision": "AP"}
_LONGEST_NAME = 40


class ClassRow(NamedTuple):
    name: str
    images: int
    predicted: int
    precision: float | None
    """In percent, like those that follow. None where there is nothing to count."""
    recall: float | None
    f1: float | None
    average_precision: float | None = None


class ShownMistake(NamedTuple):
    name: str
    labels: list[str]
    predicted: list[str]
    probability: float
    picture: str
    """A JPEG in base64, or empty."""


class Breakdown(NamedTuple):
    step: int
    classes: list[ClassRow]
    mistakes: list[ShownMistake]
    confusion: list[list[int]] | None
    """The place of a class, that of a predicted class, and a count. None with several labels an image."""
    confusion_picture: str
    """A PNG in base64."""

    @property
    def columns(self) -> tuple[str, ...]:
        return ClassRow._fields if self.confusion is None else ClassRow._fields[:-1]

    def table(self, most: int) -> list[list[str]]:
        """The headings, then all classes, or else those with the lowest F1."""
        rows = self.classes
        if len(rows) > most:
            rows = sorted((row for row in rows if row.images), key=lambda row: (row.f1, -row.images))[:most]
        cells = [[_cell(value) for value in row[: len(self.columns)]] for row in rows]
        return [[_HEADINGS.get(name, name) for name in self.columns], *cells]

    def lines(self, most: int) -> list[str]:
        table = [[printable(name)[:_LONGEST_NAME], *rest] for name, *rest in self.table(most)]
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in table]
        return lines + [f"(the {len(table) - 1} lowest by F1, of {len(self.classes):,})"] * (len(self.classes) > most)

    def baseline(self) -> str:
        """None is needed where all classes have the same size."""
        present = [row for row in self.classes if row.images]
        if self.confusion is None or len({row.images for row in present}) < 2:
            return ""
        largest = max(present, key=lambda row: row.images)
        top1 = largest.images / sum(row.images for row in present)
        return f"always answering {printable(largest.name)} scores top-1 {top1:.2%}  balanced {1 / len(present):.2%}"

    def warnings(self) -> Iterator[str]:
        present = [row for row in self.classes if row.images]
        if never := [row.name for row in present if not row.predicted]:
            yield f"never predicted: {len(never):,} of {len(present):,} classes ({some_of(never)})"
        if absent := [row.name for row in self.classes if not row.images]:
            yield f"no images to score: {len(absent):,} of {len(self.classes):,} classes ({some_of(absent)})"
        few = [row.name for row in present if row.images < _TOO_FEW_TO_SCORE]
        if few and is_uneven([row.images for row in present]):
            yield f"scored on under {_TOO_FEW_TO_SCORE} images each, so means over classes are rough: {some_of(few)}"

    def keep_in(self, folder: Path) -> None:
        """The tables are for people. Programs read the one file that is written last."""
        make_folder(folder)
        remove_partials(folder)
        rows = [["" if each is None else each for each in row[: len(self.columns)]] for row in self.classes]
        _write_table(folder / CLASSES, [("class", *self.columns[1:]), *rows])
        if self.confusion is not None:
            named = [(self.classes[label].name, self.classes[taken].name, n) for label, taken, n in self.confusion]
            _write_table(folder / CONFUSION, [("class", "predicted", "images"), *named])
        with safe_write(folder / WHOLE) as file:
            file.write(json.dumps({"format": BREAKDOWN_FORMAT, **self._asdict()}).encode())

    @classmethod
    def read(cls, folder: Path, step: int | None) -> "Breakdown | None":
        """None unless it is of that step. After a rollback it may be of one that was abandoned."""
        with suppress(FileNotFoundError):
            record = json.loads((folder / WHOLE).read_bytes())
            refuse_newer("it", record["format"], BREAKDOWN_FORMAT)
            if record["step"] == step:
                rows, mistakes = _rows(ClassRow, record["classes"]), _rows(ShownMistake, record["mistakes"])
                return cls(record["step"], rows, mistakes, record["confusion"], record["confusion_picture"])
        return None

    @classmethod
    def remove_unless_of(cls, folder: Path, step: Any) -> None:
        """The tables do not show their step, so those of an abandoned one would pass for the run's."""
        with suppress(InputError, ValueError, LookupError, TypeError):
            if not cls.read(folder, step):
                for name in (CLASSES, CONFUSION, WHOLE):
                    (folder / name).unlink(missing_ok=True)


def _rows(kind: Any, rows: list[list[Any]]) -> list[Any]:
    types = [list if hint == list[str] else hint for hint in kind.__annotations__.values()]
    if not all(all(map(isinstance, row, types)) for row in rows):
        raise TypeError
    return [*map(kind._make, rows)]


def _cell(value: Any) -> str:
    return "-" if value is None else format(value, {int: ",", float: ".1f"}.get(type(value), ""))


def _write_table(path: Path, rows: Sequence[Sequence[Any]]) -> None:
    write_rows(text := io.StringIO(), rows)
    with safe_write(path) as file:
        file.write(codecs.BOM_UTF8 + text.getvalue().encode(errors="backslashreplace"))
