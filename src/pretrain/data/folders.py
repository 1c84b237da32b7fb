"""A folder with one folder of images for each class."""

import re
from pathlib import Path

from pretrain.data.decode import IMAGE_EXTENSIONS
from pretrain.data.files import FileSource
from pretrain.data.folder_listing import is_folder, listing_of, visible_entries
from pretrain.data.table import TABLE_ENDINGS
from pretrain.errors import InputError, some_of

_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?", re.IGNORECASE)
_LIKE_A_SPLIT = re.compile(rf"(.*[^a-z])?({_SPLIT.pattern})([^a-z].*)?", re.IGNORECASE)


class FolderSource(FileSource):
    def __init__(self, root: str | Path) -> None:
        root = Path(root)
        _refuse_wrong_level(root)
        files, others, self.empty_classes = listing_of(root)
        super().__init__(root, files, "class folders")
        if not len(self):
            raise InputError(
                f"{root} has no images in its folders. "
                f"An image's name ends in one of: {', '.join(sorted(IMAGE_EXTENSIONS))}."
            )
        left_out = {"for their place or their name's ending": others, "as folders without images": self.empty_classes}
        self.notes = [f"{root}: left out, {why}: {some_of(names)}" for why, names in left_out.items() if names]


def _refuse_wrong_level(root: Path) -> None:
    entries = visible_entries(root)
    classes = [entry.name for entry in entries if is_folder(entry)]
    if not classes:
        found = "holds files but no class folders" if entries else "is empty"
        table = next((entry.path for entry in entries if entry.name.lower().endswith(TABLE_ENDINGS)), "such as a CSV")
        raise InputError(
            f"{root} {found}. Arrange the images as {root}/CLASS/IMAGE.jpg, or name a table of their labels, {table}."
        )
    splits = [name for name in classes if _SPLIT.fullmatch(name)]
    if all(map(_LIKE_A_SPLIT.fullmatch, classes)):  # such as train2017 and val2017
        splits = classes
    if len(splits) > 1 or splits == classes:
        raise InputError(
            f"{root} holds the splits {some_of(splits)}, not classes. Name one, as in {root / splits[-1]}."
        )
