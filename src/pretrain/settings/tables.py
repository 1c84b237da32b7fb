"""A table as a source, with what its file does not say: `{table: labels.csv, root: images}`."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from pretrain.errors import suggest

SOURCES = ("data.train", "data.val", "data.test", "predict.images", "probe.train", "probe.val")
TABLE_ENDINGS = (".csv", ".tsv", ".txt")
PARQUET_ENDINGS = (".parquet", ".pq")
TABLE_CLASS = "pretrain.data.table.TableSource"
TABLE_OPTIONS = {
    "root": "the folder that the image paths are relative to",
    "ending": "a file extension to add to each image path, such as .jpg",
    "path_column": "the column with the image paths, or in Parquet with the images, by name or by number from 1",
    "label_column": "the column with the labels, by name or by number from 1",
    "label_separator": "for multi-label data in one column: what separates the labels, such as ';', '|', ',' or space",
    "label_columns": "for multi-label data with a 0/1 column for each class: their names, as cat,dog or FIRST..LAST",
    "minus_one": "what a -1 (uncertain) in label_columns counts as: 0 or 1",
    "group_column": "a column such as the patient, whose groups data.held_out_share never splits",
    "split_column": "the column that says which split a row is in, such as train or val",
    "split_values": "take only the rows with these values in split_column, such as val or 0,1,2; or all",
    "encoding": "the text encoding of the file, such as cp932, gbk or cp1251",
}
_IN_A_CELL, _IN_COLUMNS = ("label_column", "label_separator"), ("label_columns", "minus_one")


def table_in(source: Any) -> dict[str, Any] | None:
    """The arguments of TableSource, in whichever of the three ways a source names a table."""
    if isinstance(source, str):
        return {"table": source} if source.lower().endswith(TABLE_ENDINGS) else None
    if isinstance(source, dict) and source.keys() == {"class_path", "init_args"}:
        source = source["init_args"] if source["class_path"] == TABLE_CLASS else None
    if not isinstance(source, dict) or not source.get("table") or any(problems_of(source)):
        return None
    return {name: _text(value) for name, value in source.items() if value is not None}


def has_table_options(source: Any) -> bool:
    return isinstance(source, dict) and "class_path" not in source and bool(source.keys() & {"table", *TABLE_OPTIONS})


def problems_of(options: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each option that is wrong, and what follows its key in a message."""
    for name, value in options.items():
        if name not in ("table", *TABLE_OPTIONS):
            yield name, f"is no setting of a table, which has {', '.join(TABLE_OPTIONS)}.{suggest(name, TABLE_OPTIONS)}"
        elif isinstance(value, dict) or (isinstance(value, list) and name not in ("split_values", "label_columns")):
            yield name, "must be text. Put it in quotes."
        elif value in ("", []):
            yield name, "is empty. Is a shell variable not set?"
        elif name == "minus_one" and value is not None and str(value) not in ("0", "1"):
            yield name, "must be 0, for absent, or 1, for present."
        elif name in ("label_column", "label_separator") and value is not None and options.get("label_columns"):
            yield name, "is for labels in one column, and label_columns for a column for each class. Give one."


def with_options(source: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options go over those that the source has."""
    given = table_in(source) or ({"table": source} if isinstance(source, str) else source)
    return {**given, **options} if isinstance(given, dict) else options


def like_training(source: Any, train: Any) -> Any:
    """Another split of data.train's table is read in the same way, and need not name it again.

    Another table takes over how several labels are written, or which of a Parquet set's are meant.
    """
    shared = table_in(train) if has_table_options(train) or has_table_options(source) else None
    if isinstance(train, str) and has_table_options(source):  # a Parquet set's folder has no ending to tell it by
        shared = {"table": train}
    if shared and (isinstance(source, str) or has_table_options(source)):
        shared.pop("split_values", None)
        if (merged := shared | with_options(source, {}))["table"] == shared["table"]:
            return merged
        own, name = with_options(source, {}), str(merged["table"]).lower()
        is_alike = name.endswith(TABLE_ENDINGS) and shared.keys() & {*_IN_A_CELL[1:], *_IN_COLUMNS}
        if is_alike or (name.endswith(PARQUET_ENDINGS) and not shared["table"].lower().endswith(TABLE_ENDINGS)):
            ways = [way for way in (_IN_A_CELL, _IN_COLUMNS) if own.keys() & set(way)] or [_IN_A_CELL, _IN_COLUMNS]
            if inherited := {option: shared[option] for way in ways for option in way if option in shared}:
                return inherited | own
    return source


def items_of(text: str) -> list[str]:
    """Of an option that takes a list."""
    return [item.strip() for item in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])]


def _text(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    csv.writer(line := io.StringIO(), lineterminator="").writerow(map(str, value))  # a heading may hold a comma
    return line.getvalue()
