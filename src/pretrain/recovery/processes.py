"""Runs the ranks of one node once, and finds out how they ended. None of them outlives that."""

import faulthandler
import math
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from pretrain.cluster.ranks import Rank
from pretrain.errors import some_of
from pretrain.health.heartbeat import HangWatch, Heartbeat, is_frozen
from pretrain.lifetime import STOP_SIGNALS, die_with_parent
from pretrain.recovery.signals import StopSignals
from pretrain.recovery.verdicts import Verdict, root_cause, silent_end, verdict_of
from pretrain.settings.durations import clock_text

Work = Callable[[Rank, StopSignals, Heartbeat], int]

_TICK_SECONDS = 0.05
_CALM_TICK_SECONDS = 0.25  # each look takes a core from a rank, whose other threads then wait
# How long the other ranks get, after the first has ended in that way, to end by themselves.
_GRACE_SECONDS = {"finished": 60.0, "stopped": 5.0, "death": 0.0, "hang": 0.0, "out_of_memory": 0.0}
_USUAL_GRACE_SECONDS = 2.0
_DUMP_STACK = signal.SIGRTMIN + 3
_DUMP_SECONDS = 0.5


class RankProcess:
    def __init__(self, context: Any, work: Work, rank: Rank) -> None:
        self.name = f"rank {rank.index} on {socket.gethostname()}"
        self.heart = Heartbeat()
        self.verdict: Verdict | None = None
        self.verdicts, verdict_end = context.Pipe(duplex=False)
        self._stacks, stack_end = context.Pipe(duplex=False)
        self._ends = (verdict_end, stack_end)  # kept open, so that a dead rank's pipes are not ready to be read
        arguments = (work, rank, self.name, self.heart, *self._ends, os.getpid())
        self.process = context.Process(target=_rank_main, args=arguments)

    def look(self) -> None:
        exit_code = self.process.exitcode
        if self.verdict is None and self.verdicts.poll():
            self.verdict = self.verdicts.recv()
        elif self.verdict is None and exit_code is not None:
            self.verdict = silent_end(self.name, exit_code)

    def send(self, number: int) -> None:
        if self.process.pid and self.process.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    @property
    def is_frozen(self) -> bool:
        return self.verdict is None and is_frozen(self.process.pid)

    def stack(self) -> str:
        self.send(_DUMP_STACK)
        self.send(signal.SIGCONT)
        text = b""
        while self._stacks.poll(_TICK_SECONDS if text else _DUMP_SECONDS):
            text += os.read(self._stacks.fileno(), 1 << 16)
        return f"The stack of {self.name}:\n{text.decode(errors='replace').rstrip() or 'It does not answer.'}"


class RankGroup:
    def __init__(self, work: Work, ranks: Sequence[Rank], start_method: str, hang_seconds: float) -> None:
        context = multiprocessing.get_context(start_method)
        self.members = [RankProcess(context, work, rank) for rank in ranks]
        self._watch = HangWatch([member.heart for member in self.members], hang_seconds, time.monotonic())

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
        deadline = math.inf
        while True:
            has_ended = all(member.process.exitcode is not None for member in self.members)
            for member in self.members:
                member.look()
            others += news()
            running = [member for member in self.members if member.verdict is None]
            hangs = self._watch.hangs(time.monotonic(), any(member.is_frozen for member in running))
            if running and (hangs or any(verdict.kind == "hang" for verdict in others)):
                others.append(self._hang_among(running))
            verdicts = others + [member.verdict for member in self.members if member.verdict]
            for verdict in verdicts:
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS.get(verdict.kind, _USUAL_GRACE_SECONDS))
            if has_ended or time.monotonic() >= deadline:
                return verdicts
            alive = [member.process.sentinel for member in self.members if member.process.exitcode is None]
            wait([member.verdicts for member in running] or alive, _TICK_SECONDS if verdicts else _CALM_TICK_SECONDS)

    def _hang_among(self, running: list[RankProcess]) -> Verdict:
        leads = {member: -1 if member.is_frozen else member.heart.beats for member in running}
        last = [member for member in running if leads[member] == min(leads.values())]
        summary = f"{some_of(member.name for member in last)} got no further in {clock_text(self._watch.limit_seconds)}"
        return Verdict("hang", summary=summary, details="\n".join(each.stack() for each in last), lead=leads[last[0]])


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
