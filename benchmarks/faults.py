"""A real run, and the ways in which `fault_drill` harms it."""

import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from pretrain.host.process import STOP_SIGNALS
from pretrain.runs.folder import RunFolder

DISK_BYTES, PATIENCE_SECONDS = 2**26, 120


class Run:
    def __init__(self, path: Path, settings: dict, log: Path) -> None:
        self.folder, self.settings, self.log = RunFolder(path), settings | {"run_dir": path}, log
        self.start()

    def start(self) -> None:
        """As `pretrain fit ... 2>&1 | cat >>log`."""
        command = [
            sys.executable,
            "-m",
            "pretrain",
            "fit",
            *(f"--{key}={value}" for key, value in self.settings.items()),
        ]
        with self.log.open("a") as log:
            self.reader = subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=log)
        with self.reader.stdin as pipe:
            self.process = subprocess.Popen(command, stdout=pipe, stderr=pipe, start_new_session=True)

    def family(self) -> dict[int, int]:
        """Each live process of the command, and its parent."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, parent, _, session = path.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.process.pid and state != "Z":
                    found[int(path.parent.name)] = int(parent)
        return found

    def ranks(self) -> list[int]:
        return sorted(pid for pid, parent in self.family().items() if parent == self.process.pid)

    def workers(self) -> list[int]:
        ranks = self.ranks()
        return sorted(pid for pid, parent in self.family().items() if parent in ranks)

    def step(self) -> int:
        return next(self.folder.last_events("metrics", "attempt_start"), {"step": 0})["step"]

    def last_start(self) -> dict:
        return next(self.folder.last_events("attempt_start"), {"time": 0})

    def is_saving(self) -> bool:
        return any(name.endswith(".partial") for name in os.listdir(self.folder.checkpoints))

    def until(self, condition: Callable[[], object], pause: float = 0.01) -> None:
        deadline, furthest = time.monotonic() + PATIENCE_SECONDS, self.step()
        while not condition():
            if time.monotonic() > deadline:
                self.require(self.step() > furthest, "it hangs")
                deadline, furthest = time.monotonic() + PATIENCE_SECONDS, self.step()
            time.sleep(pause)

    def go_on(self, steps: int) -> None:
        target = self.step() + steps
        self.until(lambda: self.step() >= target)

    def end(self, status: int) -> None:
        self.until(lambda: self.process.poll() is not None and not self.family())
        self.reader.wait()
        self.require(self.process.returncode == status, f"it exits {self.process.returncode}, not {status}")

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            for pid in self.family():
                send(pid, signal.SIGKILL)
            self.reader.kill()
            sys.exit(f"{self.log.read_text()[-5000:]}\nFAILED: {otherwise}")

    def weights(self) -> dict[str, torch.Tensor]:
        return torch.load(self.folder.last, weights_only=True)["state_dict"]


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def kill_a_rank(run: Run, draws: random.Random) -> None:
    send(draws.choice(run.ranks()), signal.SIGKILL)


def kill_a_rank_and_its_restart(run: Run, draws: random.Random) -> None:
    before = set(run.ranks())
    kill_a_rank(run, draws)
    run.until(lambda: len(set(run.ranks()) - before) == 2)
    time.sleep(draws.uniform(0, 0.8))
    kill_a_rank(run, draws)


def kill_a_loader_worker(run: Run, draws: random.Random) -> None:
    send(run.workers()[draws.randrange(2)], signal.SIGKILL)


def freeze_a_rank(run: Run, draws: random.Random) -> None:
    send(draws.choice(run.ranks()), signal.SIGSTOP)


def signal_a_rank(run: Run, draws: random.Random) -> None:
    send(draws.choice(run.ranks()), draws.choice(STOP_SIGNALS))
    run.end(75)
    run.start()


def signal_every_process(run: Run, draws: random.Random) -> None:
    os.killpg(run.process.pid, draws.choice(STOP_SIGNALS))
    run.end(75)
    run.start()


def kill_the_command(run: Run, draws: random.Random) -> None:
    run.process.kill()
    run.end(-signal.SIGKILL)
    run.start()


def kill_and_cut_the_checkpoint(run: Run, draws: random.Random) -> None:
    run.until(lambda: len(run.folder.checkpoint_steps()) > 1)
    run.process.kill()
    run.end(-signal.SIGKILL)
    newest = run.folder.checkpoints_newest_first()[0]
    os.truncate(newest, draws.randrange(newest.stat().st_size))
    run.start()


def fill_the_disk(run: Run, draws: random.Random) -> bool:
    """Three failed saves in a row end the command."""
    ballast = run.folder.path.with_name("ballast")
    with ballast.open("wb", buffering=0) as file, suppress(OSError):
        while file.tell() < DISK_BYTES:
            file.write(bytes(2**20))
    time.sleep(draws.uniform(0, 1.5))
    ballast.unlink()
    freed = time.time()
    run.until(
        lambda: (
            run.process.poll() is not None or next(run.folder.last_events("checkpoint"), {"time": 0})["time"] > freed
        )
    )
    if run.process.poll() is None:
        return True
    run.end(1)
    run.start()
    return False


def lose_the_output(run: Run, draws: random.Random) -> bool:
    """Its reader dies, or stops reading with the pipe full."""
    if draws.random() < 0.5:
        run.reader.kill()
        run.reader.wait()
        run.go_on(15)
    else:
        run.reader.send_signal(signal.SIGSTOP)
        pipe = os.open(f"/proc/{run.reader.pid}/fd/0", os.O_WRONLY | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            while True:
                os.write(pipe, b" " * 4095 + b"\r")
        os.close(pipe)
        run.go_on(15)
        run.reader.send_signal(signal.SIGCONT)
    return True


FAULTS = (
    kill_a_rank,
    kill_a_rank_and_its_restart,
    kill_a_loader_worker,
    freeze_a_rank,
    signal_a_rank,
    signal_every_process,
    kill_the_command,
    kill_and_cut_the_checkpoint,
    fill_the_disk,
    lose_the_output,
)
"""One returns True if the run trained on, with no new attempt."""
