"""What a trial is asked and what it finds, and the study that keeps the trials."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pretrain.errors import InputError, counted
from pretrain.runs.files import remove_partials, safe_write
from pretrain.runs.lease import Lease, newest_lease

STUDY_FORMAT = 1
Values = dict[str, Any]
"""A value for each knob."""


@dataclass(frozen=True)
class Facts:
    """The run and its hardware, as a trial sees them before its first step."""

    identity: str
    """Trials with the same can be compared."""
    device: str
    on_gpu: bool
    can_compile: bool
    cores: int
    """Of the rank that has the fewest."""
    ranks: int
    local_ranks: int
    global_batch_size: int
    has_batch_norm: bool
    given: Values
    automatic: Values
    """What `fit` would choose if no knob were set."""

    @property
    def hardware(self) -> str:
        return f"{counted(self.ranks, 'rank')} with {counted(self.cores, 'core')} each; {self.device}"


@dataclass(frozen=True)
class Order:
    values: Values
    seconds: float
    """How long to time the steps."""
    limit_seconds: float
    """For the whole trial."""
    hang_seconds: float
    hopeless_pace: float | None = None
    """A pace is the seconds of a step. A trial that is slower than this ends early."""
    diagnoses: bool = False
    """Whether to time it without its loader too, and then without exchanging gradients."""


@dataclass(frozen=True)
class Trial:
    values: Values
    seconds: float
    figures: dict[str, float] = field(default_factory=dict)
    """The stopwatch's."""
    problem: str = ""
    """Why it was pruned."""

    @property
    def steps_per_second(self) -> float:
        return 0.0 if self.problem else 1 / self.figures["pace"]


def _stored_trial(record: dict[str, Any]) -> Trial:
    trial = Trial(**record)
    if not (isinstance(trial.values, dict) and (trial.problem or 0 < trial.figures["pace"] < math.inf)):
        raise ValueError(record)
    return trial


class Study:
    """A folder beside the output, so that the same command goes on. Only the first tuner opens it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "trials.json"
        try:
            self._lease = Lease(folder / "lease")
        except InputError:
            seen = newest_lease(folder / "lease")
            who = f"process {seen.holder.pid} on {seen.holder.host}" if seen else "another tuner"
            raise InputError(f"{folder} is in use by {who}. Wait for it, or choose another --output.") from None
        except OSError as error:
            raise InputError(f"cannot write {folder}: {error.strerror}. Choose another --output.") from None
        remove_partials(folder)
        try:
            self._trials = self._read()
        except InputError:
            self.close()
            raise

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
            return {name: [*map(_stored_trial, trials)] for name, trials in stored["trials"].items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise InputError(f"{self._path} cannot be read. Remove it, or choose another --output.") from None
