"""From the rendezvous to DDP's first all-reduce: tells the supervisor what this rank waits for, and for whom."""

import socket
import threading
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from pretrain.cluster.ranks import Rank
from pretrain.errors import some_of
from pretrain.supervisor.heartbeat import Heartbeat

_KEY = "roll_call"
_POLL_SECONDS = 3.0
_MOST_NAMES = 8


class RollCall:
    """Each rank notes its stages in the store. That needs no collective, so it works when those hang."""

    def __init__(self, rank: Rank, heart: Heartbeat) -> None:
        self.rank, self.heart = rank, heart
        self.store: Any = None
        self._stage, self._goal = 0, ""
        self._ended = threading.Event()
        self._ended.set()

    def begin(self, goal: str) -> None:
        """A stage that needs all ranks. Call it on all of them."""
        if self.store is None:
            return
        self._stage, self._goal = self._stage + 1, goal
        self.heart.wait_for(f"all ranks to {goal}")
        self.store.append(_KEY, f"{self.rank.index} {self._stage} {socket.gethostname()}\n")
        if self._ended.is_set():
            self._ended = threading.Event()
            if self.rank.local_index < 2:  # each costs the first rank a socket, and one may be the rank that is stuck
                threading.Thread(target=self._watch, args=(self._ended,), name="roll call", daemon=True).start()

    def check_in(self) -> None:
        """Before a collective within a stage, so that those who reach it are told from those who do not."""
        if not self._ended.is_set():
            self.begin(self._goal)

    def end(self) -> None:
        self._ended.set()
        self.heart.wait_for(None)

    def _watch(self, ended: threading.Event) -> None:
        store = None  # its own, since the rank's may be blocked
        with suppress(RuntimeError):  # the first rank is gone, and this one will hear of it
            while not ended.wait(_POLL_SECONDS):
                store = store or dist.TCPStore(self.rank.address, self.rank.port, timeout=timedelta(minutes=1))
                behind = ranks_behind(store.get(_KEY).decode(), self.rank.world_size, self._stage)
                who = some_of((f"rank {index}{host}" for index, host in behind.items()), _MOST_NAMES)
                text = f"{who} to {self._goal}"
                if len(behind) == self.rank.world_size:
                    text = f"all ranks to {self._goal}. All have begun to, and none is seen to lag: {who}"
                self.heart.name_laggards(text, list(behind))


def ranks_behind(notes: str, world_size: int, own_stage: int) -> dict[int, str]:
    """Those at the lowest stage, each with " on HOST" if it has reported."""
    stages = dict.fromkeys(range(world_size), (0, ""))
    for index, stage, host in map(str.split, notes.splitlines()):
        is_stale = own_stage == 1 and int(stage) > 2  # from ranks that torchrun has since restarted
        stages[int(index)] = (0, "") if is_stale else (int(stage), f" on {host}")
    lowest = min(stage for stage, _ in stages.values())
    return {index: host for index, (stage, host) in stages.items() if stage == lowest and index < world_size}
