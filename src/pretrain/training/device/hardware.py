"""Fits a run to its device: precision, micro-batch, workers and threads."""

import os
import platform
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from pretrain.cluster.binding import cores_of
from pretrain.cluster.job import Job
from pretrain.errors import InputError
from pretrain.host.accelerator import data_sheet_tflops, describe, gpu_count, gpu_device, why_unsupported
from pretrain.models.cost import Cost
from pretrain.recovery.remedies import Remedies
from pretrain.settings.data import Sides
from pretrain.settings.schema import Settings
from pretrain.settings.trainer import PRECISION_NAMES
from pretrain.training.device.compilation import choose_compile, is_long

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_CPU_MEMORY_BYTES = 4 << 30  # fixed, so that the layout does not depend on what else the machine runs
_BYTES_PER_PARAMETER = 24  # weights, gradients, two moments, the average and a half-precision copy
# With activation checkpointing or a linear probe, only about one block's activations are alive at a time.
ONE_BLOCK_SHARE = 0.4
HEAVY_FLOPS = 1e9  # past this an image costs a CPU far more to train on than to load
_GPU_SIDE = 4096
_MOST_WORKERS = 64  # ViT-Tiny on an H100 can use about as many


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    name: str
    memory_bytes: int | None
    """None for a GPU that a dry run cannot see."""
    has_bf16: bool
    has_fast_fp16: bool

    @property
    def is_gpu(self) -> bool:
        return self.torch_device.type != "cpu"


@dataclass(frozen=True)
class Hardware:
    device: Device
    precision: str
    micro_batch_limit: int
    workers: int
    threads: int
    cores: int
    """That this rank may use."""
    compile: bool | str
    channels_last: bool
    smaller_limits: dict[Sides, int] = field(default_factory=dict)
    """With progressive resizing: the micro-batch limit at each of the earlier sizes."""


def device_of(job: Job) -> Device:
    if not job.layout.gpus:
        cpu = _cpu_info()
        name = re.search(r"model name\s*: (.+)", cpu)
        has_bf16 = bool(re.search(r"\b(avx512_bf16|amx_bf16)\b", cpu))
        return Device(
            torch.device("cpu"),
            f"CPU, {name[1] if name else platform.machine()}",
            _CPU_MEMORY_BYTES,
            has_bf16,
            False,
        )
    device = gpu_device(job.layout.gpus[job.rank.local_index])
    if (planned := job.layout.planned) or device.index >= gpu_count():
        return Device(device, f"{(planned and planned.gpu_type) or 'GPU'}, not visible from here", None, True, True)
    gpu = describe(device)
    # By capability, because is_bf16_supported() also counts emulation.
    return Device(device, gpu.name, gpu.memory_bytes, gpu.capability >= (8, 0), gpu.capability >= (7, 0))


def like_the_weakest(own: Device, devices: list[Device]) -> Device:
    """Ranks on unlike GPUs must still choose the same precision and the same number of micro-batches."""
    return replace(
        own,
        memory_bytes=min(each.memory_bytes or 0 for each in devices),
        has_bf16=all(each.has_bf16 for each in devices),
        has_fast_fp16=all(each.has_fast_fp16 for each in devices),
    )


def require_usable(device: Device) -> None:
    if device.memory_bytes is None:
        raise InputError(
            f"the driver shows a GPU that torch {torch.__version__} cannot use. "
            "Install a build of torch that suits the driver, or set trainer.accelerator to cpu."
        )
    if device.is_gpu and (why := why_unsupported(device.torch_device)):
        raise InputError(why)


