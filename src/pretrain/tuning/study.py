"""Keeps the trials in a folder beside the output, so that the same command goes on. Only the first tuner opens it."""

import json
from dataclasses import asdict
from pathlib import Path

from pretrain.errors import InputError
from pretrain.runs.files import remove_partials, safe_write
from pretrain.runs.lease import Lease, look_at_lease
from pretrain.tuning.records import Trial

STUDY_FORMAT = 1


class Study:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "trials.json"
        try:
            self._lease = Lease(folder / "lease")
        except InputError:
            seen = look_at_lease(folder / "lease")
            who = f"process {seen.holder.pid} on {seen.holder.host}" if seen else "another tuner"
            raise InputError(f"{folder} is in use by {who}. Wait for it, or choose another --output.") from None
        except OSError as error:
            raise InputError(f"cannot write {folder}: {error.strerror}. Choose another --output.") from None
        remove_partials(folder)
        self._trials = self._read()

    def trials_of(self, identity: str) -> list[Trial]:
        """Those of other settings or other hardware stay in the file, and do not count."""
        return list(self._trials.get(identity, []))

    def add(self, identity: str, trial: Trial) -> None:
        self._trials.setdefault(identity, []).append(trial)
        trials = {name: [asdict(each) for each in trials] for name, trials in self._trials.items()}
        with safe_write(self._path, self._lease.check) as file:
            file.write(json.dumps({"format": STUDY_FORMAT, "trials": trials}, indent=1).encode())

    def close(self) -> None:
        self._lease.release()

    def _read(self) -> dict[str, list[Trial]]:
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["format"] > STUDY_FORMAT:
                raise InputError(f"{self._path} is from a newer pretrain. Upgrade, or choose another --output.")
            return {name: [Trial(**each) for each in trials] for name, trials in stored["trials"].items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{self._path} cannot be read. Remove it, or choose another --output.") from None
