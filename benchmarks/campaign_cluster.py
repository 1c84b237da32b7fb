"""A simulated cluster for a campaign's real ticks: whole nodes, a first-fit scheduler, and jobs that meet trouble."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pretrain.campaign.schedulers.interface import Job, NoAnswerError, Node, Order, Progress
from pretrain.campaign.table import Run, Table
from pretrain.errors import EXIT_FAILED, EXIT_FINISHED, EXIT_STOPPED
from pretrain.jobs.records import USER_STOPPED, JobRecord
from pretrain.report.status import RunStatus
from pretrain.settings.recovery import RestartSettings

HOUR = 3600


@dataclass(frozen=True)
class Conditions:
    nodes: int
    broken_nodes: int = 0
    """The scheduler does not know of them. A job finds them as it starts, and trains on its other nodes."""
    start_seconds: float = 180
    checkpoint_seconds: float = 900
    node_hours_per_crash: float = math.inf
    crash_ends_job: float = 0.5
    """The share of crashes that a job does not survive by itself."""
    overflowing: frozenset[str] = frozenset()
    """These runs overflow in fp16 once, at a random step."""
    cures_overflow: bool = True
    """Otherwise the run computes NaN until someone looks, and goes on from a checkpoint in a new job."""
    speed_after_overflow: float = 0.95
    stuck_share: float = 0
    listed_gpus: int | None = 4
    """Of each node. Grid Engine does not say."""


@dataclass
class Folder:
    """Steps are seconds of training at full speed."""

    step: float = 0
    saved: float = 0
    state: str = "starting"
    stopped_by: str | None = None
    overflows_at: float = math.inf
    speed: float = 1
    jobs: list[JobRecord] = field(default_factory=list)


@dataclass
class SimulatedJob:
    id: str
    order: Order
    user: str
    is_stuck: bool
    hosts: list[str] = field(default_factory=list)
    healthy: int = 0
    trains_from: float = math.inf
    is_asked_to_stop: bool = False
    computes_nan: bool = False


class SimulatedCluster:
    user, host = "driver", "login"

    def __init__(self, table: Table, conditions: Conditions, seed: int = 0) -> None:
        self.table, self.conditions, self.random = table, conditions, random.Random(seed)
        self.time, self.answers = 1.0, True
        self.names = [f"node{number}" for number in range(conditions.nodes)]
        self.broken = set(self.random.sample(self.names, conditions.broken_nodes))
        self.idle = dict.fromkeys(self.names)
        gpus = conditions.listed_gpus
        self._listed = [(Node(name, "idle", gpus), Node(name, "busy", gpus)) for name in self.names]
        self.queue: dict[str, SimulatedJob] = {}
        self.folders = {name: Folder() for name in table.runs}
        for name in sorted(conditions.overflowing):
            self.folders[name].overflows_at = self.random.uniform(0, table.runs[name].takes)
        self.submitted: list[Order] = []
        self.troubles: Counter[str] = Counter()
        self.allocated = self.kept = 0.0
        """In seconds of healthy nodes."""
        self._unsaved: Counter[str] = Counter()

    def now(self) -> float:
        return self.time

    def jobs(self, users: Sequence[str]) -> list[Job]:
        if not self.answers:
            raise NoAnswerError("timed out")
        own = [job for job in self.queue.values() if job.user in users]
        return [Job(job.id, job.order.job_name, "running" if job.hosts else "queued") for job in own]

    def nodes(self) -> list[Node]:
        return [idle if idle.name in self.idle else busy for idle, busy in self._listed]

    def progress(self, name: str) -> Progress:
        folder = self.folders[name]
        status = RunStatus(name, folder.state, int(folder.step), stopped_by=folder.stopped_by)
        return Progress(status, folder.state == "running", list(folder.jobs), int(folder.saved))

    def is_timed(self, run: Run) -> bool:
        return False

    def restart_settings(self, name: str) -> RestartSettings:
        return RestartSettings()

    def submit(self, order: Order) -> str:
        self.submitted.append(order)
        is_stuck = self.random.random() < self.conditions.stuck_share
        self.troubles["stuck jobs"] += is_stuck
        job = SimulatedJob(str(len(self.submitted)), order, self.user, is_stuck)
        self.queue[job.id] = job
        return job.id

    def cancel(self, job_ids: Sequence[str]) -> None:
        for job in map(self.queue.__getitem__, job_ids):
            if job.hosts:
                self.end(job, EXIT_STOPPED, "signal")
            else:
                del self.queue[job.id]

    def ask_to_stop(self, name: str) -> None:
        for job in self.queue.values():
            job.is_asked_to_stop |= job.order.run.name == name

    def ready(self) -> list[Run]:
        """The runs that could train now, and do not."""
        running = {job.order.run.name for job in self.queue.values() if job.hosts}
        finished = {None, *(name for name, folder in self.folders.items() if folder.state == "finished")}
        return [
            run for run in self.table.runs.values() if run.parent in finished and run.name not in running | finished
        ]

    def advance(self, seconds: float) -> None:
        self.time += seconds
        for job in list(self.queue.values()):
            if job.hosts:
                self.allocated += job.healthy * seconds
                self._train(job, self.folders[job.order.run.name], seconds)
        for job in list(self.queue.values()):
            if not (job.hosts or job.is_stuck):
                self._start_if_it_fits(job)

    def end(self, job: SimulatedJob, status: int, stopped_by: str | None = None) -> None:
        name = job.order.run.name
        folder, record = self.folders[name], self.folders[name].jobs[-1]
        (self._go_back if status not in (EXIT_FINISHED, EXIT_STOPPED) or job.computes_nan else self._save)(name)
        folder.state = {EXIT_FINISHED: "finished", EXIT_STOPPED: "stopped"}.get(status, "died")
        folder.stopped_by, record.ended, record.status, record.outcome = stopped_by, self.time, status, folder.state
        if stopped_by == "user":
            record.outcome = USER_STOPPED
        self.idle |= dict.fromkeys(self.queue.pop(job.id).hosts)

    def _start_if_it_fits(self, job: SimulatedJob) -> None:
        run, avoid = job.order.run, set(job.order.avoid)
        if len(hosts := [name for name in self.idle if name not in avoid][: run.nodes]) < run.nodes:
            return
        for name in hosts:
            del self.idle[name]
        job.hosts, job.healthy = hosts, len(set(hosts) - self.broken)
        job.trains_from, folder = self.time + self.conditions.start_seconds, self.folders[run.name]
        folder.jobs.append(JobRecord("simulated", job.id, job.id, hosts, int(folder.saved), self.time))

    def _train(self, job: SimulatedJob, folder: Folder, seconds: float) -> None:
        run, conditions = job.order.run, self.conditions
        if job.is_asked_to_stop or self.time >= job.order.stop_at:
            return self.end(job, EXIT_STOPPED, "user" if job.is_asked_to_stop else "time_limit")
        if self.time <= job.trains_from or job.computes_nan:
            return None
        folder.state, folder.jobs[-1].bad_nodes = "running", dict.fromkeys(sorted(self.broken & {*job.hosts}), "broken")
        if not job.healthy:
            return self.end(job, EXIT_FAILED)
        folder.step += seconds * folder.speed * job.healthy / run.nodes
        self._unsaved[run.name] += seconds * job.healthy
        if folder.step >= folder.overflows_at:
            self.troubles["overflows"] += 1
            folder.overflows_at, folder.speed = math.inf, conditions.speed_after_overflow
            job.computes_nan = not conditions.cures_overflow
        elif self.random.random() < seconds * job.healthy / HOUR / conditions.node_hours_per_crash:
            self.troubles["crashes"] += 1
            self._go_back(run.name)
            job.trains_from = self.time + conditions.start_seconds
            if self.random.random() < conditions.crash_ends_job:
                self.end(job, EXIT_FAILED)
        elif folder.step >= run.takes:
            self.end(job, EXIT_FINISHED)
        elif self._unsaved[run.name] >= conditions.checkpoint_seconds * job.healthy:
            self._save(run.name)
        return None

    def _save(self, name: str) -> None:
        self.folders[name].saved = self.folders[name].step
        self.kept += self._unsaved.pop(name, 0)

    def _go_back(self, name: str) -> None:
        self.folders[name].step = self.folders[name].saved
        self._unsaved.pop(name, 0)
