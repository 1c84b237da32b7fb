"""Checks of a node's GPUs or CPU, and of their links within the node and to another."""

import os
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from pretrain.errors import gist_of
from pretrain.health.node import Finding
from pretrain.host.accelerator import (
    backend_for,
    data_sheet_tflops,
    describe,
    gpu_count,
    gpu_device,
    sum_across_gpus,
    use,
    why_unsupported,
)

_DRIVER_FILES = ("/dev/nvidiactl", "/proc/driver/nvidia")
_LEAST_SHARE_OF_DATA_SHEET = 0.2
_GPU_SIDE = 8192
_GPU_BYTES, _CPU_BYTES = 128 << 20, 16 << 20
_TURNS = 3  # the first opens the links
_TIMEOUT = timedelta(seconds=30)
_TELL_ADMINS = "Tell the cluster's administrators."


def check_gpus(accelerator: str, given: int, asked: int) -> Finding:
    """`given` is how many CUDA_VISIBLE_DEVICES lists. A scheduler may count those `asked` for, and list none."""
    if accelerator == "cpu":
        return Finding("GPUs", "ok", "none are asked for")
    seen = gpu_count()
    if not seen:
        return _without_gpus(accelerator, given or asked)
    if seen < given:
        return Finding("GPUs", "failed", f"{given} were assigned, but only {seen} can be used. {_TELL_ADMINS}")
    for index in range(seen):
        if why := why_unsupported(gpu_device(index)):
            return Finding("GPUs", "failed", why)
    return Finding("GPUs", "ok", f"{seen} x {describe(gpu_device(0)).name}")


def _without_gpus(accelerator: str, given: int) -> Finding:
    if any(map(os.path.exists, _DRIVER_FILES)):
        fix = "Ask the scheduler for one, give singularity --nv, and check that the driver suits CUDA"
        text = f"none can be used. {fix} {torch.version.cuda}. For the CPU, set trainer.accelerator to cpu."
        return Finding("GPUs", "failed", text)
    if accelerator != "auto":
        return Finding("GPUs", "failed", "there is no NVIDIA driver. Ask for a node with GPUs.")
    if given:
        return Finding("GPUs", "warning", "GPUs were given, but there is no NVIDIA driver, so the CPU trains")
    return Finding("GPUs", "ok", "there are none, so the CPU trains")


def check_arithmetic(device: torch.device) -> tuple[Finding, float]:
    """Also gives the TFLOP/s. Sums of small whole numbers are exact in any order and any precision."""
    on_gpu = device.type != "cpu"
    topic, side = (f"GPU {device.index}", _GPU_SIDE) if on_gpu else ("CPU", 256)
    try:
        draws = torch.Generator().manual_seed(0)
        left, right = (torch.randint(-1, 2, (side, side), generator=draws, dtype=torch.int8) for _ in range(2))
        a, b = (each.to(device, torch.float16 if on_gpu else torch.float32) for each in (left, right))
        seconds = []
        for _ in range(10):
            start = time.perf_counter()
            product = a @ b
            product[0, 0].item()
            seconds.append(time.perf_counter() - start)
        # Freivalds' test, in whole numbers on the host, covers every element.
        probe = torch.randint(1, 100, (side,), generator=draws, dtype=torch.int32)
        is_right = torch.equal(_times(product.int().cpu(), probe), _times(left.int(), _times(right.int(), probe)))
    except RuntimeError as error:
        return Finding(topic, "failed", f"a matrix product fails: {gist_of(error)}. {_TELL_ADMINS}"), 0.0
    speed = 2 * side**3 / min(seconds) / 1e12
    if not is_right:
        return Finding(topic, "failed", f"a matrix product comes out wrong. {_TELL_ADMINS}"), speed
    if on_gpu and speed < _LEAST_SHARE_OF_DATA_SHEET * (data_sheet_tflops(describe(device).name) or 0):
        return Finding(topic, "failed", f"it makes only {speed:.0f} TFLOP/s. See nvidia-smi for other users."), speed
    return Finding(topic, "ok", f"a matrix product is right, at {speed:.3g} TFLOP/s"), speed


def _times(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return (matrix * vector).sum(1, dtype=torch.int32)


def check_gpu_links(count: int) -> Finding:
    try:
        parts = [_ones(gpu_device(index)) for index in range(count)]
        speed = _speed_of_sum(lambda: sum_across_gpus(parts), count)
    except RuntimeError as error:
        return Finding("GPU links", "failed", f"a sum over the GPUs fails: {gist_of(error)}. Try NCCL_P2P_DISABLE=1.")
    return Finding("GPU links", "ok", f"a sum over {count} GPUs is right, at {speed:.3g} GB/s")


def time_all_reduces(address: str, port: int, rank: int, devices: Sequence[torch.device]) -> list[float]:
    """GB/s for each device, since each GPU may have a network card of its own. Two nodes call it at once."""
    # Its own store: the default one counts groups, and the two have met in different numbers of them.
    store = dist.TCPStore(address, port, 2, is_master=rank == 0, timeout=_TIMEOUT)
    return [_time_all_reduce(dist.PrefixStore(str(at), store), rank, device) for at, device in enumerate(devices)]


def _time_all_reduce(store: dist.Store, rank: int, device: torch.device) -> float:
    def all_reduce() -> torch.Tensor:
        dist.all_reduce(values.fill_(1))
        return values

    use(device)
    on_gpu: dict[str, Any] = {} if device.type == "cpu" else {"device_id": device}
    dist.init_process_group(backend_for(device), None, _TIMEOUT, 2, rank, store, **on_gpu)
    try:
        values = _ones(device)
        return _speed_of_sum(all_reduce, 2)
    finally:
        dist.destroy_process_group()


def _ones(device: torch.device) -> torch.Tensor:
    return torch.ones((_CPU_BYTES if device.type == "cpu" else _GPU_BYTES) // 4, device=device)


def _speed_of_sum(add: Callable[[], torch.Tensor], expected: int) -> float:
    seconds = []
    for _ in range(_TURNS):
        start = time.perf_counter()
        total = add()
        total[0].item()
        seconds.append(time.perf_counter() - start)
        if not (total == expected).all():
            raise RuntimeError("the sum comes out wrong")
    return total.nbytes / min(seconds) / 1e9
