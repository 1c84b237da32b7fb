"""How many cores this process may use."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# A scheduler may not enforce what it gave. Each count holds only inside that scheduler's job.
_COUNTS = {"SLURM_CPUS_ON_NODE": "SLURM_JOB_ID", "NCPUS": "PBS_JOBID", "NSLOTS": "JOB_ID"}


def usable_cores() -> int:
    return min(len(allowed_cores()), allowance())


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def allowance(env: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """For all of the job's processes on this node together, wherever they may run."""
    given = [env.get("PRETRAIN_CORES", ""), *(env.get(count, "") for count, job in _COUNTS.items() if job in env)]
    counts = [int(text) for text in given if text.isdecimal() and int(text)]
    return max(1, min([*counts[:1], *_quotas(root)], default=os.cpu_count() or 1))


def _quotas(root: Path) -> Iterator[int]:
    """Of this process's cgroup and all above it, in either version. A container sees its own as the root."""
    groups = {Path("/")}
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {Path(path), *Path(path).parents}
    for group in groups:
        for names in ([f"{group}/cpu.max"], [f"cpu{group}/cpu.cfs_quota_us", f"cpu{group}/cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                text = " ".join((root / f"sys/fs/cgroup/{name}").read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota // period
