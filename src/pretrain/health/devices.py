"""Checks of a node's GPUs or CPU."""

import os
import time

import torch

from pretrain.accelerator import data_sheet_tflops, describe, gpu_count, gpu_device, why_unsupported
from pretrain.errors import gist_of
from pretrain.health.node import Finding

_DRIVER_FILES = ("/dev/nvidiactl", "/proc/driver/nvidia")
_LEAST_SHARE_OF_DATA_SHEET = 0.2
_GPU_SIDE = 8192
_TELL_ADMINS = "Tell the cluster's administrators."


def check_gpus(accelerator: str, given: int, asked: int) -> Finding:
    """`given` is how many CUDA_VISIBLE_DEVICES lists. A scheduler may count those `asked` for, and list none."""
    if accelerator == "cpu":
        return Finding("GPUs", "ok", "none are asked for")
    seen = gpu_count()
    if not seen:
        return _without_gpus(accelerator, given or asked)
    if seen < given:
        return Finding("GPUs", "failed", f"{given} were given, and {seen} answer. {_TELL_ADMINS}")
    for index in range(seen):
        if why := why_unsupported(gpu_device(index)):
            return Finding("GPUs", "failed", why)
    return Finding("GPUs", "ok", f"{seen} x {describe(gpu_device(0)).name}")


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


def check_arithmetic(device: torch.device) -> tuple[Finding, float]:
    """Also gives the TFLOP/s. Sums of small whole numbers are exact in any order and any precision."""
    on_gpu = device.type != "cpu"
    topic, side = (f"GPU {device.index}", _GPU_SIDE) if on_gpu else ("CPU", 256)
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
        return Finding(topic, "failed", f"a matrix product fails: {gist_of(error)}. {_TELL_ADMINS}"), 0.0
    speed = 2 * side**3 / min(seconds) / 1e12
    if not is_right:
        return Finding(topic, "failed", f"a matrix product comes out wrong. {_TELL_ADMINS}"), speed
    if on_gpu and speed < _LEAST_SHARE_OF_DATA_SHEET * (data_sheet_tflops(describe(device).name) or 0):
        return Finding(topic, "failed", f"it makes only {speed:.0f} TFLOP/s. See nvidia-smi for other users."), speed
    return Finding(topic, "ok", f"a matrix product is right, at {speed:.3g} TFLOP/s"), speed


def _times(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return (matrix * vector).sum(1, dtype=torch.int32)
