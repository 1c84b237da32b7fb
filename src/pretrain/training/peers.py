"""Connects the ranks, and lets the first one decide for all."""

import os
import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from pretrain.accelerator import backend_for, use
from pretrain.cluster.ranks import Rank
from pretrain.errors import RunError
from pretrain.settings.durations import seconds_in

T = TypeVar("T")
_POLL_SECONDS = 0.05


def connect(rank: Rank, device: torch.device, hang_after: str | float | None = "10m") -> None:
    use(device)
    if rank.world_size == 1:
        return
    os.environ.update(MASTER_ADDR=rank.address, MASTER_PORT=str(rank.port))
    on_gpu: dict[str, Any] = {"device_id": device} if device.type != "cpu" else {}
    store, *_ = next(dist.rendezvous("env://", rank.index, rank.world_size))
    # The supervisor judges hangs. NCCL's own 10 minutes would end ranks that wait for a slow save, and blame them.
    timeout = timedelta(seconds=seconds_in(hang_after), hours=2) if hang_after else timedelta(days=20)
    backend = backend_for(device)
    store = dist.PrefixStore(unused_prefix(store, rank) if rank.launcher == "torchrun" else "run", store)
    dist.init_process_group(backend, None, timeout, rank.world_size, rank.index, store, **on_gpu)


def unused_prefix(store: dist.Store, rank: Rank) -> str:
    """torchrun keeps its store across restarts, with the addresses of the dead ranks in it.

    Its count of restarts may differ between nodes, so the first rank makes up a name, and each other asks for it.
    """
    word = secrets.token_hex(8)
    if rank.index:
        store.set(f"question/{rank.index}", word)
        prefix = store.get(f"answer/{word}").decode()
        store.add(f"joined/{prefix}", 1)
        return prefix
    while store.add(f"joined/{word}", 0) < rank.world_size - 1:
        for other in range(1, rank.world_size):
            store.set(f"answer/{store.get(f'question/{other}').decode()}", word)
        time.sleep(_POLL_SECONDS)
    return word


def disconnect() -> None:
    if dist.is_initialized():
        dist.barrier()  # or a launcher may take an early exit for the end, and kill the rank that still writes
        dist.destroy_process_group()


def decided_by_first(decide: Callable[[], T]) -> T:
    """Every rank gets the first rank's answer, or raises its refusal."""
    if not dist.is_initialized():
        return decide()
    answer: Any = None
    if dist.get_rank() == 0:
        try:
            answer = decide()
        except RunError as refusal:
            answer = refusal
    answer = sent_by(0, answer)
    if isinstance(answer, RunError):
        raise answer
    return answer


def sent_by(rank: int, value: T) -> T:
    """That rank's value, on every rank."""
    box = [value if not dist.is_initialized() or dist.get_rank() == rank else None]
    if dist.is_initialized():
        dist.broadcast_object_list(box, src=rank)
    return cast(T, box[0])


def from_all(value: T) -> list[T]:
    if not dist.is_initialized():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def summed(values: torch.Tensor) -> torch.Tensor:
    """Over the ranks, in place. On a GPU this is queued, and the host goes on."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values
