"""The settings that decide how fast a run is computed, and not what it learns."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pretrain.settings.limits import MOST_PROCESSES
from pretrain.settings.ranges import Range


@dataclass(frozen=True)
class SpeedSettings:
    threads: Annotated[int, Range(least=1, most=MOST_PROCESSES)] | None = None
    """Of each rank's training process; by default chosen from its cores, and at most OMP_NUM_THREADS."""
    prefetch: Annotated[int, Range(least=1, most=1024)] = 2
    """Micro-batches that each loader worker keeps ready."""
    binding: Literal["none", "rank", "split"] = "none"
    """rank gives each rank its own cores, near its GPU. split also keeps its workers off its threads' cores."""
    memory_format: Literal["auto", "contiguous", "channels_last"] = "auto"
    """Of the images, which convolutions follow. auto is channels_last on a GPU in half precision."""
    tf32: bool = True
    """Let a GPU round the inputs of fp32 products to 10 bits, which is several times as fast."""
    bucket_mb: Annotated[int, Range(least=1, most=100_000)] = 25
    """Ranks exchange their gradients in pieces of this size, while the backward pass goes on."""
    gradient_compression: Literal["bf16"] | None = None
    """Exchange gradients in bf16: half the traffic, and sums that are rounded to 8 bits."""
