"""Keeps compiled code for the next job, whose nodes start with empty scratch folders.

It is code, so it goes to the user's cache and never into a checkpoint, and only files of this user's own are read.
"""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
from torch._dynamo.utils import counters

from pretrain.host.paths import cache_folders, name_for
from pretrain.runs.files import make_folder, safe_write

_FORMAT, _MOST_FILES = 1, 16
_OTHERS_MAY_WRITE = 0o022


class CompileCache(pl.Callback):
    def __init__(self, *key: object) -> None:
        """`key` only keeps unrelated runs apart. Whether code fits is for torch to tell, by its own hashes."""
        name = f"v{_FORMAT}-{name_for(os.getuid(), torch.__version__, *key)}"
        # Never the temporary folder: torch's own cache is there already, and it goes with the job.
        self.folder = cache_folders()[0] / "compiled" / name
        self._misses, self._has_warned = _cache_misses(), False

    def setup(self, trainer: pl.Trainer, pl_module: Any, stage: str) -> None:
        """One rank fills its node's folder, while the others wait for it to join DDP."""
        if trainer.local_rank == 0:
            self.load()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.is_global_zero and _cache_misses() > self._misses:
            self._misses = _cache_misses()
            self.save()

    def load(self) -> None:
        for path in self._files():
            with suppress(Exception), path.open("rb") as file:  # whatever is wrong with it, the run can compile
                status = os.fstat(file.fileno())
                is_own = status.st_uid == os.getuid() and not status.st_mode & _OTHERS_MAY_WRITE
                if is_own and _name_of(content := file.read()) == path.name:
                    torch.compiler.load_cache_artifacts(content)

    def save(self) -> None:
        """Each time to a file of its own, since torch reads back only what was new at a save."""
        try:
            if saved := torch.compiler.save_cache_artifacts():
                make_folder(self.folder)
                with safe_write(self.folder / _name_of(saved[0])) as file:
                    os.fchmod(file.fileno(), 0o600)
                    file.write(saved[0])
            for path in self._files()[:-_MOST_FILES]:
                path.unlink(missing_ok=True)
        except OSError as error:
            if not self._has_warned:
                print(
                    f"warning: cannot keep compiled code in {self.folder.parent}: {error.strerror}. The next job will "
                    "compile again. To avoid that, set PRETRAIN_CACHE to a writable folder that all nodes see.",
                    file=sys.stderr,
                )
            self._has_warned = True

    def _files(self) -> list[Path]:
        """The oldest first."""
        with suppress(OSError):
            return sorted(self.folder.glob("*.artifacts"), key=os.path.getmtime)
        return []


def _name_of(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}.artifacts"


def _cache_misses() -> int:
    return counters["inductor"]["fxgraph_cache_miss"]
