"""Runs rivals in turns, so that a busy machine slows them alike."""

import os
import time
from collections.abc import Callable
from statistics import median


def use_one_core() -> None:
    import cv2
    import torch

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    cv2.setNumThreads(0)


def take_turns(
    rivals: dict[str, Callable[[], object]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, list[float]]:
    """The seconds of each call."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, work in rivals.items():
            start = clock()
            work()
            seconds[name].append(clock() - start)
    return seconds


def ratio(peer: list[float], ours: list[float]) -> str:
    """How many times faster we are: the median over the rounds, and their range."""
    ratios = [theirs / own for theirs, own in zip(peer, ours, strict=True)]
    return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
