"""The folder that `shard` and `render` write into: marked as unfinished until all of it is there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pretrain.cores import usable_cores
from pretrain.data.source import Source, checksum, most_unreadable
from pretrain.errors import InputError, some_of
from pretrain.runs.files import make_folder, safe_write
from pretrain.settings.data import DataSettings

MARKER_FORMAT = 1


@dataclass(frozen=True)
class Output:
    folder: Path
    short_side: int | None = None
    max_unreadable: float = DataSettings.max_unreadable
    workers: int = usable_cores()

    def description(self, source: Source, *options: object) -> str:
        """The same for two commands that write the same files."""
        made_of = checksum(source.fingerprint(), list(source.classes), self.short_side, *options)
        return f"{len(source):,} images, {made_of}"

    def names(self) -> list[str]:
        """What is in the folder already, hidden files aside."""
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file. Choose a new folder.")
        return sorted(path.name for path in self.folder.glob("[!.]*"))

    @contextmanager
    def unfinished(self, marker: Path, description: str) -> Iterator[None]:
        """What an earlier command left is only continued if it was writing the same."""
        text = f"pretrain has not finished writing here.\nformat {MARKER_FORMAT}: {description}\n"
        if marker.exists() and marker.read_text(errors="replace") != text:
            raise InputError(
                f"{self.folder} is partly written, from other images or with other options. "
                "Repeat the first command, or choose a new folder."
            )
        make_folder(self.folder)
        with safe_write(marker) as file:
            file.write(text.encode())
        yield
        marker.unlink()

    def refuse_too_many(self, left_out: Sequence[str], images: int) -> None:
        if len(left_out) > min(images - 1, most_unreadable(self.max_unreadable, images)):
            raise InputError(
                f"{len(left_out):,} of the {images:,} images are unreadable, such as {some_of(left_out)}. "
                "Put good copies in their places, or raise --max_unreadable; the same command then continues."
            )
