"""Writes a source as a table, which is itself a source."""

import io
from collections.abc import Iterable, Iterator

from pretrain.data.labels.sets import groups_of
from pretrain.data.labels.text import list_cell
from pretrain.data.source import Source
from pretrain.data.table.labels import LIST_HEADING, OWN_HEADINGS
from pretrain.runs.spreadsheets import write_rows


def table_of(source: Source, paths: Iterable[tuple[int, str]]) -> bytes:
    """Of those images, each under that path."""
    write_rows(text := io.StringIO(), _rows(source, paths))
    return text.getvalue().encode("utf-8-sig", "surrogateescape")  # with the mark that Excel needs


def group_heading(source: Source) -> str:
    """Empty if it has no groups."""
    column = groups.column if (groups := groups_of(source)) else ""
    return column if not column or (column[0].isalpha() and column not in (*OWN_HEADINGS, LIST_HEADING)) else "group"


def _rows(source: Source, paths: Iterable[tuple[int, str]]) -> Iterator[list[str]]:
    (path_heading, label_heading), groups = OWN_HEADINGS, groups_of(source)
    headings = [path_heading, *[LIST_HEADING if source.is_multi_label else label_heading] * bool(source.classes)]
    yield headings + [group_heading(source)] * bool(groups)
    for index, path in paths:
        names = [source.classes[label] for label in source.label_set(index)] if source.classes else []
        yield [
            path,
            *([list_cell(names)] if source.is_multi_label else names),
            *([groups.name(index)] if groups else []),
        ]
