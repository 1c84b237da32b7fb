"""Where a job keeps its copies of data on a node's own disk. Settings go on naming the originals."""

import hashlib
import os
from pathlib import Path


def scratch_folder() -> Path | None:
    name = os.environ.get("PRETRAIN_SCRATCH")
    return Path(name) if name else None


def copy_of(path: str, scratch: Path) -> Path:
    return scratch / "data" / path.lstrip(os.sep)


def original_of(path: Path) -> Path:
    """What lies beside a source is not copied with it. A path that is no copy comes back as it is."""
    scratch = scratch_folder()
    if scratch and path.is_relative_to(copies := copy_of("", scratch)):
        return os.sep / path.relative_to(copies)
    return path


def mark_as_staged(path: str, scratch: Path) -> None:
    _marker(path, scratch).touch()


def staged_path(path: str) -> str:
    """The copy of a source's path or pattern if it is whole, and else the original."""
    scratch = scratch_folder()
    return str(copy_of(path, scratch)) if scratch and _marker(path, scratch).exists() else path


def _marker(path: str, scratch: Path) -> Path:
    return scratch / f"staged-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
