"""A job's decisions: which nodes train, which is at fault when training fails, and what follows a round of training."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise, takewhile, zip_longest
from statistics import median_high
from typing import Literal, NamedTuple

from pretrain.errors import EXIT_BAD_INPUT, EXIT_DIVERGED, EXIT_FAILED, EXIT_FINISHED, EXIT_STOPPED, counted
from pretrain.jobs.records import USER_STOPPED, JobRecord
from pretrain.recovery.verdicts import Account, Verdict, root_causes
from pretrain.settings.schema import JobSettings

Pair = tuple[str, str]
_SLOW_SHARE = 0.5
_STRIKES_ALLOWED = 2
# A refusal names a rank only when the guard has caught its device a second time.
_STRIKES = {"refusal": 3, "device_error": 2, "unconnected": 2, "death": 1, "exception": 1, "hang": 1}


class Next(NamedTuple):
    what: Literal["end", "again", "new_job"]
    status: int
    why: str


def why_not_continue(jobs: Sequence[JobRecord], step: int, settings: JobSettings) -> str | None:
    """`jobs` are those of one submission so far, and `step` is that of the newest checkpoint."""
    if len(jobs) >= settings.max_jobs:
        return f"job.max_jobs ({settings.max_jobs}) is spent"
    steps = [*(job.first_step for job in jobs), step]
    stalled = len(list(takewhile(lambda pair: pair[0] == pair[1], pairwise(reversed(steps)))))
    if stalled >= settings.max_without_progress:
        return f"{counted(stalled, 'job')} in a row reached no new checkpoint"
    return None


def nodes_that_train(healthy: Sequence[str], allocated: int, suspects: Collection[str], spares: int) -> list[str]:
    """Nodes that failed in an earlier job, and pass now, are the first to be kept as spares."""
    return sorted(healthy, key=lambda host: host in suspects)[: max(1, allocated - spares)]


def lagging_nodes(gpus: Mapping[str, Sequence[tuple[str, float]]]) -> dict[str, str]:
    """From each node's GPUs, as names and TFLOP/s: the nodes that would hold the others back, and why."""
    everyone = [gpu for own in gpus.values() for gpu in own]
    usual = {name: median_high(speed for each, speed in everyone if each == name) for name, _ in everyone}
    found = {host: "it has no GPU, and other nodes have" for host, own in gpus.items() if everyone and not own}
    for host, own in gpus.items():
        for index, (name, speed) in enumerate(own):
            if speed < _SLOW_SHARE * usual[name]:
                found[host] = f"GPU {index} makes {speed:.0f} TFLOP/s, where others of its kind make {usual[name]:.0f}"
    return found


def ring_rounds(hosts: Sequence[str]) -> list[list[Pair]]:
    """Each node meets both of its neighbours, and none is in two pairs at once."""
    pairs = list(pairwise(hosts))
    closing = [(hosts[-1], hosts[0])] if len(hosts) > 2 else []
    rounds = [pairs[::2], pairs[1::2], closing] if len(hosts) % 2 else [pairs[::2], pairs[1::2] + closing]
    return [each for each in rounds if each]


def cut_off_nodes(hosts: Sequence[str], worked: Mapping[Pair, bool]) -> list[str]:
    """Those that reached nobody. If that is all of them, the first can still train alone."""
    connected = {host for pair, is_good in worked.items() if is_good for host in pair} or set(hosts[:1])
    return [host for host in hosts if host not in connected]


def slow_links(speeds: Mapping[Pair, Sequence[float]]) -> dict[str, str]:
    """From each pair's GB/s for each GPU. A slow node slows both of its pairs, so each counts with its better one."""
    best: dict[tuple[str, int], float] = {}
    for pair, each in speeds.items():
        best |= {(host, at): max(speed, best.get((host, at), 0)) for host in pair for at, speed in enumerate(each)}
    usual = median_high(best.values() or [0])
    return {
        host: f"{f'GPU {at}' if (host, 1) in best else 'it'} makes {speed:.3g} GB/s, where others make {usual:.3g}"
        for (host, at), speed in best.items()
        if speed < _SLOW_SHARE * usual
    }


def after_round(statuses: Mapping[str, int], lost: Sequence[str], stopped_by: str | None) -> Next:
    """`statuses` are of the nodes that ended by themselves. `stopped_by` is what this round left in the result."""
    if statuses and not lost and set(statuses.values()) == {EXIT_FINISHED}:
        return Next("end", EXIT_FINISHED, "the run is finished")
    for status, why in ((EXIT_DIVERGED, "the run has diverged"), (EXIT_BAD_INPUT, "the input was refused")):
        if hosts := [host for host, each in statuses.items() if each == status]:
            return Next("end", status, f"{why} on {hosts[0]}")
    if stopped_by == "user":
        return Next("end", EXIT_STOPPED, USER_STOPPED)
    if stopped_by in ("time_limit", "signal"):
        return Next("new_job", EXIT_STOPPED, "its time is up" if stopped_by == "time_limit" else "it got a signal")
    if lost or stopped_by == "crash" or EXIT_FINISHED in statuses.values():
        return Next("again", EXIT_STOPPED, f"{', '.join(lost)} went silent" if lost else "the run crashed")
    if failed := [host for host, status in statuses.items() if status != EXIT_STOPPED]:
        return Next("end", EXIT_FAILED, f"training failed on {', '.join(failed)}")
    return Next("new_job", EXIT_STOPPED, "it got a signal")


class Blame:
    def __init__(self) -> None:
        self._strikes: Counter[str] = Counter()
        self._dropped_for: dict[str, str] = {}
        self.cleared: set[str] = set()
        """Nodes that were dropped for an exception which then came on another node too."""

    def nodes_to_drop(self, hosts: Sequence[str], accounts: Sequence[Account], has_spare: bool) -> dict[str, str]:
        """After a round on these hosts, from those that gave an account of it. Each comes with its reason."""
        dropped = {}
        for verdicts in zip_longest(*(each.verdicts for each in accounts)):
            causes: list[Verdict] = root_causes([each for each in verdicts if each])
            blamed, cause = {hosts[rank // accounts[0].local_size] for each in causes for rank in each.ranks}, causes[0]
            error = cause.summary.partition(" failed with ")[2] if cause.kind == "exception" else ""
            if error in self._dropped_for:
                self.cleared.add(self._dropped_for[error])
            # What strikes several nodes at once is the program's fault. So is, most likely, a lone node's exception.
            elif len(blamed) == 1 and (cause.kind != "exception" or len(hosts) > 1 or has_spare):
                (host,) = blamed
                self._strikes[host] += _STRIKES.get(cause.kind, 0)
                if self._strikes[host] > _STRIKES_ALLOWED:
                    dropped[host] = f"training keeps failing on it: {cause.summary.partition('. ')[0]}"
                    self._dropped_for |= {error: host} if error else {}
        return dropped
