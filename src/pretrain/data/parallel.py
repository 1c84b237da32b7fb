"""Works through a source's images on several cores, and shows how far it is."""

import gc
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, TypeVar

import cv2
from rich.progress import MofNCompleteColumn, Progress

from pretrain.errors import RunError
from pretrain.host.process import die_with_parent

Task = TypeVar("Task")
Result = TypeVar("Result")
Advance = Callable[[int], None]
"""Told how many more images are done."""

_LINE_SECONDS = 10
_SHORTEST_STRETCH, _MOST_STRETCHES = 32, 10_000
_worker: dict[str, Any] = {}


def stretches(images: int) -> list[range]:
    length = max(_SHORTEST_STRETCH, -(-images // _MOST_STRETCHES))
    return [range(first, min(first + length, images)) for first in range(0, images, length)]


def in_parallel(
    work: Callable[[Task, Advance], Result], tasks: Sequence[Task], doing: str, images: int, workers: int
) -> list[Result]:
    """The results, in the order of the tasks. The workers are forks, so `work` may hold an open source."""
    context = multiprocessing.get_context("fork")
    done = context.Value("q", 0)
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(min(workers, len(tasks)), context, _prepare, (os.getpid(), work, done)) as pool:
        try:
            futures = [pool.submit(_do, task) for task in tasks]
            with _progress(doing, images) as show:
                pending = set(futures)
                while pending:
                    finished, pending = wait(pending, 0.5, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    show(done.get_obj().value)
            return [future.result() for future in futures]
        except BrokenProcessPool:
            fix = "Try again with fewer --workers" if workers > 1 else "Give it more memory"
            raise RunError(f"a worker was killed while {doing}, perhaps because memory ran out. {fix}.") from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _prepare(parent_pid: int, work: Callable, done: Any) -> None:
    gc.freeze()  # collecting a GPU tensor that the fork inherited would abort it
    die_with_parent(parent_pid)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(0)
    _worker.update(work=work, done=done)


def _do(task: Any) -> Any:
    return _worker["work"](task, _advance)


def _advance(images: int) -> None:
    with _worker["done"].get_lock():
        _worker["done"].value += images


@contextmanager
def _progress(doing: str, images: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    if sys.stdout.isatty():
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), auto_refresh=False, transient=True) as bar:
            task = bar.add_task(doing, total=images)
            yield lambda done: bar.update(task, completed=done, refresh=True)
        return
    said = time.monotonic()

    def say(done: int) -> None:
        nonlocal said
        if time.monotonic() - said > _LINE_SECONDS:
            said = time.monotonic()
            print(f"{doing}: {done:,} of {images:,} images", flush=True)

    yield say
