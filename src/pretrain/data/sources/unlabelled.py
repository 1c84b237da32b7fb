"""Images to predict on: a source, a plain folder or one file."""

import os
from contextlib import suppress
from pathlib import Path

from pretrain.augment.views import Picture
from pretrain.data.files.decode import is_array_name, is_image_name, plugin_notes
from pretrain.data.files.tree import BrokenLinksError, files_below, may_be_a_lost_folder, visible_entries
from pretrain.data.opening import open_source
from pretrain.data.parquet.naming import parquet_files
from pretrain.data.shards.naming import is_shard_name
from pretrain.data.source import NoLabelsError, Source
from pretrain.data.sources.image_files import picture_at, read_image_file
from pretrain.errors import InputError, some_of
from pretrain.host.paths import natural_order, user_path
from pretrain.settings.data import SourceSetting


class LooseImages(Source):
    """Image files that belong to no class."""

    classes = ()

    def __init__(self, files: list[str]) -> None:
        is_taken = is_image_name if any(map(is_image_name, files)) else is_array_name
        self.files = list(filter(is_taken, files))
        if others := [file for file in files if not is_taken(file)]:
            self.notes = [f"left out files without an image's extension: {some_of(others)}", *plugin_notes(others)]

    def __len__(self) -> int:
        return len(self.files)

    def picture(self, index: int) -> Picture:
        return picture_at(self.files[index])

    def stored(self, index: int) -> bytes:
        return read_image_file(self.files[index])

    def kind(self) -> str:
        return "unlabelled"

    def name_of(self, index: int) -> str:
        return self.files[index]


def open_images(setting: SourceSetting, key: str) -> Source:
    """A folder with images directly in it is taken as unlabelled, with all the folders below it."""
    if isinstance(setting, str):
        try:
            path = user_path(setting)
            if os.path.isfile(path) and (is_image_name(path.name) or is_array_name(path.name)):
                return LooseImages([os.path.expanduser(setting)])
            names = [entry.name for entry in visible_entries(path)] if os.path.isdir(path) else []
            # Beside class folders, an array is more likely their labels or features.
            has_arrays = any(map(is_array_name, names)) and not any(os.path.isdir(path / name) for name in names)
            is_loose = (has_arrays or any(map(is_image_name, names))) and not any(map(is_shard_name, names))
            if is_loose and not parquet_files(setting, key):
                return LooseImages(_loose_files(path))
        except OSError as error:
            raise InputError(f"{key}: cannot read {error.filename}: {error.strerror}.") from None
    with suppress(NoLabelsError):
        return open_source(setting, key)
    return open_source(setting, key, needs_labels=False)


def _loose_files(folder: Path) -> list[str]:
    entries = dict(files_below(folder))
    if broken := [entry.path for entry in entries.values() if may_be_a_lost_folder(entry)]:
        raise BrokenLinksError(broken)
    return [entries[name].path for name in sorted(entries, key=lambda name: [*map(natural_order, name.split("/"))])]
