"""All that `pretrain` asks of torch's CUDA runtime and of NCCL. The tests put a second device behind it."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.cuda.comm
import torch.distributed as dist
from torch import Tensor

# Dense half-precision TFLOP/s from NVIDIA's data sheets. The first match counts.
_PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312, "V100": 125}


class Gpu(NamedTuple):
    name: str
    memory_bytes: int
    capability: tuple[int, int]
    uuid: str
    pci_address: str


def gpu_device(index: int) -> torch.device:
    """A dry run names one even where torch has no accelerator."""
    return torch.device((torch.accelerator.current_accelerator() or torch.device("cuda")).type, index)


def gpu_count() -> int:
    return torch.accelerator.device_count() if torch.accelerator.is_available() else 0


def describe(device: torch.device) -> Gpu:
    gpu = _runtime(device).get_device_properties(device)
    address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
    return Gpu(gpu.name, gpu.total_memory, (gpu.major, gpu.minor), str(gpu.uuid), address)


def data_sheet_tflops(name: str) -> int | None:
    known = (tflops for part, tflops in _PEAK_TFLOPS.items() if re.search(rf"(?i){part}(?!\d)", name))  # no A1000
    return None if "MIG" in name else next(known, None)


def why_unsupported(device: torch.device) -> str | None:
    """torch only warns of a GPU that it has no code for, and fails at its first kernel."""
    gpu = describe(device)
    if is_supported(gpu.capability, _runtime(device).get_arch_list()):
        return None
    build, torch_build = "cu130", "torch's cu130 build"
    if gpu.capability < (7, 5):
        build, torch_build = "cu126", "the cu126 build of torch 2.14, the last release that has one"
    fix = f"Install {torch_build}, or build the image with `make image TORCH={build}`."
    return f"torch {torch.__version__} has no code for the {gpu.name}. {fix}"


def is_supported(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Machine code runs on later GPUs of its own generation, and PTX on all later ones."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


def use(device: torch.device) -> None:
    """For this thread. A new one starts on GPU 0."""
    if device.type != "cpu":
        torch.accelerator.set_device_index(device.index)


def allow_tf32(allowed: bool) -> None:
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    torch.backends.cudnn.allow_tf32 = allowed


def seed_generators(device: torch.device, seed: int) -> None:
    """The host's too, since `torch.randperm` and its like draw there unless they are given a device."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        _runtime(device).default_generators[device.index].manual_seed(seed)


def release_cached_memory(device: torch.device) -> None:
    if device.type != "cpu":
        _runtime(device).empty_cache()


def send(values: Sequence[float] | np.ndarray, dtype: torch.dtype | None, device: torch.device) -> Tensor:
    """Copy host values to the device without waiting for the work that it has queued."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class Uploader:
    """The host runs ahead of a GPU, so on a stream of its own a copy overlaps the step before."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = None if device.type == "cpu" else _runtime(device).Stream(device)

    def __call__(self, pinned: Tensor) -> Tensor:
        if self._stream is None:
            return pinned
        runtime = _runtime(self.device)
        training = runtime.current_stream(self.device)
        with runtime.stream(self._stream):
            copy = pinned.to(self.device, non_blocking=True)
        training.wait_stream(self._stream)
        copy.record_stream(training)
        return copy


class Mark:
    """The moment at which the device has done all that was asked of it so far. On a CPU that is now."""

    def __init__(self, device: torch.device) -> None:
        self._made, self._event = time.perf_counter(), None
        if device.type != "cpu":
            self._event = _runtime(device).Event(enable_timing=True)
            self._event.record(_runtime(device).current_stream(device))

    def wait(self) -> "Mark":
        if self._event is not None:
            self._event.synchronize()
        return self

    def seconds_since(self, earlier: "Mark") -> float:
        """On the device's clock. Both must have passed."""
        if earlier._event is None:
            return self._made - earlier._made
        return earlier._event.elapsed_time(self._event) / 1000


def backend_for(device: torch.device) -> str:
    return dist.get_default_backend_for_device(device)


def sum_across_gpus(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cuda.comm.reduce_add(tensors, tensors[0].device.index)


def log_transports(file: Path) -> None:
    """Call it before this process first uses NCCL, which tells only its log how it reaches other nodes."""
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=str(file))


def has_used_tcp(log: Path) -> bool:
    return log.exists() and b"Using network Socket" in log.read_bytes()


def _runtime(device: torch.device) -> Any:
    return torch.get_device_module(device.type)
