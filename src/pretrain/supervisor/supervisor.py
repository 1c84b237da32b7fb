"""Outlives the ranks of a node: passes signals on, starts the ranks again after a crash, and gives one exit status."""

import math
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from types import FrameType

from pretrain.cluster.ranks import Rank
from pretrain.errors import EXIT_STOPPED, RunError
from pretrain.host.process import handle_stop_signals
from pretrain.recovery.verdicts import Account, Verdict, root_cause
from pretrain.runs.folder import RunFolder
from pretrain.settings.durations import seconds_in
from pretrain.settings.recovery import RestartSettings
from pretrain.supervisor.bookkeeping import Bookkeeper, tell_first_node
from pretrain.supervisor.processes import RankGroup, Work
from pretrain.supervisor.signals import who_stops_with

_STOPPED = Verdict("stopped", EXIT_STOPPED)
_NEWS_SECONDS = 2.0
_MAY_PASS = ("out_of_host_memory", "death", "hang", "lost_peer")
_CANNOT_RESTART = (
    "With a launcher or several nodes, the run cannot restart itself, so it exits with status 75. "
    "Run the same command to continue. A cluster job does that by itself."
)


class Supervisor:
    def __init__(
        self,
        work: Work,
        start_method: str,
        ranks: Callable[[], list[Rank]],
        folder: RunFolder | None,
        settings: RestartSettings,
    ) -> None:
        """Without a folder nothing is restarted. `ranks` is asked at each start, since a port may not be free again."""
        self._work, self._start_method, self._ranks = work, start_method, ranks
        self._folder, self._settings = folder, settings
        own = ranks()
        self._keeper = Bookkeeper(folder, settings) if folder and own[0].index == 0 else None
        self._has_all_ranks = len(own) == own[0].world_size
        self._group: RankGroup | None = None
        self._stop_signal: int | None = None
        self._interrupts = self._failed_starts = 0
        self.account = Account([], own[0].local_size, has_trained=False)

    def run(self) -> Verdict:
        handle_stop_signals(self._forward)
        limit = seconds_in(self._settings.hang_after) if self._settings.hang_after else math.inf
        try:
            while True:
                self._group = RankGroup(self._work, self._ranks(), self._start_method, limit, bool(self._folder))
                verdict, in_attempt = self._group.run(self._news), self._group.members[0].heart.in_attempt
                verdicts = [*self.account.verdicts, replace(verdict, details="")]
                self.account = replace(self.account, verdicts=verdicts, has_trained=in_attempt)
                if ending := self._settle(verdict, in_attempt):
                    return ending
        finally:
            if self._keeper:
                self._keeper.close()

    def _news(self) -> list[Verdict]:
        assert self._group is not None
        first = self._group.members[0].heart
        if self._stop_signal and not first.in_attempt:  # it may have come between two groups
            self._group.send(self._stop_signal)
        if self._stop_signal and self._group.is_overdue:
            self._group.kill()
            return [_STOPPED]
        if not (self._keeper and (first.in_attempt or self._keeper.has_lease)):
            return []
        verdicts = self._keeper.read_inbox()
        if self._keeper.user_asks_to_stop:
            first.pass_on_stop()
            self._stop_signal = self._stop_signal or signal.SIGTERM  # which ends ranks that are starting up
        return verdicts

    def _settle(self, verdict: Verdict, in_attempt: bool) -> Verdict | None:
        """None to start the ranks again."""
        if self._folder is None:
            return verdict
        if self._keeper is None:
            return tell_first_node(self._folder, verdict) if in_attempt else verdict
        if verdict.kind in ("hang", "lost_peer") and in_attempt and not self._has_all_ranks:
            time.sleep(_NEWS_SECONDS)  # the cause may lie on another node
            verdict = root_cause([verdict, *self._keeper.read_inbox(now=True)])
        try:
            return self._record(self._keeper, verdict, in_attempt)
        except (OSError, RunError) as error:
            _say(f"warning: cannot note in {self._folder.path} how the run ended: {error}")
            return verdict

    def _record(self, keeper: Bookkeeper, verdict: Verdict, in_attempt: bool) -> Verdict | None:
        keeper.take_stock(in_attempt)
        stopped_by = "user" if keeper.user_asks_to_stop else self._stop_signal and who_stops_with(self._stop_signal)
        if verdict.is_crash and (stopped_by or keeper.outcome == "stopped"):
            _say(f"warning: {verdict.summary} while the run was stopping. Run the same command to continue.")
            verdict = _STOPPED
        if verdict.is_crash and keeper.has_open_attempt:
            self._failed_starts = 0
            done = keeper.after_crash(verdict)
            if verdict.kind != "out_of_memory" and verdict.details:
                _say(verdict.details)
            if done.action == "give_up":
                verdict = replace(verdict, summary=done.message, details="")
            else:
                _say(str(done))
                if self._has_all_ranks:
                    return None
                _say(_CANNOT_RESTART)
                verdict, stopped_by = _STOPPED, "crash"
        elif verdict.kind in _MAY_PASS and self._has_all_ranks:  # in start-up or shut-down
            self._failed_starts += 1
            if self._failed_starts <= min(self._settings.max_without_progress, self._settings.max_times):
                _say(f"warning: {verdict.summary}. Starting the ranks again.")
                return None
        keeper.conclude(verdict, stopped_by or "signal")
        return verdict

    def _forward(self, number: int, _: FrameType | None) -> None:
        self._stop_signal = self._stop_signal or number
        self._interrupts += number == signal.SIGINT
        if self._group:
            self._group.send(signal.SIGKILL if self._interrupts > 1 else number)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
