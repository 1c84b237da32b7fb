"""Estimates what a run needs of a node beside its GPUs: cores to feed them, and host memory."""

import math

from pretrain.augment.views import Views
from pretrain.data.sources.formula import DrawnSource
from pretrain.errors import counted
from pretrain.host.accelerator import data_sheet_tflops
from pretrain.models.cost import Cost
from pretrain.recovery.remedies import Remedies
from pretrain.training.device.caching import Caching
from pretrain.training.device.hardware import HEAVY_FLOPS, Hardware
from pretrain.training.run import Run

# A core's images a second: half of what docs/speed.md has, since most clusters' cores are older.
_DECODED_A_SECOND, _DRAWN_A_SECOND = 376, 898
# ViT-B at 224 px uses about this share of a GPU's peak. A smaller model uses less: ViT-S 0.29.
_VIT_BASE_FLOPS, _VIT_BASE_MFU = 105e9, 0.4
_RANK_BYTES, _GPU_RUNTIME_BYTES, _COMPILER_BYTES, _WORKER_BYTES = 1.5e9, 2e9, 2e9, 0.1e9


def cores_to_feed(tflops: float, flops_per_image: float, is_drawn: bool) -> int:
    """One GPU. The training process takes a core too."""
    mfu = _VIT_BASE_MFU * min(1.0, flops_per_image / _VIT_BASE_FLOPS) ** 0.25
    images = tflops * 1e12 * mfu / flops_per_image
    return 1 + round(images / (_DRAWN_A_SECOND if is_drawn else _DECODED_A_SECOND))


def starvation_warning(run: Run, hardware: Hardware, cost: Cost) -> str | None:
    device, planned = hardware.device, run.job.layout.planned
    if (
        not device.is_gpu
        or cost.flops_per_image < HEAVY_FLOPS
        or not (device.memory_bytes or (planned and planned.cores))
    ):
        return None
    is_known = data_sheet_tflops(device.name) is not None
    guess = "A100" if device.memory_bytes else "H100"  # one that we see and do not know is seldom of the fastest
    tflops = data_sheet_tflops(device.name if is_known else guess) or 0
    needed = cores_to_feed(tflops, cost.flops_per_image, isinstance(run.train, DrawnSource))
    if hardware.cores >= needed:
        return None
    gpu = "it" if is_known else f"a GPU as fast as an {guess}"
    return (
        f"each GPU has {counted(hardware.cores, 'core')}, and by our estimate {gpu} needs about {needed} to be fed "
        f"with these images. Ask for up to {needed * run.job.rank.local_size} cores per node, if the nodes have them"
    )


def caching_for(run: Run, views: Views, hardware: Hardware, cost: Cost, remedies: Remedies) -> Caching:
    return Caching.of(run, views, remedies, _host_bytes(run, hardware, cost)[0])


def host_memory(run: Run, hardware: Hardware, cost: Cost, caching: Caching) -> str:
    """launch/submit.sh reads the first figure, and the one without decoded images."""
    needed, for_saves = _host_bytes(run, hardware, cost)
    gigabytes = math.ceil((needed + caching.total_bytes) / 2**30)
    line = f"about {gigabytes} GB on each node, by estimate"
    line += f"; {for_saves / 2**30:.1f} GB of it is for saving checkpoints" * (for_saves > 2**30 / 10)
    least = math.ceil(needed / 2**30)
    is_optional = run.settings.speed.cache_gb == "auto" and least < gigabytes
    return line + f"; {least} GB will do, without decoded images" * is_optional


def _host_bytes(run: Run, hardware: Hardware, cost: Cost) -> tuple[float, float]:
    """Of the first node, which saves, and without decoded images. Also gives the part that is for saves."""
    model, on_gpu = run.settings.model, hardware.device.is_gpu
    images = run.shares(hardware).largest_micro_batch
    weights = 4 * cost.parameters * (2 if model.ema_decay else 1)
    state = weights + 4 * cost.parameters * (1 if model.optimizer == "sgd" else 2)
    batches = hardware.workers * (run.settings.speed.prefetch + 1) * images * cost.loader_bytes_per_image
    rank = _RANK_BYTES + _COMPILER_BYTES * bool(hardware.compile) + _WORKER_BYTES * hardware.workers + batches
    if on_gpu:  # batches are pinned too, and the model is built on the host
        rank += _GPU_RUNTIME_BYTES + batches + weights
    else:
        rank += state + 4 * cost.parameters + images * cost.activation_bytes_per_image
    for_saves = state * (1.5 if on_gpu else 1)  # torch rounds pinned memory up to powers of two
    return rank * run.job.rank.local_size + for_saves, for_saves
