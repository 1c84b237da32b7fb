"""A server's GPUs as the driver and nvidia-smi show them, and how runs without a scheduler keep off each other's."""

import ctypes
import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pretrain.errors import InputError, RunError

_IDLE_MEGABYTES, _IDLE_PERCENT = 1000, 10  # a desktop takes some hundred MB
_POLL_SECONDS = 3


class Gpu(NamedTuple):
    number: str
    uuid: str
    is_idle: bool


def visible_gpus() -> int:
    """Asks the driver, which is quick and needs no torch. A process that found any must not fork ranks."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def listed_gpus() -> list[str] | None:
    """What CUDA_VISIBLE_DEVICES allows; None if it allows all."""
    if (text := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    return [name for name in map(str.strip, text.split(",")) if name.isdecimal() or name.startswith(("GPU-", "MIG-"))]


def claim_idle_gpus(count: int, wait: bool, advice: str = "Add --wait_for_gpus, or ask for fewer.") -> list[Gpu]:
    """Holds them until this process ends, and makes them the only ones that CUDA sees."""
    has_waited = False
    while True:
        allowed = _allowed(_all_gpus(), listed_gpus())
        if len(allowed) < count:
            found = f"only {len(allowed)} are here and in CUDA_VISIBLE_DEVICES"
            raise InputError(f"the run asks for {count} GPUs, but {found}. Ask for fewer, or widen that variable.")
        held: dict[Gpu, int] = {}
        for gpu in allowed:
            if gpu.is_idle and len(held) < count and (lock := _lock(gpu)) is not None:
                held[gpu] = lock
        if len(held) == count:
            # By UUID, since CUDA may number them differently.
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in held)
            return list(held)
        for lock in held.values():  # all or none, or two waiting runs could block each other
            os.close(lock)
        shortage = f"{len(held)} of {len(allowed)} GPUs are free, and the run needs {count}"
        if not wait:
            raise RunError(f"{shortage}. {advice}")
        if not has_waited:
            print(f"waiting: {shortage}", flush=True)
        has_waited = True
        time.sleep(_POLL_SECONDS + os.getpid() % 10 / 10)


def keep_to_share(count: int) -> None:
    """PBS and Grid Engine may count a job's GPUs and neither name nor fence them. The rest are other jobs'."""
    if listed_gpus() is None and shutil.which("nvidia-smi") and len(_all_gpus()) > count:
        claim_idle_gpus(count, wait=False, advice="The scheduler counts them as free: see nvidia-smi for their users.")


def _allowed(gpus: Sequence[Gpu], listed: list[str] | None) -> list[Gpu]:
    if listed is None:
        return list(gpus)
    return [gpu for gpu in gpus if any(name == gpu.number or gpu.uuid.startswith(name) for name in listed)]


def _all_gpus() -> list[Gpu]:
    in_use = {uuid for (uuid,) in _query("--query-compute-apps=gpu_uuid")}
    return [
        Gpu(number, uuid, uuid not in in_use and _is_under(used, _IDLE_MEGABYTES) and _is_under(busy, _IDLE_PERCENT))
        for number, uuid, used, busy in _query("--query-gpu=index,uuid,memory.used,utilization.gpu")
    ]


def _is_under(figure: str, limit: int) -> bool:
    return not figure.isdecimal() or int(figure) < limit  # some GPUs give [N/A]


def _query(what: str) -> list[list[str]]:
    try:
        done = subprocess.run(
            ["nvidia-smi", what, "--format=csv,noheader,nounits"], capture_output=True, text=True, timeout=60
        )
    except FileNotFoundError:
        raise InputError("--gpus free:N needs nvidia-smi. In a container, give singularity --nv.") from None
    except subprocess.TimeoutExpired:
        raise RunError("nvidia-smi does not answer. Tell the server's administrator.") from None
    if done.returncode:
        raise RunError(f"nvidia-smi fails: {(done.stdout + done.stderr).strip()}")
    rows = ([part.strip() for part in line.split(",")] for line in done.stdout.splitlines())
    return [row for row in rows if len(row) == len(what.split(","))]  # any other line is a notice


def _lock(gpu: Gpu) -> int | None:
    """A run takes seconds to show in nvidia-smi. All users and containers share /tmp, and a lock dies with its run."""
    path = Path(os.environ.get("PRETRAIN_GPU_LOCKS", "/tmp"), f"pretrain-{gpu.uuid}.lock")
    try:
        with suppress(FileExistsError):
            created = os.open(path, os.O_CREAT | os.O_EXCL)
            os.fchmod(created, 0o444)
            os.close(created)
        lock = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise RunError(f"cannot open {path}: {error.strerror}. Set PRETRAIN_GPU_LOCKS to a common folder.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock
