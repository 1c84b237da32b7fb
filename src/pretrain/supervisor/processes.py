"""Runs the ranks of one node once, and finds out how they ended. None of them outlives that."""

import faulthandler
import math
import multiprocessing
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from pretrain.cluster.ranks import Rank
from pretrain.errors import NETWORK_ADVICE, some_of
from pretrain.host.process import STOP_SIGNALS, die_with_parent, process_stat
from pretrain.recovery.verdicts import Verdict, root_cause, silent_end, verdict_of
from pretrain.settings.durations import clock_text
from pretrain.supervisor.heartbeat import HangWatch, Heartbeat
from pretrain.supervisor.signals import StopSignals

Work = Callable[[Rank, StopSignals, Heartbeat], int | Verdict]

_TICK_SECONDS = 0.05
_CALM_TICK_SECONDS = 0.25  # each look takes a core from a rank, whose other threads then wait
# How long the other ranks get, after the first has ended in that way, to end by themselves.
_GRACE_SECONDS = {"finished": 60.0, "stopped": 5.0, "death": 0.0, "hang": 0.0, "unconnected": 0.0, "out_of_memory": 0.0}
_USUAL_GRACE_SECONDS = 2.0
_DUMP_STACK = signal.SIGRTMIN + 3
_DUMP_SECONDS = 0.5
_OVERDUE_SECONDS = 10.0
_KILLED = re.compile("killed by SIGKILL|DataLoader worker")
_COUNTERS = Path("/proc/vmstat")  # also counts the kills within a job's own limit
_RECENT_SECONDS = 30.0  # a large process takes seconds to die


class OomKills:
    """Whether the kernel is killing processes for lack of memory. To its victim that is a SIGKILL like any other."""

    def __init__(self) -> None:
        self._count, self._risen_at = _oom_kill_count(), -math.inf

    def look(self) -> None:
        if (count := _oom_kill_count()) > self._count:
            self._count, self._risen_at = count, time.monotonic()

    def are_recent(self) -> bool:
        self.look()
        return time.monotonic() - self._risen_at < _RECENT_SECONDS


def _oom_kill_count() -> int:
    with suppress(OSError):
        return sum(map(int, re.findall(r"^oom_kill (\d+)", _COUNTERS.read_text(), re.MULTILINE)))
    return 0


class RankProcess:
    def __init__(self, context: Any, work: Work, rank: Rank) -> None:
        self.name = f"rank {rank.index} on {socket.gethostname()}"
        self.rank, self.heart = rank, Heartbeat()
        self.verdict: Verdict | None = None
        self.verdicts, verdict_end = context.Pipe(duplex=False)
        self._stacks, stack_end = context.Pipe(duplex=False)
        self._ends = (verdict_end, stack_end)  # kept open, so that a dead rank's pipes are not ready to be read
        arguments = (work, rank, self.name, self.heart, *self._ends, os.getpid())
        self.process = context.Process(target=_rank_main, args=arguments)

    def look(self, oom_kills: OomKills) -> None:
        exit_code = self.process.exitcode
        if self.verdict or not (self.verdicts.poll() or exit_code is not None):
            return
        verdict = self.verdicts.recv() if self.verdicts.poll() else silent_end(self.name, exit_code)
        if _KILLED.search(verdict.summary) and oom_kills.are_recent():
            summary = f"the kernel killed {self.name} or its loader worker, for lack of host memory"
            verdict = Verdict("out_of_host_memory", summary=summary)
        is_own_fault = verdict.kind in ("device_error", "death", "exception")
        self.verdict = replace(verdict, ranks=[self.rank.index]) if is_own_fault else verdict

    def send(self, number: int) -> None:
        if self.process.pid and self.process.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    @property
    def is_frozen(self) -> bool:
        """Stopped by a signal."""
        return self.verdict is None and process_stat(self.process.pid)[:1] == ["T"]

    def stack(self) -> str:
        self.send(_DUMP_STACK)
        self.send(signal.SIGCONT)
        text = b""
        while self._stacks.poll(_TICK_SECONDS if text else _DUMP_SECONDS):
            text += os.read(self._stacks.fileno(), 1 << 16)
        return f"The stack of {self.name}:\n{text.decode(errors='replace').rstrip() or 'It does not answer.'}"


