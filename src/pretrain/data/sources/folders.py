"""A folder of images: with a folder for each class or, where no labels are needed, in any arrangement."""

import math
from functools import partial
from pathlib import Path

from pretrain.data.files.decode import (
    ARRAY_EXTENSIONS,
    FIRST_EXTENSIONS,
    HEIC_EXTENSIONS,
    IMAGE_EXTENSIONS,
    is_array_name,
    is_image_name,
    plugin_notes,
)
from pretrain.data.files.outputs import is_output, refuse_unfinished
from pretrain.data.files.split_names import Split, names_of, split_in, split_named
from pretrain.data.files.tree import BrokenLinksError, is_folder, may_be_a_lost_folder, visible_entries
from pretrain.data.source import NoLabelsError
from pretrain.data.sources.image_files import FileSource
from pretrain.data.sources.listing import Listing, listing_of, was_listed
from pretrain.errors import InputError, some_of
from pretrain.host.paths import user_path
from pretrain.settings.tables import TABLE_ENDINGS

_STRAY_SHARE = 0.05


class FolderSource(FileSource):
    def __init__(
        self,
        root: str | Path,
        split: Split = "train",
        extensions: frozenset[str] = IMAGE_EXTENSIONS,
        needs_labels: bool = True,
    ) -> None:
        """`split` is what the images are for. Unless labels are needed, only neat class folders give any."""
        root = user_path(root)
        refuse_unfinished(root)
        if needs_labels or not was_listed(root):
            _refuse_wrong_level(root, split, needs_labels)
        listing = listing_of(root, frozenset(extensions))
        if not len(listing.everything.labels) and any(map(is_array_name, listing.others)):
            listing = listing_of(root, ARRAY_EXTENSIONS)
        files, everything = listing.in_classes, listing.everything
        loose = range(len(files.labels), len(everything.labels))
        # A validation set may lack classes.
        is_for_training = (split_in(root.name) or split) == "train"
        has_one_class = is_for_training and len(files.classes) == 1
        if needs_labels or not (loose or has_one_class or (is_for_training and listing.empty_classes)):
            super().__init__(root, files, "class folders")
            self.other_files = [*map(everything.name, loose), *listing.others]
            self.empty_classes = listing.empty_classes
            self.has_doubtful_labels = has_one_class or len(loose) > math.ceil(_STRAY_SHARE * len(self))
        else:
            super().__init__(root, everything, "a folder")
            self.other_files = listing.others
        left_out = {
            f"files {'outside class folders or ' * bool(self.classes)}without an image's extension": self.other_files,
            "folders without images": self.empty_classes,
            "pretrain's own output": listing.outputs,
        }
        self.notes = [f"{root}: left out {what}: {some_of(names)}" for what, names in left_out.items() if names]
        self.notes += (advice := plugin_notes(listing.others))
        self.notes += [] if needs_labels else _notes_without_labels(root, listing, split, bool(self.classes))
        reopen = partial(FolderSource, root, split, needs_labels=needs_labels)
        self.earlier_readings = {
            f"leaves out the .{', .'.join(sorted(lacking))} files of {root}": partial(reopen, fewer)
            for fewer in (extensions - HEIC_EXTENSIONS, FIRST_EXTENSIONS)
            if (lacking := set(listing.extensions) - fewer - ARRAY_EXTENSIONS)
        }
        if listing.broken_links:
            raise BrokenLinksError([str(root / link) for link in listing.broken_links], self if len(self) else None)
        if loose and not len(self):
            raise NoLabelsError(f"{root} has no images in its folders. Arrange them as {root}/CLASS/IMAGE.jpg.")
        if not len(self):
            raise InputError(
                f"{root} has no images{' in its folders' * needs_labels}. "
                f"An image's name ends in one of: {', '.join(sorted(extensions | ARRAY_EXTENSIONS))}."
                + "".join(f"\n{line}" for line in advice)
            )


def _notes_without_labels(root: Path, listing: Listing, split: Split, has_classes: bool) -> list[str]:
    notes = []
    if not has_classes and len(listing.in_classes.classes) > 1:
        odd = "some images lie outside them" if not listing.empty_classes else "some of them hold no images"
        notes.append(f"{root}: all its images are taken. Its folders are not read as classes, since {odd}")
    held = [name for name in listing.folders if split_named(Path(name).name) in ("val", "test")]
    if held and split == "train":
        notes.append(f"warning: {root}: training takes the images of {some_of(held)} too. Do not evaluate on them")
    return notes


def _refuse_wrong_level(root: Path, split: Split, needs_labels: bool) -> None:
    entries = visible_entries(root)
    classes = [entry.name for entry in entries if is_folder(entry) or may_be_a_lost_folder(entry)]
    classes = [name for name in classes if not (split_in(name) and is_output(root / name))]  # a run named test
    if needs_labels and not classes:
        found = "holds files but no class folders" if entries else "is empty"
        table = next((entry.path for entry in entries if entry.name.lower().endswith(TABLE_ENDINGS)), "labels.csv")
        advice = "".join(f"\n{line}" for line in plugin_notes(entry.name for entry in entries))
        has_images = any(is_image_name(each.name) or is_array_name(each.name) for each in entries)
        raise (NoLabelsError if has_images else InputError)(
            f"{root} {found}. Arrange the images as {root}/CLASS/IMAGE.jpg, or give a table of their labels, such as "
            f"{table}.{advice}"
        )
    named = [name for name in classes if split_named(name)]
    alike = [name for name in classes if split_in(name)]  # train2017 and val2017, but also test_tube and bullet_train
    are_splits = len(set(map(split_in, alike))) > 1 and len(alike) >= len(classes) - 1
    if len(named) > 1 or are_splits or (needs_labels and alike == classes and len(classes) == 1):
        example = root / (names_of(split, alike) or alike)[0]
        raise InputError(
            f"{root} holds the splits {some_of(alike)}{', not classes' * needs_labels}. Name one, as in {example}."
        )
