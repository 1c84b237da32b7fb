"""Brings the ranks together, or says why they cannot meet."""

import os
import secrets
import socket
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from pretrain.cluster.ranks import Rank
from pretrain.data.loader import allow_many_open_files
from pretrain.errors import NETWORK_ADVICE, ContactError, InputError, gist_of
from pretrain.host.accelerator import backend_for, describe, gpu_count, use
from pretrain.recovery.verdicts import kind_of
from pretrain.settings.durations import seconds_in
from pretrain.training.distributed.roll_call import RollCall

_POLL_SECONDS = 0.05
_FIRST_SUM_VALUES = 1 << 20  # NCCL opens some of its links only for a large message
_SHOW_ALL_GPUS = (
    "Each rank sees only its own GPU, as under srun --gpus-per-task, and NCCL often fails then. "
    "Give srun --gpus-per-node in its place, or add --gpu-bind=none."
)


def connect(rank: Rank, device: torch.device, roll_call: RollCall, hang_after: str | float | None = "10m") -> None:
    """The supervisor watches from here until the roll call is ended."""
    use(device)
    if rank.world_size == 1:
        return
    allow_many_open_files()  # the first rank holds a socket for each other
    os.environ.update(MASTER_ADDR=rank.address, MASTER_PORT=str(rank.port))
    # The supervisor judges hangs. NCCL's own 10 minutes would end ranks that wait for a slow save, and blame them.
    timeout = timedelta(seconds=seconds_in(hang_after), hours=2) if hang_after else timedelta(days=20)
    on_gpu: dict[str, Any] = {} if device.type == "cpu" else {"device_id": device}
    try:
        store = _rendezvous(rank, device, roll_call, timeout)
        roll_call.begin("open their links to each other")
        dist.init_process_group(backend_for(device), None, timeout, rank.world_size, rank.index, store, **on_gpu)
        roll_call.begin("finish a first all-reduce")
        dist.all_reduce(values := torch.zeros(_FIRST_SUM_VALUES, device=device))
        values[0].item()
    except RuntimeError as error:
        if kind_of(error) in ("device_error", "out_of_memory"):  # this is the GPU's first use
            raise
        sees_own_gpu_alone = on_gpu and rank.local_size > 1 == gpu_count()
        raise ContactError(f"{gist_of(error)}. {_SHOW_ALL_GPUS if sees_own_gpu_alone else NETWORK_ADVICE}") from error


def disconnect() -> None:
    if dist.is_initialized():
        dist.barrier()  # or a launcher may take an early exit for the end, and kill the rank that still writes
        dist.destroy_process_group()


def _rendezvous(rank: Rank, device: torch.device, roll_call: RollCall, timeout: timedelta) -> dist.Store:
    roll_call.heart.wait_for(f"rank 0 to answer at {rank.address}, port {rank.port}")
    serves = rank.index == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    roll_call.store = dist.TCPStore(rank.address, rank.port, None, serves, timeout, False, multi_tenant=True)
    roll_call.begin(f"arrive at {rank.address}, port {rank.port}")
    prefix = unused_prefix(roll_call.store, rank) if rank.launcher == "torchrun" else "run"
    store = dist.PrefixStore(prefix, roll_call.store)
    if backend_for(device) != "gloo":
        own = f"rank {rank.index}"
        if (first := store.compare_set(f"gpu/{describe(device).uuid}", "", own).decode()) != own:
            store.set("shared_gpu", f"{first} and {own} on {socket.gethostname()}")
    _await_all(store, "arrived", rank.world_size)
    if store.check(["shared_gpu"]):
        pair = store.get("shared_gpu").decode()
        with suppress(dist.DistError):  # the store ends with the first rank
            _await_all(store, "refused", rank.world_size)
        raise InputError(
            f"{pair} have the same GPU, and NCCL needs one for each. Start as many ranks on a node as it has GPUs, "
            "as with srun --ntasks-per-node=4 --gpus-per-node=4."
        )
    return store


def _await_all(store: dist.Store, name: str, world_size: int) -> None:
    if store.add(name, 1) == world_size:
        store.set(f"all {name}", "")
    store.wait([f"all {name}"])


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
