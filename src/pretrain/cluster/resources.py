"""The cores and GPUs that a rank may use."""

import ctypes
import os
from functools import cache

from pretrain.cluster.ranks import Rank
from pretrain.cores import allowance, allowed_cores


@cache  # speed.binding narrows what is allowed later
def cores_of(rank: Rank) -> int:
    allowed, per_task = len(allowed_cores()), os.environ.get("SLURM_CPUS_PER_TASK", "")
    if rank.launcher == "srun" and per_task.isdecimal():
        allowed = min(allowed, int(per_task))
    elif rank.launcher not in ("srun", "mpirun"):  # these two may have bound each rank to its own part of the node
        allowed //= rank.local_size
    return max(1, min(allowed, allowance() // rank.local_size))


def visible_gpus() -> int:
    """Asks the driver, which is quick and needs no torch. A process that found any must not fork ranks."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
