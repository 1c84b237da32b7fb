"""The files of a run folder. Anyone may read them; only the holder of the lease writes its state."""

import json
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pretrain.errors import InputError, RunError, refuse_newer
from pretrain.runs.files import (
    NO_ROOM,
    Appender,
    create,
    make_folder,
    patiently,
    remove_partials,
    safe_link,
    safe_write,
    tail_of,
)
from pretrain.runs.lease import Lease

RUN_FORMAT = 1
_CHECKPOINT_NAME = re.compile(r"(last|best|(step|milestone|annealed)-\d+)\.ckpt")

Event = dict[str, Any]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.events = self.path / "events.jsonl"
        self.result = self.path / "result.json"
        self.lease = self.path / "lease"
        self.inbox = self.path / "inbox"
        self.jobs = self.path / "jobs"
        self.log = self.path / "job.log"
        self.evaluations = self.path / "evaluations"
        self.last_validation = self.path / "validation" / "last"
        self.best_validation = self.path / "validation" / "best"
        self.tensorboard = self.path / "tensorboard"
        self.loggers = self.path / "loggers.json"
        self.checkpoints = self.path / "checkpoints"
        self.last = self.checkpoints / "last.ckpt"
        self.origin = self.checkpoints / "origin.ckpt"
        self.best = self.checkpoints / "best.ckpt"

    def checkpoint_at(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:08}.ckpt"

    def milestone_at(self, step: int) -> Path:
        return self.checkpoints / f"milestone-{step:08}.ckpt"

    def annealed_at(self, step: int) -> Path:
        return self.checkpoints / f"annealed-{step:08}.ckpt"

    def checkpoint_steps(self, kind: str = "step") -> list[int]:
        """Oldest first."""
        names = (re.fullmatch(rf"{kind}-(\d{{8,}})\.ckpt", path.name) for path in self.checkpoints.glob(f"{kind}-*"))
        return sorted(int(name[1]) for name in names if name)

    def checkpoints_newest_first(self) -> list[Path]:
        numbered = [self.checkpoint_at(step) for step in reversed(self.checkpoint_steps())]
        milestones = map(self.milestone_at, reversed(self.checkpoint_steps("milestone")))
        others = [path for path in (self.last, self.best, *milestones) if path.exists()]
        return numbered + [path for path in others if not any(map(path.samefile, numbered))]

    def read_events(self) -> list[Event]:
        events = []
        with suppress(FileNotFoundError), self.events.open("rb") as file:
            for line in file:
                with suppress(ValueError, RecursionError):  # being written, or cut short by a dying node
                    events.append(json.loads(line))
        for event in events:
            self._refuse_newer(event)
        return events

    def last_events(self, *kinds: str) -> Iterator[Event]:
        """The newest first. Looks only at the end of the file."""
        for line in reversed(tail_of(self.events).splitlines()):
            with suppress(ValueError, TypeError, KeyError):
                if (event := json.loads(line))["event"] in kinds:
                    yield event

    def read_result(self) -> dict[str, Any]:
        try:
            result = json.loads(self.result.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        self._refuse_newer(result)
        return result

    def make_log(self) -> Path:
        try:
            make_folder(self.path)
            create(self.log, "ab").close()
        except OSError as error:
            raise InputError(f"cannot write to {self.log}: {error.strerror}. Get access, or choose another.") from None
        return self.log

    def check_usable(self) -> None:
        """Refuse, without creating anything, a folder that a run could not write to or would harm."""
        existing = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        if not existing.is_dir():
            raise InputError(f"run_dir {self.path} cannot be a folder: {existing} is a file. Choose another.")
        for folder in (existing, self.checkpoints):
            if os.path.isdir(folder) and not os.access(folder, os.W_OK | os.X_OK):
                raise InputError(f"run_dir {self.path}: cannot write to {folder}. Get access, or choose another.")
        if not (self.events.exists() or self.last.exists() or self.checkpoint_steps()):
            for path in (self.config, self.result):
                if path.exists():
                    raise InputError(f"a run would overwrite {path}. Move that file, or choose another run_dir.")
        with suppress(OSError):
            self.read_result()  # refuses the run of a newer release

    def _refuse_newer(self, record: object) -> None:
        version = record.get("format") if isinstance(record, dict) else None
        if isinstance(version, int):
            refuse_newer(self.path, version, RUN_FORMAT)


class RunWriter(RunFolder):
    def __init__(self, path: str | Path, owner: int | None = None) -> None:
        """Take the folder's lease, for this process or for the one with the owner's pid."""
        super().__init__(path)
        self._events, self._appending = Appender(self.events), threading.Lock()
        try:
            make_folder(self.path)
            self._lease = patiently(lambda: Lease(self.lease, owner=owner))
            make_folder(self.checkpoints)
            make_folder(self.inbox)  # now, so that it is there for colleagues and on a full disk
            self.mend()
        except OSError as error:
            kind, fix = (RunError, "Make room") if error.errno in NO_ROOM else (InputError, "Get access")
            raise kind(f"cannot write to run_dir {self.path}: {error.strerror}. {fix}, or choose another.") from None

    def mend(self) -> None:
        """Remove what a killed writer left unfinished."""
        for folder in (self.path, self.checkpoints):
            remove_partials(folder)
        self._drop_torn_event()

    def check_lease(self) -> None:
        self._lease.check()

    def close(self) -> None:
        self._lease.release()

    def add_event(self, event: str, step: int, **details: Any) -> None:
        line = _as_json({"event": event, "step": step, "time": round(time.time(), 3), **details})
        with self._appending:
            self._events.write(f"{line}\n".encode())
        self.flush_events(sync=event not in ("metrics", "skip"))  # the others decide what the next attempt does

    def flush_events(self, sync: bool = True) -> None:
        """Events that could not be written are held until they can."""
        self.check_lease()
        with self._appending:
            self._events.flush(sync)

    def write_result(self, result: dict[str, Any]) -> None:
        self.write_text(self.result, _as_json({"format": RUN_FORMAT, **result}, indent=2) + "\n")

    def write_text(self, path: Path, text: str) -> None:
        with safe_write(path, self.check_lease) as file:
            file.write(text.encode(errors="backslashreplace"))

    def link(self, step: int, name: Path) -> None:
        """Give that step's checkpoint another name, such as `last`."""
        checkpoint = self.checkpoint_at(step)
        if checkpoint.exists() and not (name.exists() and name.samefile(checkpoint)):
            safe_link(checkpoint, name, self.check_lease)

    def _drop_torn_event(self) -> None:
        with create(self.events, "a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)


def when_saved(checkpoint: Path, step: int) -> float | None:
    """The time of its event, which tells it from all others. None for a copy, a fork's origin or an abandoned one."""
    folder = RunFolder(checkpoint.absolute().parent.parent)
    if checkpoint.parent.absolute() == folder.checkpoints and _CHECKPOINT_NAME.fullmatch(checkpoint.name):
        with suppress(OSError, TypeError, KeyError, InputError):  # its weights serve without
            saves = (each for each in reversed(folder.read_events()) if each["event"] == "checkpoint")
            return next((each["time"] for each in saves if each["step"] == step), None)
    return None


def _as_json(record: dict[str, Any], indent: int | None = None) -> str:
    """Strict JSON has no NaN."""
    plain = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
    return json.dumps(plain, indent=indent, default=str)
