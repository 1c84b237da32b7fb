"""Settles a rank on its cores and its GPU."""

import socket
from collections.abc import Sequence
from functools import cache

import torch

from pretrain.cluster.binding import Place, bind, numa_node_of, share_of, split, topology_of
from pretrain.host.accelerator import allow_tf32, describe
from pretrain.host.collectives import from_all
from pretrain.host.process import allowance, allowed_cores
from pretrain.settings.schema import SpeedSettings
from pretrain.training.device.hardware import Hardware


def settle(rank: int, hardware: Hardware, speed: SpeedSettings) -> Sequence[int] | None:
    """Call it on all ranks, once they are connected. Returns the cores for the workers, if those are bound."""
    torch.set_num_threads(hardware.threads)
    if hardware.device.is_gpu:
        allow_tf32(speed.tf32)
    if speed.binding == "none":
        return None
    place = _place_at_first(hardware.device.torch_device)
    cores = share_of(from_all(place), rank, topology_of(place.allowed))
    # Other jobs on the same cores would all put their threads on the first ones.
    splits = speed.binding == "split" and hardware.workers and len(place.allowed) <= allowance()
    own, of_workers = split(cores, hardware.threads) if splits else (cores, cores)
    bind(own)
    return of_workers


@cache
def _place_at_first(device: torch.device) -> Place:
    """A later attempt in this process is bound already."""
    node = None if device.type == "cpu" else numa_node_of(describe(device).pci_address)
    return Place(socket.gethostname(), frozenset(allowed_cores()), node)
