"""What connected ranks tell each other, and how the first one decides for all."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from pretrain.errors import RunError

T = TypeVar("T")


def decided_by_first(decide: Callable[[], T]) -> T:
    """Every rank gets the first rank's answer, or raises its refusal."""
    if not dist.is_initialized():
        return decide()
    answer: Any = None
    if dist.get_rank() == 0:
        try:
            answer = decide()
        except RunError as refusal:
            answer = refusal
    answer = sent_by(0, answer)
    if isinstance(answer, RunError):
        raise answer
    return answer


def sent_by(rank: int, value: T) -> T:
    """That rank's value, on every rank."""
    box = [value if not dist.is_initialized() or dist.get_rank() == rank else None]
    if dist.is_initialized():
        dist.broadcast_object_list(box, src=rank)
    return cast(T, box[0])


def from_all(value: T) -> list[T]:
    if not dist.is_initialized():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def summed(values: torch.Tensor) -> torch.Tensor:
    """Over the ranks, in place. On a GPU this is queued, and the host goes on."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values
