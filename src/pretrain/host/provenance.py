"""Which code this is, for the record of each run."""

import json
import os
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from pretrain import __version__

_PACKAGE = Path(__file__).parents[1]


def provenance() -> dict[str, str | None]:
    image = os.environ.get("APPTAINER_CONTAINER") or os.environ.get("SINGULARITY_CONTAINER")
    return {"version": __version__, "commit": _commit(), "torch": metadata.version("torch"), "image": image}


def _commit() -> str | None:
    """An image's build leaves it in the package, and pip notes it when it installs from a git URL."""
    with suppress(OSError):
        return (_PACKAGE / "COMMIT").read_text().strip() or None
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = metadata.distribution("pretrain").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    checkout = _PACKAGE.parent.parent
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "--no-optional-locks", "-C", str(checkout), "rev-parse", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None
