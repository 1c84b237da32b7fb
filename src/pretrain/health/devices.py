"""Checks of a node's GPUs or CPU, and of its link to another node."""

import os
import re
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.cuda.comm
import torch.distributed as dist

from pretrain.health.node import Finding

_DRIVER_FILES = ("/dev/nvidiactl", "/proc/driver/nvidia")
# Dense half-precision TFLOP/s from NVIDIA's data sheets. The first match counts.
_PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312, "V100": 125}
_LEAST_SHARE_OF_DATA_SHEET = 0.2
_MEETING_SECONDS = 30
_TELL_ADMINS = "Tell the cluster's administrators."


def data_sheet_tflops(name: str) -> int | None:
    known = (tflops for part, tflops in _PEAK_TFLOPS.items() if re.search(rf"{part}(?!\d)", name))  # not the A1000
    return None if "MIG" in name else next(known, None)


def check_gpus(accelerator: str, given: int, asked: int) -> Finding:
    """`given` is how many CUDA_VISIBLE_DEVICES lists. A scheduler may count those `asked` for, and list none."""
    if accelerator == "cpu":
        return Finding("GPUs", "ok", "none are asked for")
    seen = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not seen:
        return _without_gpus(accelerator, given or asked)
    if seen < given:
        return Finding("GPUs", "failed", f"{given} were given, and {seen} answer. {_TELL_ADMINS}")
    for index in range(seen):
        capability, name = torch.cuda.get_device_capability(index), torch.cuda.get_device_name(index)
        if not is_supported(capability, torch.cuda.get_arch_list()):
            build = "cu126" if capability < (7, 5) else "cu130"
            fix = f"Ask for other GPUs, or build the image with `make image TORCH={build}`."
            return Finding("GPUs", "failed", f"torch {torch.__version__} has no code for the {name}. {fix}")
    return Finding("GPUs", "ok", f"{seen} x {torch.cuda.get_device_name(0)}")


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


def is_supported(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Machine code runs on later GPUs of its own generation, and PTX on all later ones."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


def check_arithmetic(device: torch.device) -> tuple[Finding, float]:
    """Also gives the TFLOP/s. Sums of small whole numbers are exact in any order and any precision."""
    on_gpu = device.type == "cuda"
    topic, side = (f"GPU {device.index}", 8192) if on_gpu else ("CPU", 256)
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
        return Finding(topic, "failed", f"a matrix product fails: {_first_line(error)} {_TELL_ADMINS}"), 0.0
    speed = 2 * side**3 / min(seconds) / 1e12
    if not is_right:
        return Finding(topic, "failed", f"a matrix product comes out wrong. {_TELL_ADMINS}"), speed
    if on_gpu and speed < _LEAST_SHARE_OF_DATA_SHEET * (data_sheet_tflops(torch.cuda.get_device_name(device)) or 0):
        return Finding(topic, "failed", f"it makes only {speed:.0f} TFLOP/s. See nvidia-smi for other users."), speed
    return Finding(topic, "ok", f"a matrix product is right, at {speed:.3g} TFLOP/s"), speed


def check_gpu_links(count: int) -> Finding:
    try:
        total = torch.cuda.comm.reduce_add([torch.ones(1 << 20, device=f"cuda:{index}") for index in range(count)])
        problem = "" if (total == count).all() else "it comes out wrong."
    except RuntimeError as error:
        problem = _first_line(error)
    if problem:
        return Finding("GPU links", "failed", f"a sum over the GPUs fails: {problem} Try NCCL_P2P_DISABLE=1.")
    return Finding("GPU links", "ok", f"a sum over {count} GPUs is right")


def problem_with_all_reduce(address: str, port: int, rank: int, on_gpu: bool) -> str | None:
    """Two nodes call it at once."""
    device = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
    options: dict[str, Any] = {"timeout": timedelta(seconds=_MEETING_SECONDS), "rank": rank, "world_size": 2}
    try:
        # Its own store: the default one counts groups, and the two have met in different numbers of them.
        store = dist.TCPStore(address, port, 2, is_master=rank == 0, timeout=options["timeout"])
        dist.init_process_group("nccl" if on_gpu else "gloo", store=store, **options)
        try:
            values = torch.full((1 << 20,), rank + 1.0, device=device)
            dist.all_reduce(values)
            return None if (values == 3).all() else "the sum is wrong"
        finally:
            dist.destroy_process_group()
    except (RuntimeError, OSError) as error:
        return _first_line(error)


def _times(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return (matrix * vector).sum(1, dtype=torch.int32)


def _first_line(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0]
