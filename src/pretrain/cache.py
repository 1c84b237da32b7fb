"""Where files that can be rebuilt go when they cannot lie beside their origin."""

import hashlib
import os
import tempfile
from pathlib import Path


def cache_folders() -> list[Path]:
    """Places to try, best first. A compute node may have a read-only home."""
    chosen = os.environ.get("PRETRAIN_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [
        Path(chosen) if chosen else Path(home, "pretrain"),
        Path(tempfile.gettempdir(), f"pretrain-cache-{os.getuid()}"),
    ]


def name_for(*parts: object) -> str:
    """A short file name that stands for these."""
    return hashlib.sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:16]
