"""A campaign file as plain data, with its grids and fine-tunes spelt out."""

import hashlib
import json
import math
import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


class Override(NamedTuple):
    key: str
    text: str
    """As a flag would give it."""
    line: int

    @property
    def flag(self) -> str:
        return f"--{self.key}={self.text}"


@dataclass(frozen=True)
class Run:
    name: str
    line: int = 0
    configs: list[str] = field(default_factory=list)
    overrides: list[Override] = field(default_factory=list)
    parent: str | None = None
    nodes: int = 1
    gpus: int = 1
    """On each node."""
    cores: int | None = None
    memory_gb: int | None = None
    walltime: float | None = None
    priority: int = 0
    owner: str = ""
    takes: float | None = None
    """The seconds that its author expects."""

    @property
    def size(self) -> int:
        """What it takes of the budget. A node without GPUs counts as one."""
        return self.nodes * max(self.gpus, 1)

    @property
    def work(self) -> str:
        """If this changes, so does what a running job should be doing."""
        return _digest(self.configs, [each.flag for each in self.overrides], self.parent, self.nodes, self.gpus)


@dataclass(frozen=True)
class Table:
    runs: dict[str, Run]
    """Each after its parent."""
    gpu_budget: int = 1
    site: str = "local"
    scheduler: str = "local"
    folder: str = ""
    account: str = ""
    queue: str = ""
    reservation: str = ""
    start: float | None = None
    end: float | None = None
    lasts: float | None = None
    """An end that was given as a length."""
    stop_before: float = 300
    poll_every: float = 30
    scheduler_timeout: float = 60
    stuck_after: float = 600
    max_resubmits: int = 3
    hook: list[str] = field(default_factory=list)

    @classmethod
    def stored_in(cls, record: dict[str, Any]) -> "Table":
        runs = {
            name: Run(**run | {"overrides": [Override(*each) for each in run["overrides"]]})
            for name, run in record["runs"].items()
        }
        return replace(cls(**record), runs=runs)

    def run_dir(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def arguments(self, run: Run) -> list[str]:
        """For `pretrain fit`."""
        weights = [f"--model.init_from={self.run_dir(run.parent)}"] if run.parent else []
        flags = [*(f"--config={each}" for each in run.configs), *(each.flag for each in run.overrides)]
        return [*flags, *weights, f"--run_dir={self.run_dir(run.name)}"]

    def request(self, run: Run) -> str:
        """If this changes, so does what a queued job should be asking for."""
        return _digest(run.work, run.cores, run.memory_gb, run.walltime, self.account, self.queue, self.reservation)

    def ends_at(self, began: float) -> float:
        return (self.start or began) + self.lasts if self.lasts else self.end or math.inf

    def stops_at(self, began: float) -> float:
        return self.ends_at(began) - self.stop_before

    @property
    def unit(self) -> str:
        return "GPU" if any(run.gpus for run in self.runs.values()) else "slot"


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
