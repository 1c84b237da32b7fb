"""What supervisors do in the run folder: hear from users and other nodes, and note what a dead rank could not."""

import os
import time
from contextlib import suppress
from dataclasses import asdict

from pretrain.errors import EXIT_STOPPED, RunError
from pretrain.recovery.history import Intervention, Outcome
from pretrain.recovery.log import RunLog
from pretrain.recovery.policy import after_crash
from pretrain.recovery.verdicts import Verdict
from pretrain.runs.folder import RunFolder, RunWriter
from pretrain.runs.inbox import Inbox, leave_note
from pretrain.runs.lease import is_held_by
from pretrain.settings.recovery import RestartSettings

_POLL_SECONDS = 0.25
_ANSWER_SECONDS = 8.0


class Bookkeeper:
    """On the first node. The first rank takes the lease in its supervisor's name, so it holds across restarts."""

    def __init__(self, folder: RunFolder, settings: RestartSettings) -> None:
        self.folder, self.settings = folder, settings
        self.user_asks_to_stop = False
        self._inbox, self._polled = Inbox(folder.inbox), 0.0
        self._writer: RunWriter | None = None
        self._log: RunLog | None = None
        self._was_in_attempt = self._has_begun = False
        # So that it can be seen and stopped in its start-up. Bad input must leave no new folder behind.
        if folder.events.exists() or folder.log.exists():
            with suppress(RunError):  # the first rank meets the same refusal, and tells the others
                self._writer = RunWriter(folder.path, os.getpid())

    @property
    def has_lease(self) -> bool:
        return self._writer is not None

    def read_inbox(self, now: bool = False) -> list[Verdict]:
        if not now and time.monotonic() - self._polled < _POLL_SECONDS:
            return []
        self._polled, notes = time.monotonic(), self._inbox.new_notes()
        self.user_asks_to_stop |= any(note.get("stop") for note in notes)
        return [Verdict(**note["verdict"]) for note in notes if "verdict" in note]

    def take_stock(self, in_attempt: bool) -> None:
        """Call it when the ranks have ended."""
        self._was_in_attempt, self._log = in_attempt, None
        self._has_begun |= in_attempt
        if is_held_by(self.folder.lease, os.getpid()):
            self._writer = self._writer or RunWriter(self.folder.path, os.getpid())
            self._writer.mend()
            self._log = RunLog(self._writer)
            self.read_inbox(now=True)

    @property
    def outcome(self) -> Outcome | None:
        return self._log.history.attempts[-1].outcome if self._log and self._was_in_attempt else None

    @property
    def has_open_attempt(self) -> bool:
        return bool(self._log and self._was_in_attempt and self.outcome is None)

    def after_crash(self, crash: Verdict) -> Intervention:
        assert self._log is not None
        done = after_crash(crash, self._log.history, self.settings)
        self._log.intervention(done)
        if done.action != "give_up":
            self._log.end_attempt("crashed", done.step, reason=crash.summary)
            self._log.result(self.folder.read_result())
        return done

    def conclude(self, verdict: Verdict, stopped_by: str) -> None:
        """Leave no run that looks as if it were going on."""
        result = self.folder.read_result() if self._log else {}
        was_called_off = self.user_asks_to_stop and verdict.kind == "stopped" and not self._was_in_attempt
        if self._log and was_called_off and result.get("status") != "finished":
            self._log.result({**result, "status": "stopped", "reason": "pretrain stop", "stopped_by": "user"})
            return
        if not (self._log and self._has_begun and result.get("status") == "running"):
            return
        outcome: Outcome = "stopped" if verdict.kind == "stopped" else "failed"
        details = {"stopped_by": stopped_by} if outcome == "stopped" else {"reason": verdict.summary}
        step = self._log.history.attempts[-1].last_step
        self._log.result({**result, "status": outcome, "step": step, **details})
        if self.has_open_attempt:
            self._log.end_attempt(outcome, step, **details)

    def close(self) -> None:
        if self._writer:
            self._inbox.remove_seen()
            self._writer.close()


def tell_first_node(folder: RunFolder, verdict: Verdict) -> Verdict:
    """On any other node. Its ranks may hang, so the first must be told; and only it knows if the run may go on."""
    if verdict.kind in ("finished", "stopped"):
        return verdict
    with suppress(OSError, RunError):
        leave_note(folder.inbox, {"verdict": asdict(verdict)})
        deadline = time.monotonic() + _ANSWER_SECONDS
        while (status := folder.read_result().get("status")) == "running" and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if verdict.is_crash and status != "failed":
            return Verdict("stopped", EXIT_STOPPED, verdict.summary if status == "running" else "")
    return verdict
