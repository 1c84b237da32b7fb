"""Times large sums among a node's GPUs, and between each of them and its like on another node."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from pretrain.accelerator import backend_for, gpu_device, sum_across_gpus, use
from pretrain.errors import gist_of
from pretrain.health.node import Finding

_GPU_BYTES, _CPU_BYTES = 128 << 20, 16 << 20
_TURNS = 3  # the first opens the links
_TIMEOUT = timedelta(seconds=30)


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