def fit_to_device(
    device: Device, job: Job, settings: Settings, cost: Cost, remedies: Remedies, steps: int = 0
) -> Hardware:
    """`steps` is the length of the whole run, so that every attempt chooses alike."""
    heavy = cost.flops_per_image > HEAVY_FLOPS
    precision = choose_precision(settings.trainer.precision, device, heavy)
    chosen = settings.data.micro_batch_size
    if remedies.precision and precision != "fp32":
        precision = remedies.precision if device.has_bf16 else "fp32"
        chosen = -(-chosen // 2) if chosen and precision == "fp32" else chosen  # it was chosen for half precision
    planned, speed = job.layout.planned, settings.speed
    cores = max(1, planned.cores // job.rank.local_size) if planned else cores_of(job.rank)
    workers, threads = divide_cores(cores, device.is_gpu, heavy, settings.data.num_workers, speed.threads)
    share = ONE_BLOCK_SHARE if settings.model.activation_checkpointing or settings.model.linear_probe else 1.0
    images = -(-settings.data.global_batch_size // job.rank.world_size)

    def limit_for(cost: Cost) -> int:
        limit = chosen or _images_that_fit(device, precision, cost, share) or settings.data.global_batch_size
        if device.is_gpu and not chosen:
            limit = even_micro_batch(images, limit)
        return min(limit, remedies.micro_batch_limit or limit)

    limit = limit_for(cost)
    if settings.data.num_workers is None and not planned and os.path.isdir("/dev/shm"):
        batch_bytes = min(limit, images) * job.rank.local_size * cost.loader_bytes_per_image
        workers = min(workers, max(1, shutil.disk_usage("/dev/shm").total // (batch_bytes * (speed.prefetch + 1))))
    has_tensor_cores = device.is_gpu and device.has_fast_fp16
    prefers_channels_last = speed.memory_format == "auto" and has_tensor_cores and precision != "fp32"
    return Hardware(
        device,
        precision,
        limit,
        min(workers, remedies.worker_limit or workers),
        threads,
        cores,
        choose_compile(settings, has_tensor_cores, is_long(steps, images)),
        prefers_channels_last or speed.memory_format == "channels_last",
        {size: limit_for(each) for size, each in cost.smaller},
    )


def divide_cores(
    cores: int, on_gpu: bool, heavy: bool, workers: int | None = None, threads: int | None = None
) -> tuple[int, int]:
    """Workers and threads, where they are not given."""
    if workers is None:
        workers = min(_MOST_WORKERS, cores - 1 if on_gpu else cores // 8 if heavy else cores // 2)
        workers = min(workers, max(0, cores - (threads or 1)))
    most = os.environ.get("OMP_NUM_THREADS", "")  # a ceiling only: PBS sets it to all of the node's cores
    busy = min(workers, cores // 8) if heavy else workers  # beside a heavy model, any more stand idle
    free = 1 if on_gpu else min(cores - busy, int(most) if most.isdecimal() else cores)
    return workers, threads or max(1, free)


def even_micro_batch(images: int, limit: int) -> int:
    """One size for all micro-batches, if that costs under half of the limit. Each size is compiled on its own."""
    return next((size for size in range(min(limit, images), limit // 2, -1) if images % size == 0), limit)


def choose_precision(asked: str | int, device: Device, heavy: bool) -> str:
    if asked == "auto":
        if device.has_bf16 and (device.is_gpu or heavy):  # on a CPU, the casts cost a small model more than they gain
            return "bf16"
        return "fp16" if device.has_fast_fp16 else "fp32"
    precision = precision_name(asked)
    if precision == "bf16" and device.is_gpu and not device.has_bf16:
        raise InputError(f"{device.name} has no bf16 arithmetic. Set trainer.precision to auto or fp16.")
    return precision


def precision_name(spelling: str | int) -> str:
    for name, spellings in PRECISION_NAMES.items():
        if str(spelling) in spellings:
            return name
    raise InputError(f"there is no precision {spelling}. Use one of: {', '.join(PRECISION_NAMES)}.")


def peak_flops(hardware: Hardware) -> float:
    """What MFU is a share of: the data sheet's figure, or else the speed of a large matrix product."""
    device = hardware.device
    if device.is_gpu and hardware.precision != "fp32" and (tflops := data_sheet_tflops(device.name)):
        return tflops * 1e12
    slow_here = not device.is_gpu and not (hardware.precision == "bf16" and device.has_bf16)
    side, dtype = _GPU_SIDE if device.is_gpu else 512, torch.float32 if slow_here else DTYPES[hardware.precision]
    matrix = torch.ones(side, side, dtype=dtype, device=device.torch_device)
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)


def _images_that_fit(device: Device, precision: str, cost: Cost, activation_share: float) -> int | None:
    if device.memory_bytes is None:
        return None
    free = 0.8 * device.memory_bytes - _BYTES_PER_PARAMETER * cost.parameters
    per_image = cost.activation_bytes_per_image * activation_share * (1.2 if precision == "fp32" else 0.8)
    return max(1, int(free / max(per_image, 1)))


def _cpu_info() -> str:
    with suppress(OSError):
        return Path("/proc/cpuinfo").read_text()
    return ""
