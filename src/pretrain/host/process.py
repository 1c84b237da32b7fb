"""This process: the cores that it may use, the signals that ask it to stop, and its end with its parent."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

# A scheduler may not enforce what it gave. Each count holds only inside that scheduler's job.
_COUNTS = {"SLURM_CPUS_ON_NODE": "SLURM_JOB_ID", "NCPUS": "PBS_JOBID", "NSLOTS": "JOB_ID"}
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1


def usable_cores() -> int:
    return min(len(allowed_cores()), allowance())


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def allowance(env: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """For all of the job's processes on this node together, wherever they may run."""
    given = [env.get("PRETRAIN_CORES", ""), *(env.get(count, "") for count, job in _COUNTS.items() if job in env)]
    counts = [int(text) for text in given if text.isdecimal() and int(text)]
    return max(1, min([*counts[:1], *_quotas(root)], default=os.cpu_count() or 1))


def cgroups(controller: str, root: Path) -> set[Path]:
    """This process's cgroup and all above it, in either version. A container sees its own as the root."""
    groups = {Path("/")}
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                groups |= {Path(path), *Path(path).parents}
    return groups


def _quotas(root: Path) -> Iterator[int]:
    for group in cgroups("cpu", root):
        for names in ([f"{group}/cpu.max"], [f"cpu{group}/cpu.cfs_quota_us", f"cpu{group}/cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                text = " ".join((root / f"sys/fs/cgroup/{name}").read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota // period


def process_stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat, from the state on. Empty if it is gone or hidden."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return []


def handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> None:
    for number in STOP_SIGNALS:
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # as under nohup
            signal.signal(number, handler)


def die_with_parent(parent_pid: int, number: int = signal.SIGKILL) -> None:
    """Have the kernel signal this process when its parent ends, even by `kill -9`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent_pid:
        os._exit(1)


def exit_at_once(status: int) -> NoReturn:
    """Unloading torch takes seconds of a scheduler's grace period, and the ranks have written everything."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
