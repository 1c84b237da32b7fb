"""The cores and GPUs that this process may use."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path

from pretrain.cluster.ranks import Rank


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or no limit
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    given = os.environ.get("PRETRAIN_CORES", "")  # by a scheduler that does not enforce it
    return min(cores, int(given) or cores) if given.isdecimal() else cores


def cores_of(rank: Rank) -> int:
    cores = usable_cores()
    if rank.launcher == "srun" and os.environ.get("SLURM_CPUS_PER_TASK", "").isdecimal():
        return min(cores, int(os.environ["SLURM_CPUS_PER_TASK"]))
    if rank.launcher == "mpirun":  # which binds each rank to its own part of the node
        return max(1, min(cores, (os.cpu_count() or 1) // rank.local_size))
    return max(1, cores // rank.local_size)


def visible_gpus() -> int:
    """Asks the driver, which is quick and needs no torch. A process that found any must not fork ranks."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
