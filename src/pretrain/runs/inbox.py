"""Notes to the process that holds a run: the one part of its folder that others write to."""

import fnmatch
import json
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from pretrain.runs.files import make_folder, safe_write

Note = dict[str, Any]
NOTE_FILES = "[0-9a-f]" * 16 + ".json"
"""No other file in an inbox is obeyed, or removed."""


def leave_note(inbox: Path, note: Note) -> None:
    make_folder(inbox)
    with safe_write(inbox / f"{secrets.token_hex(8)}.json") as file:
        file.write(json.dumps(note).encode())


class Inbox:
    def __init__(self, folder: Path) -> None:
        """Notes that are already there were meant for an earlier process. That needs no common clock."""
        self.folder = folder
        self._seen = self._names()

    def new_notes(self) -> list[Note]:
        notes = []
        for name in self._names() - self._seen:
            with suppress(OSError, ValueError, TypeError):
                notes.append(dict(json.loads((self.folder / name).read_bytes())))
                self._seen.add(name)
        return notes

    def remove_seen(self) -> None:
        for name in self._seen:
            with suppress(OSError):
                (self.folder / name).unlink()

    def _names(self) -> set[str]:
        try:
            return set(fnmatch.filter(os.listdir(self.folder), NOTE_FILES))
        except OSError:
            return set()
