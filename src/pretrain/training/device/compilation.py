"""When a run is compiled, and how."""

import importlib.util
import os
import shutil
from typing import Any

import torch
import torch._dynamo.config
import torch._functorch.config

from pretrain.settings.schema import Settings

CUDA_GRAPHS = "cuda_graphs"
_MODES = {"autotune": "max-autotune-no-cudagraphs", CUDA_GRAPHS: "reduce-overhead"}
# Compiling takes a minute or two, and saves about a quarter of the time. Either of these wins that back.
_LONG_RUN_STEPS, _LONG_RUN_IMAGES_A_RANK = 10_000, 1_000_000


def is_long(steps: int, images_a_step_and_rank: float) -> bool:
    return steps >= _LONG_RUN_STEPS or steps * images_a_step_and_rank >= _LONG_RUN_IMAGES_A_RANK


def choose_compile(settings: Settings, has_tensor_cores: bool, is_long_run: bool) -> bool | str:
    """A module of the user's own is never compiled unasked."""
    model = settings.model
    if model.compile != "auto":
        return model.compile
    is_own = model.class_path or settings.objective.class_path or isinstance(model.arch, dict)
    return has_tensor_cores and is_long_run and not is_own and can_compile_for_gpu()


def can_compile_for_gpu() -> bool:
    has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(has_compiler and importlib.util.find_spec("triton"))


def compile_options(mode: bool | str, is_optional: bool) -> dict[str, Any]:
    """Also sets the compiler up. If it `is_optional`, what fails to compile runs as it is, with a warning."""
    # Or the backward pass of a module in fp32 would be compiled in half precision.
    torch._functorch.config.backward_pass_autocast = "off"
    torch._dynamo.config.suppress_errors = is_optional
    # A run has at most two sizes of micro-batch, and a kernel for one size is faster.
    return {"mode": _MODES.get(str(mode)), "dynamic": False}
