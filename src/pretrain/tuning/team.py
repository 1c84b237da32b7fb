"""The tuners of one launch. The first decides; each runs its own ranks of every trial. They share no file."""

import json
import multiprocessing
import os
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import timedelta
from functools import partial
from typing import Any

import torch.distributed as dist

from pretrain.cluster.job import Job
from pretrain.cluster.ranks import Rank, free_port
from pretrain.errors import EXIT_STOPPED
from pretrain.recovery.verdicts import Verdict, root_cause
from pretrain.settings.durations import clock_text
from pretrain.supervisor.processes import RankGroup
from pretrain.supervisor.signals import StopSignals
from pretrain.tuning.study import Order
from pretrain.tuning.trial import run_trial

_ARRIVAL = timedelta(minutes=5)
_POLL_SECONDS = 0.25
_SILENCE_SECONDS, _SILENCE_ONCE_STOPPED_SECONDS = 60, 3
_ANOTHER_FAILED = Verdict("death", summary="another tuner's ranks failed", lead=1)


class Team:
    def __init__(self, job: Job, ranks: list[Rank], start_method: str, signals: StopSignals) -> None:
        self._job, self._ranks, self._start_method, self.signals = job, ranks, start_method, signals
        first = ranks[0]
        self._index, self._size = first.index // len(ranks), first.world_size // len(ranks)
        self._number = 0
        self._lost: int | None = None
        self._store: dist.Store = dist.HashStore()
        if self._size > 1:
            os.environ.update(MASTER_ADDR=first.address, MASTER_PORT=str(first.port))
            store = _meet(self._index, self._size)
            self._store = dist.PrefixStore(f"tune/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)

    @property
    def leads(self) -> bool:
        return self._index == 0

    def run(self, order: Order) -> tuple[Verdict, dict[str, Any]]:
        """For the first tuner. Also gives what the first rank has reported, even of a trial that failed."""
        port = free_port()
        self._announce({"order": asdict(order), "port": port})
        _, reports = self._run_own_ranks(order, port)
        verdicts = [Verdict(**self._heard(index, f"verdict/{index}")) for index in range(self._size)]
        return root_cause([each for each in verdicts if each != _ANOTHER_FAILED]), reports

    def dismiss(self, status: int) -> None:
        """The store may live in this process, so wait until all have heard."""
        with suppress(dist.DistError):
            self._announce({"status": status})
            keys = [f"left/{index}" for index in range(1, self._size) if index != self._lost]
            self._store.wait(keys, timedelta(seconds=20))

    def follow(self) -> int:
        """For all the other tuners. Returns the first one's exit status."""
        while True:
            self._number += 1
            message = self._heard(0, "order")
            if "status" in message:
                with suppress(dist.DistError):
                    self._store.set(f"left/{self._index}", "")
                return message["status"]
            self._run_own_ranks(Order(**message["order"]), message["port"])

    def _announce(self, message: dict[str, Any]) -> None:
        self._number += 1
        self._store.set(f"{self._number}/order", json.dumps(message))

    def _heard(self, index: int, topic: str) -> dict[str, Any]:
        """Waits for as long as that tuner shows signs of life. The store's own wait would be deaf to signals."""
        key, beats, since = f"{self._number}/{topic}", 0, time.monotonic()
        while not self._store.check([key]):
            self._beat()
            if beats != (beats := self._store.add(f"beats/{index}", 0)):
                since = time.monotonic()
            patience = _SILENCE_ONCE_STOPPED_SECONDS if self.signals.received else _SILENCE_SECONDS
            if time.monotonic() - since > patience:
                self._lost = index
                raise dist.DistError(f"tuner {index} has been silent for {patience} s")
            time.sleep(_POLL_SECONDS / 2)
        return json.loads(self._store.get(key))

    def _beat(self) -> None:
        self._store.add(f"beats/{self._index}", 1)

    def _run_own_ranks(self, order: Order, port: int) -> tuple[Verdict, dict[str, Any]]:
        heard, said = multiprocessing.Pipe(duplex=False)
        ranks = [replace(rank, port=port) for rank in self._ranks]
        group = RankGroup(partial(run_trial, self._job, order, said), ranks, self._start_method, order.hang_seconds)
        began = polled = time.monotonic()

        def news() -> list[Verdict]:
            nonlocal polled
            if self.signals.received:
                group.kill()
                return [Verdict("stopped", EXIT_STOPPED)]
            if time.monotonic() - began > order.limit_seconds:
                return [Verdict("death", summary=f"it did not end within {clock_text(order.limit_seconds)}")]
            if time.monotonic() - polled < _POLL_SECONDS:
                return []
            polled = time.monotonic()
            self._beat()
            return [_ANOTHER_FAILED] if self._store.check([f"{self._number}/failed"]) else []

        reports: dict[str, Any] = {}
        with heard, said:
            verdict = group.run(news)
            while heard.poll():
                reports.update([heard.recv()])
        if verdict.kind != "finished":
            self._store.set(f"{self._number}/failed", "")
        self._store.set(f"{self._number}/verdict/{self._index}", json.dumps(asdict(verdict)))
        return verdict, reports


def _meet(index: int, size: int) -> dist.Store:
    """In a thread, so that this one can handle a signal."""
    met: Future[dist.Store] = Future()

    def meet() -> None:
        try:
            met.set_result(next(dist.rendezvous("env://", index, size, timeout=_ARRIVAL))[0])
        except Exception as error:
            met.set_exception(error)

    (thread := threading.Thread(target=meet, daemon=True)).start()
    thread.join()
    return met.result()
