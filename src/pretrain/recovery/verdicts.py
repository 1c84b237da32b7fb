"""How a rank ended, and which of several endings explains the others."""

import errno
import re
import signal
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from pretrain.errors import EXIT_FAILED, EXIT_STOPPED, RunError
from pretrain.lifetime import STOP_SIGNALS

Kind = Literal["refusal", "stopped", "out_of_memory", "death", "exception", "hang", "lost_peer", "finished"]
"""The likelier to be the cause of the others, the earlier. A refusal is an error that no restart would cure."""

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED", re.IGNORECASE)
_LOST_PEER = re.compile(r"gloo|nccl|Connection (closed|reset) by peer", re.IGNORECASE)
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    status: int = EXIT_FAILED
    summary: str = ""
    details: str = ""
    """A traceback or a stack."""
    lead: int = 0
    """Of one kind, the lowest is the cause. For a hang it is how far the rank had got, since the others wait for it."""

    @property
    def is_mishap(self) -> bool:
        return self.kind not in ("finished", "stopped", "refusal")


def verdict_of(work: Callable[[], int], who: str) -> Verdict:
    try:
        status = work()
    except RunError as error:
        return Verdict("refusal", error.exit_status, str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
            where = f" for {error.filename}" if error.filename else ""
            fix = "Make room or get access; the same command then continues."
            return Verdict("refusal", summary=f"{who}: {error.strerror}{where}. {fix}")
        kind = _kind_of(error)
        what = {"out_of_memory": "ran out of memory", "lost_peer": "lost contact with another rank"}.get(kind)
        said = traceback.format_exception_only(error)[0].splitlines()[0][:300].strip()
        return Verdict(kind, EXIT_FAILED, f"{who} {what or f'failed with {said}'}", traceback.format_exc().rstrip())
    return Verdict("stopped" if status == EXIT_STOPPED else "finished", status)


def silent_end(who: str, exit_code: int) -> Verdict:
    if exit_code == EXIT_STOPPED or -exit_code in STOP_SIGNALS:
        return Verdict("stopped", EXIT_STOPPED)
    if exit_code >= 0:
        return Verdict("death", summary=f"{who} exited with status {exit_code}")
    if -exit_code == signal.SIGABRT:  # where gloo raises, NCCL's watchdog aborts: the cause may be another rank
        return Verdict("lost_peer", summary=f"{who} was killed by SIGABRT", lead=-1)
    names = {each.value: each.name for each in signal.Signals}
    return Verdict("death", summary=f"{who} was killed by {names.get(-exit_code, f'signal {-exit_code}')}")


def root_cause(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: (get_args(Kind).index(verdict.kind), verdict.lead))


def _kind_of(error: Exception) -> Kind:
    """By name and text, since a supervisor has no torch."""
    name = type(error).__name__
    if isinstance(error, MemoryError) or name == "OutOfMemoryError" or _OUT_OF_MEMORY.search(str(error)):
        return "out_of_memory"
    is_collective = re.fullmatch(r"Dist\w*Error", name) or (name == "RuntimeError" and _LOST_PEER.search(str(error)))
    return "lost_peer" if is_collective else "exception"
