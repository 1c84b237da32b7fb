"""The column that says which images belong together, such as those of one patient."""

from collections.abc import Sequence

from pretrain.data.labels.sets import Groups
from pretrain.data.labels.text import look_alikes, whole_number
from pretrain.data.table.columns import Columns, column_of
from pretrain.data.table.labels import is_label
from pretrain.data.table.splits import Selection
from pretrain.data.table.text import Row
from pretrain.errors import InputError, counted, some_of

FILL_THE_GROUP = "Fill it in. Give an image that belongs to no group a value of its own."


def groups_in(columns: Columns, part: Selection, at: int, images: Sequence[int]) -> tuple[Groups, list[str]]:
    """And warnings. `images` has the image of each row."""
    file, column = columns.file, columns.name(at)
    of_image: dict[int, str] = {}
    for row, image, name in zip(part.rows, images, map(whole_number, column_of(part.rows, at)), strict=True):
        if not is_label(name):
            raise InputError(f"{file.path}:{row.line} has no {column}. {FILL_THE_GROUP}")
        if of_image.setdefault(image, name) != name:
            raise InputError(f"{file.path}:{row.line} puts its image in another {column} than a row above. Keep one.")
    names, warnings = set(of_image.values()), []
    if shared := sorted(names.intersection(map(whole_number, column_of(part.others, at)))):
        what = f"{counted(len(shared), 'group')} of the column {column} also in another split"
        warnings.append(f"{what}, which inflates its score: {some_of(shared)}")
    if alike := sorted(look_alikes(names)):
        warnings.append(f"spelt almost alike, but taken as different groups: {some_of(alike)}")
    return Groups.of(column, list(of_image.values())), list(map(file.warning, warnings))


def ungrouped_warning(columns: Columns, rows: list[Row], at: int) -> str:
    """For a column that is headed like groups. Empty if it has none."""
    return columns.file.ungrouped(columns.name(at)) if 1 < len(set(column_of(rows, at))) < len(rows) else ""
