"""The cores and GPUs that a rank may use."""

import ctypes
import os

from pretrain.cluster.ranks import Rank
from pretrain.cores import usable_cores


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
