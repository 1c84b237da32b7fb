"""Runs batch makers in worker processes. The loader has no state: it is told which numbers to make."""

import gc
import os
import resource
import shutil
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Protocol

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from pretrain.data.batches import Images, TrainingBatches
from pretrain.data.files.open_files import OpenFiles
from pretrain.errors import InputError, RunError
from pretrain.host.jit import compile_kernels
from pretrain.host.process import STOP_SIGNALS, die_with_parent

_LONGEST_SOCKET_FOLDER = 70


class Batches(Protocol):
    def __getitem__(self, number: int) -> Images: ...


class Loader:
    def __init__(
        self,
        batches: Batches,
        numbers: range,
        workers: int,
        pin: bool = False,
        prefetch: int = 2,
        cores: Sequence[int] | None = None,
    ) -> None:
        """`cores` binds the workers."""
        self.batches, self.numbers, self.workers, self.pin = batches, numbers, workers, pin
        self.prefetch, self.cores = prefetch, cores
        cv2.setNumThreads(0)  # images are small, and workers are the parallelism
        compile_kernels()
        allow_many_open_files()  # open shards and shared batches each take a descriptor

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Images]:
        """A generator, so that the spare iterators that Lightning asks for start no workers."""
        processes = ExitStack()
        try:
            for count, batch in enumerate(self._start(processes), 1):
                if isinstance(batch, RunError):
                    raise batch
                if count == len(self):  # Lightning counts too, and would never ask again
                    processes.close()
                yield batch
        except (ConnectionError, EOFError) as error:
            if not self.workers or "DataLoader worker" in str(error):
                raise
            raise RuntimeError("DataLoader worker died as it handed over a batch") from error
        finally:
            processes.close()

    def _start(self, processes: ExitStack) -> Iterator[Images | RunError]:
        """Closing the stack ends what this starts."""
        files = getattr(getattr(self.batches, "source", None), "open_files", None)
        prepare = partial(_prepare_process, os.getpid(), self.cores)
        if files and self.workers and isinstance(self.batches, TrainingBatches):
            processes.enter_context(files.served(self.workers, prepare))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # advice on the number of workers
            loader = DataLoader(
                _ErrorsAsValues(self.batches),
                batch_size=None,
                sampler=self.numbers,
                collate_fn=_unchanged,
                num_workers=self.workers,
                pin_memory=self.pin,
                worker_init_fn=partial(_prepare_worker, prepare, files),
                prefetch_factor=self.prefetch if self.workers else None,
                multiprocessing_context="fork" if self.workers else None,
                generator=torch.Generator().manual_seed(torch.initial_seed()),  # or a resume would shift torch's draws
            )
            batches: Any = iter(loader)
        if self.workers:
            processes.callback(batches._shutdown_workers)
        return batches


class _ErrorsAsValues(Dataset):
    """DataLoader would wrap a worker's error in a traceback."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches
        self._error: RunError | None = None

    def __getitem__(self, number: int) -> Images | RunError:
        try:  # the first error ends the loader, which must not wait while more batches fail
            return self._error or self.batches[number]
        except RunError as error:
            self._error = error
            return error


def allow_many_open_files() -> None:
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def check_shared_memory(batch_bytes: int, workers: int, prefetch: int = 2) -> None:
    """Workers hand batches over through /dev/shm, and die of a bus error when it is full."""
    needed = batch_bytes * workers * (prefetch + 1)
    if workers and os.path.isdir("/dev/shm") and (total := shutil.disk_usage("/dev/shm").total) < needed:
        raise InputError(
            f"/dev/shm holds {total >> 20:,} MB, but {workers} workers need {needed >> 20:,} MB. Enlarge it "
            "(docker's --shm-size), or lower data.num_workers or data.micro_batch_size."
        )


def _unchanged(batch: Any) -> Any:
    return batch


def _prepare_worker(prepare: Callable[[], None], files: OpenFiles | None, number: int) -> None:
    prepare()
    if files:
        files.enter_worker(number)


def _prepare_process(parent_pid: int, cores: Sequence[int] | None) -> None:
    gc.freeze()  # collecting a GPU tensor that the fork inherited would abort it
    die_with_parent(parent_pid)
    if cores:
        os.sched_setaffinity(0, cores)
    # A scheduler signals every process of a job, and the rank needs its workers until it has saved.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    if hasattr(signal, "sigwaitinfo"):
        threading.Thread(target=_exit_when_parent_asks, args=(parent_pid,), daemon=True).start()
    if len(tempfile.gettempdir()) > _LONGEST_SOCKET_FOLDER:  # batches pass through a socket, whose path is short
        tempfile.tempdir = "/tmp"


def _exit_when_parent_asks(parent_pid: int) -> None:
    while signal.sigwaitinfo(STOP_SIGNALS).si_pid != parent_pid:
        pass
    os._exit(0)
