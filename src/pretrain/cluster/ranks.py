"""Which rank this process is, whichever launcher started it."""

import os
import re
import socket
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pretrain.errors import InputError

Environment = Mapping[str, str]
_LOOPBACK = "127.0.0.1"
_FIRST_PORT, _PORTS = 20_000, 10_000  # below the range that Linux gives to outgoing connections
_JOB_NAMES = (
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PBS_JOBID",
    "JOB_ID",
    "PALS_APID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
)
# The variables with the rank, the number of ranks, and the same two for this node.
_MPI: list[tuple[str, ...]] = [
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
]
_OTHER_MPI: list[tuple[str, ...]] = [
    ("PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"),  # Cray's PALS
    *(("PALS_RANKID", size, "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE") for size in ("PMI_SIZE", "WORLD_SIZE")),
    tuple(f"MV2_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
]
# Each with its value for a process that is alone.
_SIGNS_OF_OTHERS = {
    **dict.fromkeys(("PMI_SIZE", "PALS_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"), "1"),
    **dict.fromkeys(("PMI_RANK", "PMIX_RANK", "PALS_RANKID"), "0"),
}


@dataclass(frozen=True)
class Rank:
    index: int = 0
    world_size: int = 1
    local_index: int = 0
    local_size: int = 1
    """Ranks on this node."""
    address: str = _LOOPBACK
    """Of rank 0."""
    port: int = 0
    launcher: str = "pretrain"


def rank_from_launcher(env: Environment = os.environ) -> Rank | None:
    """None if this process is alone, also inside a job whose variables speak of other tasks."""
    if "PRETRAIN_STARTS_RANKS" in env:  # a job script used the launcher only to reach this node
        return None
    names: tuple[str, ...]
    if "RANK" in env and "WORLD_SIZE" in env and "LOCAL_RANK" in env:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        return _rank("torchrun", {"LOCAL_WORLD_SIZE": env["WORLD_SIZE"], **env}, *names)
    # With NODE_RANK, the user has the launcher start one command on each node, and that starts the node's ranks.
    for names in _MPI if "NODE_RANK" in env else _MPI + _OTHER_MPI:
        if all(name in env for name in names):
            return _rank("mpirun", env, *names) if env[names[1]] != "1" else None
    # Only srun sets the step's variables. With --pty they describe a shell, not ranks.
    if env.get("SLURM_STEP_NUM_TASKS", "1") != "1" and "SLURM_PROCID" in env and "SLURM_PTY_PORT" not in env:
        tasks = _tasks_on_node(env.get("SLURM_STEP_TASKS_PER_NODE", ""), _number(env, "SLURM_NODEID"))
        names = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "tasks")
        return _rank("srun", {**env, "tasks": tasks}, *names)
    if "NODE_RANK" not in env and "SLURM_PTY_PORT" not in env:
        _refuse_unknown_launcher(env)
    return None


def ranks_of_this_node(local_size: int, nodes: int, env: Environment = os.environ) -> list[Rank]:
    """The ranks to start when there is no launcher. Several nodes find each other as Lightning's do."""
    if nodes == 1:
        node, address, port = 0, _LOOPBACK, free_port() if local_size > 1 else 0
    elif "NODE_RANK" in env and "MASTER_ADDR" in env and "MASTER_PORT" in env:
        node, address, port = _number(env, "NODE_RANK"), env["MASTER_ADDR"], _port(env)
        if node >= nodes:
            raise InputError(f"NODE_RANK is {node}, but trainer.num_nodes is {nodes}. Nodes count from 0.")
    else:
        raise InputError(
            f"trainer.num_nodes is {nodes}, but nothing started the other nodes. Use srun, mpirun or torchrun, "
            "or run this on each node with NODE_RANK, MASTER_ADDR and MASTER_PORT set."
        )
    return [
        Rank(node * local_size + local, nodes * local_size, local, local_size, address, port)
        for local in range(local_size)
    ]


def _refuse_unknown_launcher(env: Environment) -> None:
    """Or each of its processes would train alone."""
    signs = [name for name, alone in _SIGNS_OF_OTHERS.items() if env.get(name, alone) != alone]
    signs += ["RANK", "WORLD_SIZE"] if "RANK" in env and env.get("WORLD_SIZE", "1") != "1" else []
    if signs:
        raise InputError(
            f"a launcher started several processes ({', '.join(f'{name}={env[name]}' for name in signs)}), but does "
            "not say all that they need to train together. Set RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE "
            "for each; under Cray's mpiexec, WORLD_SIZE is enough. For runs of their own, unset those variables."
        )


def _rank(launcher: str, env: Environment, *names: str) -> Rank:
    index, world_size, local_index, local_size = (_number(env, name) for name in names)
    if not (index < world_size and local_index < local_size <= world_size):
        said = ", ".join(f"{name}={env[name]}" for name in names)
        raise InputError(f"{launcher}'s variables contradict each other: {said}. Unset those left from another job.")
    address = env.get("MASTER_ADDR") or (_LOOPBACK if local_size == world_size else _first_host(env))
    # Without a given port, all ranks must arrive at the same one, and other jobs at another.
    job = repr([*(env.get(name) for name in _JOB_NAMES), *sys.argv[1:]]).encode()
    port = _port(env) if "MASTER_PORT" in env else _FIRST_PORT + zlib.crc32(job) % _PORTS
    return Rank(index, world_size, local_index, local_size, address, port, launcher)


def _number(env: Environment, name: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text := env.get(name, "")):
        raise InputError(f"the variable {name} must be a whole number, not '{text}'.")
    return int(text)


def _port(env: Environment) -> int:
    if (port := _number(env, "MASTER_PORT")) >= 1 << 16:
        raise InputError(f"MASTER_PORT is {port}, and ports end at 65535. Choose a lower one.")
    return port


def _first_host(env: Environment) -> str:
    hosts = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_JOB_NODELIST", "")
    if first := re.sub(r"\[(\w++)[^][]*\]", r"\1", hosts).partition(",")[0]:
        return first
    for name in ("PBS_NODEFILE", "PE_HOSTFILE"):
        with suppress(KeyError, OSError, IndexError, ValueError):
            return Path(env[name]).read_text().split()[0]
    raise InputError(
        "the ranks are on several nodes and do not know the first one. Pass its name to all of them, "
        "as in `mpirun -x MASTER_ADDR=$(hostname)`."
    )


def _tasks_on_node(text: str, node: int) -> str:
    """Slurm writes 2, 2, 2, 1 as `2(x3),1`."""
    nodes = 0
    for tasks, times in re.findall(r"([0-9]+)(?:\(x([0-9]{1,9})\))?", text):
        nodes += int(times or 1)
        if node < nodes:
            return tasks
    raise InputError(f"SLURM_STEP_TASKS_PER_NODE is '{text}', which has no node {node}. Start it with srun alone.")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]
