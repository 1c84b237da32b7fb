"""Which rows of a table are its headings, and which are no samples at all."""

import re
from itertools import takewhile

from pretrain.data.files.decode import is_image_name
from pretrain.data.table.columns import are_usual_headings, column_of
from pretrain.data.table.images import ImageSearch, path_in, spread
from pretrain.data.table.text import QUOTING, Row, TableFile
from pretrain.errors import InputError, some_of

_TOP_ROWS = 50
_UNLIKE_AN_ID = re.compile(r"[\s#:=]|^\D*$")
_LIKE_A_FILE = re.compile(r"\S+\.[A-Za-z]\w{1,4}")
_FEW_ROWS = 20


def headings_and_body(file: TableFile, rows: list[Row], images: ImageSearch) -> tuple[list[str], list[Row], list[str]]:
    """Also returns notes. Headings that are repeated, as in tables that were joined, are not among the body."""
    if not rows:
        raise InputError(f"{file.path} is empty. Give it one row for each image: its path, then any label.")
    titles = _title_rows(rows)
    notes = [f"{file.path}: skipped lines above the table: {some_of(map(_text_of, rows[:titles]))}"] * bool(titles)
    rows = rows[titles:]
    if _begins_with_a_sample(rows, images):
        return [], rows, notes
    first = rows[0].cells
    if not (body := [row for row in rows if [cell.lstrip("\ufeff") for cell in row.cells] != first]):
        raise InputError(
            f"{file.path} has headings but no rows. Give it one row for each image: its path, then any label."
        )
    if not are_usual_headings(first):
        notes.append(f"{file.path}: taken as column headings: {_text_of(rows[0])}")
    return first, body, notes


def samples_among(file: TableFile, rows: list[Row], path_at: int, images: ImageSearch) -> tuple[list[Row], list[str]]:
    """Without totals and comments: rows that name no file, nor look as if they did. A missing image is a sample."""
    paths = column_of(rows, path_at)
    has_endings = 2 * sum(map(is_image_name, probes := spread(paths))) >= len(probes)
    sign = _comment_sign(paths)
    odd = {
        at: path
        for at, path in enumerate(paths)
        if path.startswith(sign)
        or (not (is_image_name(path) or _LIKE_A_FILE.fullmatch(path)) if has_endings else _UNLIKE_AN_ID.search(path))
    }
    if not odd:
        return rows, []
    places = images.places([(path_in(path), "") for path in spread(list(filter(None, paths)))])
    odd_files = any(place.holds(path_in(path)) for path in spread(list(odd.values())) for place in places)
    if not has_endings and (odd_files or 2 * len(odd) > len(rows)):  # so that is how its images are named
        odd = {at: path for at, path in odd.items() if path.startswith(sign) or not path}
    absent = {at for at, path in odd.items() if not any(place.holds(path_in(path)) for place in places)}
    samples, others = [row for at, row in enumerate(rows) if at not in absent], [rows[at] for at in sorted(absent)]
    uncommented = [row for row in others if not row.cells[0].startswith(sign)]
    for row in uncommented:
        if any(map(is_image_name, " ".join(row.cells).split())) and row.width > 1:
            raise InputError(f"{file.path}:{row.line} has no path in column {path_at + 1}. {QUOTING}")
    listed = some_of(f"line {row.line} ({_text_of(row)})" for row in others)
    if not samples or len(uncommented) > max(_FEW_ROWS, len(rows) // _FEW_ROWS):
        raise InputError(f"{file.path} has many rows that name no image: {listed}. Correct or remove them.")
    return samples, [file.warning(f"left out rows that name no image: {listed}")] * bool(others)


def _title_rows(rows: list[Row]) -> int:
    """Comments and lone cells, or whatever stands above usual headings."""

    sign = _comment_sign(column_of(rows[:_TOP_ROWS], 0))

    def is_comment(row: Row) -> bool:
        return row.cells[0].startswith(sign)

    def is_title(row: Row) -> bool:
        return (sum(map(bool, row.cells)) == 1 or is_comment(row)) and not any(map(is_image_name, row.cells))

    titles = len(list(takewhile(is_title, rows)))
    # Without endings a sample cannot be told from a title, and headings further down may be those of a second table.
    first_image = next(
        (at for at, row in enumerate(rows[:_TOP_ROWS]) if any(map(is_image_name, row.cells))), titles + 1
    )
    for at, row in enumerate(rows[:first_image]):
        if are_usual_headings(row.cells, least=2) and not (is_comment(row) and row.width < rows[-1].width):
            return at
    if not 0 < titles < len(rows):
        return 0
    last, below = rows[titles - 1 : titles + 1]
    are_headings = is_comment(last) and len(last.cells) == len(below.cells) and not are_usual_headings(below.cells)
    heads_a_list = len(below.cells) == 1 and are_usual_headings(last.cells)
    return titles - (are_headings or heads_a_list)  # numpy writes headings as a comment


def _begins_with_a_sample(rows: list[Row], images: ImageSearch) -> bool:
    first, below = rows[0].cells, rows[1:_TOP_ROWS]
    # With endings, the heading "image" does not stand for image.jpg.
    has_endings = any(is_image_name(cell) for row in [*below[:3], rows[-1]] for cell in row.cells)
    cells = [(path_in(cell), "") for cell in first if cell]
    if any(map(is_image_name, first)) or images.usual_places(cells, has_endings):
        return True
    if has_endings or are_usual_headings(first, least=2):
        return False
    if images.places(cells):
        return True
    # So its image is missing, or these are headings.
    if below and sorted(first) == list(map(str, range(len(first)))):  # as pandas numbers columns
        return all(map(str.isdecimal, below[0].cells))
    others = [row.cells for row in below if row.cells != first]
    is_like_others = any(a and a == b for each in others for a, b in zip(first, each, strict=False))
    return any(map(str.isdecimal, first)) or (is_like_others and not are_usual_headings(first))


def _comment_sign(cells: list[str]) -> str:
    """Images and classes may be called #1 and #2."""
    return "# " if 2 * sum(bool(re.match(r"#\w", cell)) for cell in cells) > len(cells) else "#"


def _text_of(row: Row) -> str:
    return f"{', '.join(filter(None, row.cells)):.60}"
