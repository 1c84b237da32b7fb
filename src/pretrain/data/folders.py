"""A folder with one folder of images for each class."""

from functools import partial
from pathlib import Path

from pretrain.data.decode import FIRST_EXTENSIONS, HEIC_EXTENSIONS, IMAGE_EXTENSIONS, plugin_notes
from pretrain.data.files import FileSource
from pretrain.data.folder_listing import listing_of
from pretrain.data.outputs import is_output
from pretrain.data.split_names import Split, names_of, split_in, split_named
from pretrain.data.tree import BrokenLinksError, is_folder, may_be_a_lost_folder, visible_entries
from pretrain.data.unfinished import refuse_unfinished
from pretrain.errors import InputError, some_of
from pretrain.paths import user_path
from pretrain.settings.tables import TABLE_ENDINGS


class FolderSource(FileSource):
    def __init__(self, root: str | Path, split: Split = "train", extensions: frozenset[str] = IMAGE_EXTENSIONS) -> None:
        """`split` only says which folder to suggest, should the root hold splits instead of classes."""
        root = user_path(root)
        refuse_unfinished(root)
        _refuse_wrong_level(root, split)
        files, others, self.empty_classes, broken_links, outputs, found = listing_of(root, frozenset(extensions))
        super().__init__(root, files, "class folders")
        self.other_files = others
        left_out = {
            "for their place or their name's ending": others,
            "as folders without images": self.empty_classes,
            "as pretrain's own output": outputs,
        }
        self.notes = [f"{root}: left out, {why}: {some_of(names)}" for why, names in left_out.items() if names]
        self.notes += (advice := plugin_notes(others))
        self.earlier_readings = {
            f"leaves out the .{', .'.join(sorted(lacking))} files of {root}": partial(FolderSource, root, split, fewer)
            for fewer in (extensions - HEIC_EXTENSIONS, FIRST_EXTENSIONS)
            if (lacking := set(found) - fewer)
        }
        if broken_links:
            raise BrokenLinksError([str(root / link) for link in broken_links], self if len(self) else None)
        if not len(self):
            raise InputError(
                f"{root} has no images in its folders. "
                f"An image's name ends in one of: {', '.join(sorted(extensions))}."
                + "".join(f"\n{line}" for line in advice)
            )


def _refuse_wrong_level(root: Path, split: Split) -> None:
    entries = visible_entries(root)
    classes = [entry.name for entry in entries if is_folder(entry) or may_be_a_lost_folder(entry)]
    classes = [name for name in classes if not (split_in(name) and is_output(root / name))]  # a run named test
    if not classes:
        found = "holds files but no class folders" if entries else "is empty"
        table = next((entry.path for entry in entries if entry.name.lower().endswith(TABLE_ENDINGS)), "such as a CSV")
        advice = "".join(f"\n{line}" for line in plugin_notes(entry.name for entry in entries))
        raise InputError(
            f"{root} {found}. Arrange the images as {root}/CLASS/IMAGE.jpg, or name a table of their labels, {table}."
            + advice
        )
    named = [name for name in classes if split_named(name)]
    alike = [name for name in classes if split_in(name)]  # train2017 and val2017, but also test_tube and bullet_train
    are_splits = len(set(map(split_in, alike))) > 1 and len(alike) >= len(classes) - 1
    if len(named) > 1 or are_splits or (alike == classes and len(classes) == 1):
        example = root / (names_of(split, alike) or alike)[0]
        raise InputError(f"{root} holds the splits {some_of(alike)}, not classes. Name one, as in {example}.")
