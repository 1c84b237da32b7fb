"""Deals a node's cores to its ranks, and a rank's cores to its threads and its loader workers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pretrain.cluster.ranks import Rank
from pretrain.host.process import allowance, allowed_cores

_SYSTEM = Path("/sys")


class Place(NamedTuple):
    """Where a rank finds itself before any binding."""

    host: str
    allowed: frozenset[int]
    gpu_node: int | None
    """The NUMA node of its GPU."""


class Core(NamedTuple):
    numa_node: int = 0
    first_sibling: int = 0
    """Hyperthreads of one physical core have the same."""


@cache  # speed.binding narrows what is allowed later
def cores_of(rank: Rank) -> int:
    allowed, per_task = len(allowed_cores()), os.environ.get("SLURM_CPUS_PER_TASK", "")
    if rank.launcher == "srun" and per_task.isdecimal():
        allowed = min(allowed, int(per_task))
    elif rank.launcher not in ("srun", "mpirun"):  # these two may have bound each rank to its own part of the node
        allowed //= rank.local_size
    return max(1, min(allowed, allowance() // rank.local_size))


def share_of(places: Sequence[Place], rank: int, topology: Mapping[int, Core]) -> list[int]:
    """Ranks that may use the same cores divide them. A rank that its launcher has bound keeps what it has."""
    own = places[rank]
    rivals = [at for at, place in enumerate(places) if (place.host, place.allowed) == (own.host, own.allowed)]
    cores = sorted(own.allowed, key=lambda core: (topology[core], core))
    on_node = {places[at].gpu_node: [c for c in cores if topology[c].numa_node == places[at].gpu_node] for at in rivals}
    neighbours = {node: [at for at in rivals if places[at].gpu_node == node] for node in on_node}
    # Staying near the GPU is not worth losing half of one's cores.
    if all(len(on_node[node]) / len(neighbours[node]) > len(cores) / len(rivals) / 2 for node in on_node):
        cores, rivals = on_node[own.gpu_node], neighbours[own.gpu_node]
    at = rivals.index(rank)
    first = at * len(cores) // len(rivals)
    return cores[first : max(first + 1, (at + 1) * len(cores) // len(rivals))]


def split(cores: Sequence[int], threads: int) -> tuple[Sequence[int], Sequence[int]]:
    """For the training process and for its workers. With too few to divide, both get all."""
    return (cores[:threads], cores[threads:]) if threads < len(cores) else (cores, cores)


def bind(cores: Iterable[int]) -> None:
    """The kernel binds threads, not processes."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def topology_of(cores: Iterable[int]) -> dict[int, Core]:
    found = {}
    for core in cores:
        folder = _SYSTEM / f"devices/system/cpu/cpu{core}"
        node = next((int(path.name.removeprefix("node")) for path in folder.glob("node[0-9]*")), 0)
        siblings = _text(folder / "topology/thread_siblings_list").replace("-", ",").partition(",")[0]
        found[core] = Core(node, int(siblings or core))
    return found


def numa_node_of(pci_address: str) -> int | None:
    text = _text(_SYSTEM / f"bus/pci/devices/{pci_address}/numa_node")
    return int(text) if text.isdecimal() else None


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