class RankGroup:
    def __init__(
        self, work: Work, ranks: Sequence[Rank], start_method: str, hang_seconds: float, watches_steps: bool = True
    ) -> None:
        """Ranks are watched as they connect, also without `watches_steps`."""
        self._watches_steps = watches_steps
        context = multiprocessing.get_context(start_method)
        self.members = [RankProcess(context, work, rank) for rank in ranks]
        self._watch = HangWatch([member.heart for member in self.members], hang_seconds, time.monotonic())
        self._told_at = 0.0

    def run(self, news: Callable[[], list[Verdict]]) -> Verdict:
        """`news` is called all along, and tells how ranks on other nodes have ended."""
        try:
            self._start()
            return root_cause(self._wait(news))
        finally:
            self.kill()
            for member in self.members:
                if member.process.pid:
                    member.process.join()

    @property
    def is_overdue(self) -> bool:
        """Ranks have waited a while to connect. They have nothing to save, and no signal handler runs in them."""
        return self._watch.quiet_seconds > _OVERDUE_SECONDS and bool(self._waiting())

    def send(self, number: int) -> None:
        for member in self.members:
            member.send(number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)

    def _start(self) -> None:
        # A new rank gets such signals once it has a handler of its own.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            for member in self.members:
                member.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def _wait(self, news: Callable[[], list[Verdict]]) -> list[Verdict]:
        others: list[Verdict] = []
        deadline, oom_kills = math.inf, OomKills()
        while True:
            oom_kills.look()
            has_ended = all(member.process.exitcode is not None for member in self.members)
            for member in self.members:
                member.look(oom_kills)
            others += news()
            running = [member for member in self.members if member.verdict is None]
            hangs = self._watch.hangs(time.monotonic(), any(member.is_frozen for member in running))
            hangs &= self._watches_steps or bool(self._waiting())
            if running and (hangs or any(verdict.kind == "hang" for verdict in others)):
                others.append(self._hang_among(running))
            self._tell_of_waiting()
            verdicts = others + [member.verdict for member in self.members if member.verdict]
            for verdict in verdicts:
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS.get(verdict.kind, _USUAL_GRACE_SECONDS))
            if has_ended or time.monotonic() >= deadline:
                return verdicts
            alive = [member.process.sentinel for member in self.members if member.process.exitcode is None]
            wait([member.verdicts for member in running] or alive, _TICK_SECONDS if verdicts else _CALM_TICK_SECONDS)

    def _waiting(self) -> list[RankProcess]:
        return [member for member in self.members if member.heart.awaited and not member.verdict]

    def _tell_of_waiting(self) -> None:
        """One line for a node, at growing intervals."""
        waited = self._watch.quiet_seconds
        self._told_at = min(self._told_at, waited)
        is_due = self.is_overdue and waited > 3 * self._told_at and self.members[0].rank.local_index == 0
        if is_due and (waiting := self._waiting()) and not waiting[0].heart.is_excused:
            self._told_at = waited
            print(f"{waiting[0].name} has waited {clock_text(waited)} for {waiting[0].heart.awaited}", file=sys.stderr)

    def _hang_among(self, running: list[RankProcess]) -> Verdict:
        if (waiting := self._waiting()) and not any(member.is_frozen for member in running):
            first, limit = waiting[0], clock_text(self._watch.quiet_seconds)
            summary = f"{first.name} waited {limit} in vain for {first.heart.awaited}. {NETWORK_ADVICE}"
            ends = first.heart.laggards
            stacks = "\n".join(each.stack() for each in running if ends and ends[0] <= each.rank.index <= ends[-1])
            return Verdict("unconnected", summary=summary, details=stacks, ranks=ends)
        leads = {member: -1 if member.is_frozen else member.heart.beats for member in running}
        last = [member for member in running if leads[member] == min(leads.values())]
        names, limit = some_of(member.name for member in last), clock_text(self._watch.limit_seconds)
        summary = f"{names} hung, with no progress for {limit} (restart.hang_after)"
        stacks, ranks = "\n".join(each.stack() for each in last), [each.rank.index for each in last]
        return Verdict("hang", summary=summary, details=stacks, lead=leads[last[0]], ranks=ranks)


def _rank_main(
    work: Work, rank: Rank, name: str, heart: Heartbeat, verdicts: Connection, stacks: Connection, supervisor: int
) -> None:
    die_with_parent(supervisor)
    signals = StopSignals()
    signals.install()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    faulthandler.register(_DUMP_STACK, stacks.fileno(), all_threads=True)
    if rank.local_index == 0:
        with suppress(OSError):  # multiprocessing takes it away, and breakpoint() needs it
            sys.stdin = open(0, closefd=False)  # noqa: SIM115
    verdict = verdict_of(lambda: work(rank, signals, heart), name)
    with suppress(OSError):
        sys.stdout.flush()
    verdicts.send(verdict)
