"""A campaign file as plain data, with its grids and fine-tunes spelt out, and where the campaign lives."""

import hashlib
import json
import math
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.errors import InputError
from pretrain.host.paths import missing_path, user_path
from pretrain.settings.yaml_text import bytes_of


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


class Site(NamedTuple):
    scheduler: str = "local"
    gpus: int = 1
    """On each node, for a run that does not say."""
    may_load_torch: bool = True


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]


class CampaignPaths:
    """They follow from the file's path alone, so that cron and colleagues find the same place."""

    def __init__(self, file: str | Path) -> None:
        self.given = str(file)
        self.file = Path(os.path.realpath(os.path.expanduser(file)))
        self.home = _home_of(self.file)
        """Jobs start here, and the file's relative paths do too."""
        self.default_folder = _folder_of(self.file)
        own = self.home / self.default_folder / "_campaign"
        self.own, self.state, self.log = own, own / "state.json", own / "log"
        self.lease, self.inbox, self.scheduler_logs = own / "lease", own / "inbox", own / "scheduler"
        if os.path.isdir(self.file):
            raise InputError(f"{file} is a folder. Name a campaign file, such as configs/campaigns/demo.yaml.")
        if not (os.path.exists(self.file) or os.path.exists(self.state)):
            raise missing_path("the campaign file", user_path(file))

    def read_file(self) -> bytes:
        return bytes_of(self.file, self.given)

    def refuse_namesake(self, of_the_state: str) -> None:
        """Two files, such as configs/a/t.yaml and configs/b/t.yaml, must not pass for one campaign."""
        other = Path(of_the_state)
        shares_the_place = (_home_of(other), _folder_of(other)) == (self.home, self.default_folder)
        if shares_the_place and other != self.file and os.path.isfile(other):
            raise InputError(f"{self.home / self.default_folder} belongs to {other}. Give {self.given} another name.")


def _home_of(file: Path) -> Path:
    return next((each for each in file.parents if each.name == "configs"), file).parent


def _folder_of(file: Path) -> Path:
    return Path("runs", "campaigns", re.sub(r"[^\w.-]", "_", file.stem))
