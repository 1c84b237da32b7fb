"""When a run is compiled, and how."""

import importlib.util
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo.config
import torch._functorch.config
from timm.layers import DropPath
from torch import Tensor, nn

from pretrain.models.fp32 import InFp32
from pretrain.settings.schema import Settings

CUDA_GRAPHS, WHOLE = "cuda_graphs", "whole"
_MODES = {"autotune": "max-autotune-no-cudagraphs", CUDA_GRAPHS: "reduce-overhead"}
_MOST_VARIANTS = 256
"""Of one function. Swin's block has 7 for each size of image and micro-batch. Past it dynamo warns, and stops."""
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


def compile_parts(
    network: nn.Module, objective: nn.Module, mode: bool | str, is_optional: bool, by_block: bool = True
) -> None:
    """In place, so that the weights keep their names. If it `is_optional`, what fails to compile runs as it is."""
    # CUDA graphs are there to save the host's time, which a graph for each block would spend again.
    blocks = repeated_blocks(network, objective) if by_block and mode not in (WHOLE, CUDA_GRAPHS) else []
    # Or the backward pass of a module in fp32 would be compiled in half precision.
    torch._functorch.config.backward_pass_autocast = "off"
    config = torch._dynamo.config
    config.suppress_errors = is_optional
    config.recompile_limit = config.accumulated_recompile_limit = _MOST_VARIANTS
    if blocks:
        config.optimize_ddp = False  # it splits a graph so that gradients leave early, as they do between blocks
        config.skip_nnmodule_hook_guards = False  # or a block with a hook would pass for one without
        _make_alike(blocks)
    for module in blocks or (network, objective):
        # A stage has at most two sizes of micro-batch, and a kernel for one size is faster.
        module.compile(mode=_MODES.get(str(mode)), dynamic=False)


def repeated_blocks(network: nn.Module, objective: nn.Module) -> list[nn.Module]:
    """With those of a decoder or a teacher. None, unless they hold most of the network's weights."""
    kinds = _repeated_kinds(network) | _repeated_kinds(objective)
    own = list(_outermost(network, kinds))
    if 2 * sum(map(_weight_count, own)) <= _weight_count(network):
        return []
    return [*own, *_outermost(objective, kinds)]


def _repeated_kinds(whole: nn.Module) -> set[type]:
    """The classes of which a list holds two with the same shapes. dynamo does not start at one of torch's own."""
    kinds: set[type] = set()
    for sequence in (each for each in whole.modules() if isinstance(each, nn.Sequential | nn.ModuleList)):
        members = Counter((_kind_of(each), tuple(weight.shape for weight in each.parameters())) for each in sequence)
        kinds |= {kind for (kind, shapes), count in members.items() if count > 1 and len(shapes) > 2}
    return {kind for kind in kinds if not kind.__module__.startswith("torch.")}


def _outermost(whole: nn.Module, kinds: set[type]) -> Iterator[nn.Module]:
    for child in whole.children():
        yield from [child] if _kind_of(child) in kinds else _outermost(child, kinds)


def _kind_of(module: nn.Module) -> type:
    return type(module).__bases__[-1] if isinstance(module, InFp32) else type(module)


def _weight_count(module: nn.Module) -> int:
    return sum(map(torch.numel, module.parameters()))


def _make_alike(blocks: list[nn.Module]) -> None:
    """timm gives each block its own rate of drop path, and the first an Identity. Each would be compiled anew."""
    places = {
        (_kind_of(block), name) for block in blocks for name, each in block.named_children() if type(each) is DropPath
    }
    for block in blocks:
        for name, child in list(block.named_children()):
            if type(child) in (DropPath, nn.Identity) and (_kind_of(block), name) in places:
                options = (child.drop_prob, child.scale_by_keep) if isinstance(child, DropPath) else ()
                shared = _AnyDropPath(*options).train(child.training)
                setattr(block, name, shared.to(next(block.parameters()).device))


class _AnyDropPath(DropPath):
    """To compiled code its rate is an input, where timm's is a constant."""

    shares: Tensor
    """That of the samples that are kept, and what those are multiplied by."""

    def __setattr__(self, name: str, value: Any) -> None:
        """A callback may change the rate as the run goes on."""
        super().__setattr__(name, value)
        if name in ("drop_prob", "scale_by_keep") and hasattr(self, "scale_by_keep"):
            kept, device = 1 - self.drop_prob, self.shares.device if hasattr(self, "shares") else None
            shares = torch.tensor([kept, 1 / kept if kept and self.scale_by_keep else 1.0], device=device)
            self.register_buffer("shares", shares, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and torch.compiler.is_compiling()):
            return super().forward(x)
        is_kept = torch.rand(len(x), *[1] * (x.ndim - 1), device=x.device) < self.shares[0]
        return x * (is_kept * self.shares[1]).to(x.dtype)
