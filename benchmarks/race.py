"""Training programs take turns on one machine. Each is suspended whole between its turns, so none builds up a stock."""

import os
import pty
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

from benchmarks.timing import ratio

_WARM_UP_STEPS, _PATIENCE_SECONDS = 8, 600
_SETTLING_SHARE = 0.15
"""Of a turn. After a pause, a GPU's queue takes steps faster than it does them."""


class Rival:
    def __init__(self, name: str, arguments: Sequence[object], batch_size: int, wave: int = 1, **env: str) -> None:
        """`arguments` are Python's. Loader workers deliver `wave` batches at a time, so only whole waves count."""
        self.name, self.arguments, self.batch_size, self.wave, self.env = name, arguments, batch_size, wave or 1, env
        self.paces: list[float] = []
        """Seconds an image, in each turn."""
        self.seconds = 0.0
        """Of all its turns."""

    @contextmanager
    def started(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder:
            self._clock, self.output = Path(folder, "steps"), bytearray()
            self._clock.touch()
            paths = [str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
            env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "STEP_CLOCK": str(self._clock), **self.env}
            screen, terminal = pty.openpty()  # so that progress bars are drawn
            streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
            command = [sys.executable, *map(str, self.arguments)]
            self._process = subprocess.Popen(command, cwd=folder, env=env, process_group=0, **streams)
            os.close(terminal)
            threading.Thread(target=self._read, args=(screen,), daemon=True).start()
            try:
                self.send(signal.SIGSTOP)
                yield
            finally:
                self.send(signal.SIGKILL)
                self._process.wait()

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def steps(self) -> list[float]:
        return [float(line) for line in self._clock.read_text().split("\n")[:-1]]

    def has_ended(self) -> bool:
        if self._process.poll():
            self._give_up("failed")
        return self._process.returncode == 0

    def take_turn(self, seconds: float) -> None:
        """A slow rival's turn lasts until it holds a whole wave."""
        is_warm, began, pause = len(self.steps()) >= 2, time.monotonic(), seconds
        self.send(signal.SIGCONT)
        while True:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(pause)
            steps, pause = [at for at in self.steps() if at > began + _SETTLING_SHARE * seconds], seconds / 10
            if not is_warm or len(steps) > self.wave or self.has_ended():
                break
            self.require_progress(began)
        self.send(signal.SIGSTOP)
        self.seconds += time.monotonic() - began
        if is_warm and not self.has_ended():
            whole = (len(steps) - 1) // self.wave * self.wave
            self.paces.append((steps[whole] - steps[0]) / whole / self.batch_size)

    def speed(self) -> str:
        speeds = [1 / pace for pace in self.paces]
        digits = int(min(speeds) < 100)
        return f"{median(speeds):,.{digits}f} images/s ({min(speeds):,.{digits}f} to {max(speeds):,.{digits}f})"

    def require_progress(self, since: float) -> None:
        if time.monotonic() - since > _PATIENCE_SECONDS:
            self._give_up("gets nowhere")

    def _give_up(self, why: str) -> None:
        sys.exit(f"{self.name} {why}:\n{self.output[-4000:].decode(errors='replace')}")

    def _read(self, screen: int) -> None:
        with suppress(OSError), open(screen, "rb", buffering=0) as file:
            while text := file.read(1 << 16):
                self.output += text


@contextmanager
def all_started(rivals: Sequence[Rival]) -> Iterator[None]:
    with ExitStack() as stack:
        for rival in rivals:
            stack.enter_context(rival.started())
        yield


def warm_up(rivals: Sequence[Rival]) -> None:
    """All at once, since compiling takes few cores."""
    waiting, began = list(rivals), time.monotonic()
    for rival in waiting:
        rival.send(signal.SIGCONT)
    while waiting:
        time.sleep(0.1)
        waiting[0].require_progress(began)
        for rival in [each for each in waiting if each.has_ended() or len(each.steps()) >= _WARM_UP_STEPS]:
            rival.send(signal.SIGSTOP)
            waiting.remove(rival)


def race(rivals: Sequence[Rival], turns: int, seconds: float) -> None:
    """A rival with workers first has an untimed turn, to use up what they made during the warm-up."""
    for rival in (each for each in rivals if each.wave > 1):
        rival.take_turn(2 * seconds)
        rival.paces.clear()
    for _ in range(turns):
        for rival in rivals:
            rival.take_turn(seconds)


def race_to_the_end(rivals: Sequence[Rival], seconds: float) -> None:
    while running := [rival for rival in rivals if not rival.has_ended()]:
        for rival in running:
            rival.take_turn(seconds)


def times_as_fast(ours: Rival, peer: Rival) -> str:
    turns = min(len(ours.paces), len(peer.paces))
    return ratio(peer.paces[:turns], ours.paces[:turns])
