"""How a rank ended, and which of several endings explains the others."""

import errno
import re
import signal
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pretrain.errors import EXIT_FAILED, EXIT_STOPPED, ContactError, RunError, gist_of
from pretrain.host.process import STOP_SIGNALS

Kind = Literal[
    "refusal",
    "stopped",
    "out_of_memory",
    "out_of_host_memory",
    "device_error",
    "death",
    "exception",
    "hang",
    "unconnected",
    "lost_peer",
    "finished",
]
"""The likelier to be the cause of the others, the earlier. A refusal is an error that no restart would cure."""

ACCOUNT_VARIABLE = "PRETRAIN_ACCOUNT_FILE"
"""Names the file in which a job's agent wants the `Account`."""
MAKE_ROOM = "Free disk space or get write access, then run the same command to continue."

_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|can't allocate memory|_ALLOC(ATION)?_FAILED", re.IGNORECASE)
_DEVICE_ERROR = re.compile(r"CUDA error|ECC error|CUBLAS_STATUS_EXECUTION_FAILED|CUDNN_STATUS_EXECUTION_FAILED")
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
    ranks: Sequence[int] = ()
    """Those that seem to be at fault."""
    result: dict[str, Any] | None = None
    """What a finished command gives a caller in Python."""

    @property
    def is_crash(self) -> bool:
        return self.kind not in ("finished", "stopped", "refusal")


@dataclass(frozen=True)
class Account:
    """What a node's supervisor tells its job."""

    verdicts: list[Verdict]
    """One for each start of the ranks."""
    local_size: int
    has_trained: bool

    @classmethod
    def stored_in(cls, record: dict[str, Any]) -> "Account":
        return cls([Verdict(**each) for each in record["verdicts"]], record["local_size"], record["has_trained"])


def verdict_of(work: Callable[[], int | Verdict], who: str) -> Verdict:
    try:
        status = work()
    except RunError as error:
        return Verdict("refusal", error.exit_status, str(error), ranks=error.faulty_ranks)
    except ContactError as error:
        return Verdict("lost_peer", summary=f"{who} cannot connect to the other ranks: {error}", lead=-2)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
            where = f" for {error.filename}" if error.filename else ""
            return Verdict("refusal", summary=f"{who}: {error.strerror}{where}. {MAKE_ROOM}")
        kind = kind_of(error)
        lost = f"lost contact with another rank ({gist_of(error)})"
        what = {"out_of_memory": "ran out of memory", "lost_peer": lost}.get(kind)
        said = traceback.format_exception_only(error)[0].splitlines()[0][:300].strip()
        return Verdict(kind, EXIT_FAILED, f"{who} {what or f'failed with {said}'}", traceback.format_exc().rstrip())
    if isinstance(status, Verdict):
        return status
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


def root_causes(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """All that are as likely to be it."""
    cause = root_cause(verdicts)
    return [each for each in verdicts if (each.kind, each.lead) == (cause.kind, cause.lead)]


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def kind_of(error: Exception) -> Kind:
    """By name and text, since a supervisor has no torch."""
    name = type(error).__name__
    if is_out_of_memory(error):
        return "out_of_memory"
    if _DEVICE_ERROR.search(str(error)) and "device-side assert" not in str(error):  # which is a bad index
        return "device_error"
    is_collective = re.fullmatch(r"Dist\w*Error", name) or (name == "RuntimeError" and _LOST_PEER.search(str(error)))
    return "lost_peer" if is_collective else "exception"
