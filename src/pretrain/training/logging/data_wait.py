"""Measures how long each device stands idle for lack of data, and notices a rank that holds the others back.

The host runs ahead of a GPU, so its own waits say little. These times are on the device's clock.
"""

import socket
from collections import deque

import numpy as np
import torch

from pretrain.errors import counted
from pretrain.host.accelerator import Mark, send
from pretrain.host.collectives import from_all, summed
from pretrain.training.device.hardware import Hardware

_LEAST_SECONDS, _LEAST_IDLE_SHARE, _LEAST_LAG_SHARE = 10.0, 0.25, 0.1
IDLE, FORWARD = range(2)


class DeviceClock:
    """Times the forward pass too, since in the backward pass a quick rank waits for a slow one."""

    def __init__(self, device: torch.device, rank: int) -> None:
        self.device, self._rank = device, rank
        self._fetch: deque[Mark] = deque(maxlen=2)
        self._marks: deque[tuple[int, Mark, Mark, Mark]] = deque()
        self._seconds = np.zeros(2)

    def start(self) -> None:
        self.hosts = from_all(socket.gethostname())

    def note_fetch(self) -> None:
        """When a micro-batch is asked for, and again when it is there."""
        self._fetch.append(Mark(self.device))

    def note_forward(self, step: int) -> None:
        self._marks.append((step, self._fetch[0], self._fetch[1], Mark(self.device)))

    def read(self) -> np.ndarray:
        """Seconds since the last reading, by rank and IDLE or FORWARD. Call it on all ranks."""
        table = np.zeros((len(self.hosts), 2))
        table[self._rank], self._seconds = self._seconds, np.zeros(2)
        return table if len(table) == 1 else summed(send(table, torch.float32, self.device)).cpu().numpy()

    def add_up(self, step: int) -> None:
        """The device must have finished that step."""
        while self._marks and self._marks[0][0] <= step:
            _, asked, served, computed = self._marks.popleft()
            self._seconds += served.seconds_since(asked), computed.seconds_since(served)


class DataWaitAdvisor:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._seconds, self._table = 0.0, np.zeros(())
        self._said: set[str] = set()

    def note(self, seconds: float, table: np.ndarray, hosts: list[str]) -> str | None:
        """Takes each stretch of training after the first step. Gives a line to say, once for each kind of trouble."""
        self._seconds, self._table = self._seconds + seconds, self._table + table
        if self._seconds < _LEAST_SECONDS:
            return None
        shares, self._seconds, self._table = self._table / self._seconds, 0.0, np.zeros(())
        lags = shares - np.quantile(shares, 0.5, axis=0, method="lower")
        rank, part = np.unravel_index(lags.argmax(), lags.shape)
        if lags[rank, part] >= _LEAST_LAG_SHARE and hosts[rank] not in self._said:
            self._said.add(hosts[rank])
            cause = "it waits for data. Check its disk and cores" if part == IDLE else "it computes more slowly"
            lag = f"{lags[rank, part]:.0%} of the time"
            return f"note: rank {rank} on {hosts[rank]} holds the others back for at least {lag}: {cause}."
        if (idle := shares[:, IDLE].max()) >= _LEAST_IDLE_SHARE and "" not in self._said:
            self._said.add("")
            whose = f"the device of rank {shares[:, IDLE].argmax()}" if len(hosts) > 1 else "the device"
            return f"note: {whose} is idle for {idle:.0%} of the time, waiting for data. {self._remedy()}"
        return None

    def _remedy(self) -> str:
        cores, workers = self.hardware.cores, self.hardware.workers
        if workers < cores - 1:
            first = f"Raise data.num_workers from {workers}: a rank has {counted(cores, 'core')}."
        else:
            first = f"Ask for more than {counted(cores, 'core')} per rank."
        return (
            f"{first} If the disk is the limit, use shards or job.stage_data. `pretrain tune` finds the best settings."
        )
