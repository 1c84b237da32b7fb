"""The lead's connections to the agents: who has joined, who is lost, and what they answer."""

import json
import math
import os
import secrets
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from pretrain.jobs.channel import PING_SECONDS, Channel, Message
from pretrain.runs.files import staged

CONTACT = "contact"
"""In the job's folder, for its owner alone: where the lead listens, and the word that lets an agent in."""
_TICK_SECONDS = 0.2
_FAREWELL = {"do": "leave"}


class AgentPool:
    def __init__(self, job_folder: Path, hosts: Sequence[str], address: str, patience_seconds: float) -> None:
        self.hosts, self.patience_seconds = hosts, patience_seconds
        self.hellos: dict[str, Message] = {}
        self.lost: dict[str, str] = {}
        self._folder, self._token = job_folder, secrets.token_hex(16)
        self._listener = socket.create_server(("", 0), backlog=4096)
        self._strangers: list[Channel] = []
        self._channels: dict[str, Channel] = {}
        self._silence = dict.fromkeys(hosts, 0.0)
        self._answers: dict[tuple[str, int], Message] = {}
        self._numbers = count(1)
        self._pinged = self._looked = time.monotonic()
        contact = {"address": address, "port": self._listener.getsockname()[1], "token": self._token}
        with staged(job_folder / CONTACT) as path, open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            json.dump(contact, file)

    @property
    def present(self) -> list[str]:
        return [host for host in self.hosts if host in self._channels]

    def address_of(self, host: str) -> str:
        """Slurm's name for a node need not be one that the network knows."""
        try:
            socket.getaddrinfo(host, None)
        except OSError:
            return self.hellos[host]["own_name"]
        return host

    def until(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self._listen()

    def is_complete(self) -> bool:
        """Every node has joined or is lost."""
        return len(self._channels) + len(self.lost) == len(self.hosts)

    def request(self, messages: Mapping[str, Message]) -> int:
        """Returns the number that the answers will have."""
        number = next(self._numbers)
        for host, message in messages.items():
            if host in self._channels:
                self._channels[host].send({**message, "number": number})
        return number

    def answers(self, number: int, hosts: Sequence[str]) -> dict[str, Message]:
        return {host: self._answers[host, number] for host in hosts if (host, number) in self._answers}

    def awaited(self, number: int, hosts: Sequence[str]) -> list[str]:
        return [host for host in hosts if host in self._channels and (host, number) not in self._answers]

    def dismiss(self, host: str, why: str) -> None:
        self.lost.setdefault(host, why)
        if channel := self._channels.pop(host, None):
            channel.send(_FAREWELL)
            channel.close()

    def close(self) -> None:
        (self._folder / CONTACT).unlink(missing_ok=True)
        self._listener.close()
        for channel in (*self._strangers, *self._channels.values()):
            channel.send(_FAREWELL)
            channel.close()

    def _listen(self) -> None:
        watched: list[Any] = [self._listener, *self._strangers, *self._channels.values()]
        hosts = {channel: host for host, channel in self._channels.items()}
        for ready in wait(watched, _TICK_SECONDS):
            if isinstance(ready, Channel) and ready in hosts:
                self._hear(hosts[ready], ready)
            elif isinstance(ready, Channel):
                self._admit(ready)
            else:
                self._strangers.append(Channel(self._listener.accept()[0]))
        # A scheduler may suspend the whole job. That time does not count.
        now = time.monotonic()
        passed, self._looked = min(now - self._looked, PING_SECONDS), now
        for host in self._silence.keys() - self.lost.keys():
            self._silence[host] += passed
            if self._silence[host] > self.patience_seconds:
                self.dismiss(host, f"it has not answered for {self.patience_seconds:.0f} s")
        if now - self._pinged > PING_SECONDS:
            self._pinged = now
            self.request({host: {"do": "nothing"} for host in self._channels})
            self._note_failed_starts()

    def _hear(self, host: str, channel: Channel) -> None:
        self._silence[host] = 0.0
        self._answers |= {(host, message["number"]): message for message in channel.read() if "number" in message}
        if not channel.is_open:
            self.dismiss(host, "its process has ended")

    def _admit(self, channel: Channel) -> None:
        messages = channel.read()
        if channel.is_open and not messages:
            return
        self._strangers.remove(channel)
        hello = messages[0] if messages else {}
        host = str(hello.get("host"))
        is_expected = host in self.hosts and host not in self.hellos and host not in self.lost
        if is_expected and secrets.compare_digest(ascii(hello.get("token")), ascii(self._token)):
            self._channels[host], self.hellos[host], self._silence[host] = channel, hello, 0.0
        else:
            channel.close()

    def _note_failed_starts(self) -> None:
        """The job script leaves a file when the command that starts a node returns."""
        for host in self.hosts if not self.is_complete() else ():
            if host not in self.hellos and (self._folder / f"ended-{host}").exists():
                self.dismiss(host, "nothing could be started on it")
