"""Reconciles the settings with the launcher and the node: how many ranks, on which devices."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from pretrain.cluster.ranks import Rank
from pretrain.errors import InputError
from pretrain.settings.trainer import TrainerSettings


class PlannedJob(NamedTuple):
    """What launch/submit.sh will ask for. GPUs and cores are for each node, and 0 if not known."""

    nodes: int
    gpus: int
    cores: int
    gpu_type: str

    @classmethod
    def of(cls, text: str) -> "PlannedJob":
        nodes, gpus, cores, *gpu_type = text.split()
        return cls(int(nodes), int(gpus), int(cores), " ".join(gpu_type))


@dataclass(frozen=True)
class Layout:
    gpus: tuple[int, ...]
    """The GPU of each rank on this node; empty for the CPU."""
    local_size: int
    nodes: int
    planned: PlannedJob | None = None
    """For a dry run that describes a job, instead of the machine that it is on."""


def planned_layout(trainer: TrainerSettings, job: PlannedJob, spare_nodes: int) -> Layout:
    trainer = replace(trainer, num_nodes=max(1, job.nodes - spare_nodes))
    return replace(choose_layout(trainer, None, job.gpus, dry_run=True), planned=job)


def choose_layout(trainer: TrainerSettings, launched: Rank | None, visible_gpus: int, dry_run: bool) -> Layout:
    """A dry run takes the settings' word for hardware that it cannot see."""
    devices = trainer.devices
    listed = devices if isinstance(devices, list) else None
    asked = len(listed) if listed else devices if isinstance(devices, int) and devices > 0 else None
    if listed and trainer.accelerator == "cpu":
        raise InputError(f"trainer.devices {listed} lists GPUs. For the CPU, give a number of ranks.")
    on_gpu = trainer.accelerator != "cpu" and bool(visible_gpus or listed or trainer.accelerator != "auto")
    if launched:
        local_size, nodes = launched.local_size, -(-launched.world_size // launched.local_size)
        _check_launcher(launched, asked, trainer.num_nodes)
    else:
        local_size, nodes = asked or (max(visible_gpus, 1) if on_gpu else 1), trainer.num_nodes or 1
    if not on_gpu:
        return Layout((), local_size, nodes)
    if launched and launched.launcher != "torchrun" and visible_gpus == 1:
        return Layout((0,) * local_size, local_size, nodes)  # as with --gpus-per-task=1, each sees only its own
    gpus = tuple(listed or range(local_size))
    if max(gpus) >= visible_gpus and not dry_run:
        raise InputError(
            f"the run needs GPU {max(gpus)}, counting from 0, but this process sees {visible_gpus} GPUs. "
            "Check trainer.devices, the job's request and singularity's --nv, or set trainer.accelerator to cpu."
        )
    return Layout(gpus, local_size, nodes)


def _check_launcher(launched: Rank, devices: int | None, nodes: int | None) -> None:
    if devices not in (None, launched.local_size):
        raise InputError(
            f"trainer.devices is {devices}, but {launched.launcher} started {launched.local_size} on this node. "
            "Start one rank for each device, and leave trainer.devices at auto."
        )
    if nodes and (nodes == 1) != (launched.world_size == launched.local_size):
        raise InputError(
            f"trainer.num_nodes is {nodes}, but {launched.launcher} started {launched.world_size} ranks, "
            f"{launched.local_size} of them on this node. Leave trainer.num_nodes out."
        )
    if nodes and devices and nodes * devices != launched.world_size:
        raise InputError(
            f"trainer.num_nodes and trainer.devices make {nodes * devices} ranks, but {launched.launcher} "
            f"started {launched.world_size}. Leave both out."
        )
