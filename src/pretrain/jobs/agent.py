"""Runs on each node for the whole job, and does what the lead asks: check, stage, train, stop."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from types import FrameType
from typing import Any

from pretrain.cluster.ranks import free_port
from pretrain.errors import RunError
from pretrain.host.process import die_with_parent, handle_stop_signals
from pretrain.jobs.agent_pool import CONTACT
from pretrain.jobs.channel import PING_SECONDS, Channel, Message
from pretrain.recovery.verdicts import ACCOUNT_VARIABLE
from pretrain.settings.tuning import asks_to_tune

_PRETRAIN = [sys.executable, *["-I"] * sys.flags.isolated, "-m", "pretrain"]
_TICK_SECONDS = 0.2
_LAST_SAVE_SECONDS = 30


class Agent:
    def __init__(self, job_folder: Path, host: str, gpus: int, arguments: list[str], patience_seconds: float) -> None:
        self.asked_gpus, self.arguments, self.patience_seconds = gpus, arguments, patience_seconds
        self._child: subprocess.Popen | None = None
        self._helper: Channel | None = None
        """The channel to the child, if that is a helper and not the training."""
        self._owed: int | None = None
        self._account = tempfile.NamedTemporaryFile(buffering=0, prefix="account-")  # noqa: SIM115
        self._is_signalled = self._must_leave = False
        contact = _await_contact(job_folder, patience_seconds)
        try:
            self._lead = Channel(socket.create_connection((contact["address"], contact["port"]), patience_seconds))
        except OSError as error:
            fix = "The nodes must be able to open TCP connections to each other."
            raise RunError(f"{host} cannot reach the job's first node, {contact['address']}: {error}. {fix}") from None
        about = {"scratch": os.environ.get("PRETRAIN_SCRATCH"), "own_name": socket.gethostname()}
        self._lead.send({"host": host, "token": contact["token"], **about})

    def run(self) -> bool:
        """False if the lead vanished without a word."""
        handle_stop_signals(self._prepare_to_leave)
        silent_ticks, pinged = 0, time.monotonic()
        while self._lead.is_open and silent_ticks * _TICK_SECONDS < self.patience_seconds:
            channels: list[Any] = [self._lead, *filter(None, [self._helper])]
            ready = wait(channels, _TICK_SECONDS)
            silent_ticks = 0 if self._lead in ready else silent_ticks + 1
            if self._helper and self._helper in ready:
                self._relay(self._helper)
            if self._child and not self._helper and self._child.poll() is not None:
                self._answer({"status": self._end_child(), "account": self._take_account()})
            for message in self._lead.read() if self._lead in ready else ():
                self._obey(message)
            if self._must_leave and (self._helper or not self._child):
                break
            if self._lead.is_open and time.monotonic() - pinged > PING_SECONDS:
                pinged = time.monotonic()
                self._lead.send({})
        if self._child and self._is_signalled and not self._helper:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_LAST_SAVE_SECONDS)
        self._end_child()
        return self._must_leave

    def _obey(self, message: Message) -> None:
        match message["do"]:
            case "nothing":
                pass
            case "leave":
                self._must_leave = True
                self._lead.close()
            case "port":
                self._lead.send({"number": message["number"], "port": free_port()})
            case "signal":
                self._pass_on(message["signal"])
            case "abort":
                self._end_child()
            case "train":
                self._end_child()  # a helper holds memory on the GPUs
                self._owed = message["number"]
                command = "tune" if asks_to_tune(self.arguments) else "fit"
                self._take_account()
                env = _training_environment(message) | {ACCOUNT_VARIABLE: self._account.name}
                self._start([command, *self.arguments, *message["flags"]], env=env)
            case _:
                if self._helper is None:
                    self._end_child()
                    ours, theirs = socket.socketpair()
                    with theirs:
                        self._start(["job", "helper", str(self.asked_gpus), "--", *self.arguments], stdin=theirs)
                    self._helper = Channel(ours)
                self._owed = message["number"]
                self._helper.send(message)

    def _start(self, arguments: list[str], **options: Any) -> None:
        options.setdefault("stdin", subprocess.DEVNULL)
        tie = partial(die_with_parent, os.getpid())
        self._child = subprocess.Popen([*_PRETRAIN, *arguments], preexec_fn=tie, **options)

    def _take_account(self) -> Message | None:
        """None if the supervisor was killed."""
        self._account.seek(0)
        text = self._account.read()
        self._account.truncate(0)
        with suppress(ValueError):
            return json.loads(text)
        return None

    def _relay(self, helper: Channel) -> None:
        for message in helper.read():
            self._answer(message)
        if not helper.is_open:
            self._answer({"problem": f"its check ended with status {self._end_child()}"})

    def _answer(self, message: Message) -> None:
        if self._owed is not None:
            self._lead.send({**message, "number": self._owed})
        self._owed = None

    def _end_child(self) -> int | None:
        child, helper, self._child, self._helper = self._child, self._helper, None, None
        if helper:
            helper.close()
        if child:
            child.kill()
        return child.wait() if child else None

    def _prepare_to_leave(self, number: int, _: FrameType | None) -> None:
        """A KILL will follow, and the scratch must be gone by then."""
        self._must_leave = True
        self._pass_on(number)

    def _pass_on(self, number: int) -> None:
        # Once, since a second INT would kill without a save.
        if self._child and not (self._helper or self._is_signalled):
            self._child.send_signal(number)
            self._is_signalled = True


def _training_environment(order: Message) -> dict[str, str]:
    meeting = {"NODE_RANK": order["node"], "MASTER_ADDR": order["address"], "MASTER_PORT": order["port"]}
    env = {**os.environ, **{name: str(value) for name, value in meeting.items()}, "PRETRAIN_STARTS_RANKS": "1"}
    if order["seconds_left"] is not None:
        env["PRETRAIN_DEADLINE"] = str(time.time() + order["seconds_left"])
    return env


def _await_contact(job_folder: Path, seconds: float) -> Message:
    deadline = time.monotonic() + seconds
    try:
        # Listing makes NFS look again, where it would remember that a name was missing.
        while CONTACT not in os.listdir(job_folder):
            if time.monotonic() > deadline:
                fix = "If that is slow to start, raise job.join_within."
                raise RunError(f"{socket.gethostname()} has heard nothing from the job's first node. {fix}")
            time.sleep(_TICK_SECONDS)
        return json.loads((job_folder / CONTACT).read_bytes())
    except OSError as error:
        fix = "run_dir must be on a file system that all nodes share."
        raise RunError(f"{socket.gethostname()} cannot read {job_folder}: {error.strerror}. {fix}") from None
