"""Has the host's shell run errands, since the image has no scheduler commands. launch/lib/errand.sh lists them."""

import os
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pretrain.campaign.table import Site
from pretrain.errors import InputError, RunError
from pretrain.settings.configs import SHIPPED_ROOT

_ERRAND = "launch/lib/errand.sh"
_TIMED_OUT = (124, 137)
_SITE_SECONDS = 60


class NotNowError(RunError):
    """Trouble that may pass by itself, such as a full disk."""


class Answer(NamedTuple):
    status: int
    output: str
    complaint: str

    @property
    def timed_out(self) -> bool:
        return self.status in _TIMED_OUT

    @property
    def problem(self) -> str:
        """On one line."""
        said = " ".join(self.complaint.removeprefix("error: ").split())[-400:]
        return "it took too long" if self.timed_out else said or f"exit status {self.status}"


class Shell:
    def __init__(self, home: Path) -> None:
        """Under launch/campaign.sh the shell listens on two pipes. A plain install starts it for each errand."""
        self.home = home
        self._script = home / _ERRAND if (home / _ERRAND).exists() else SHIPPED_ROOT / _ERRAND
        self._pipes: tuple[BinaryIO, BinaryIO] | None = None
        if numbers := os.environ.pop("PRETRAIN_HOST_PIPES", None):
            asking, answered = map(int, numbers.split(","))
            self._pipes = os.fdopen(asking, "wb"), os.fdopen(answered, "rb")

    @property
    def is_out_of_reach(self) -> bool:
        return not self._pipes and bool({"APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"} & set(os.environ))

    def run(self, seconds: float, *words: str) -> Answer:
        """With 0 seconds it may take any time."""
        request = [os.fsencode(word).replace(b"\0", b"") for word in (str(self.home), f"{seconds:g}", *words)]
        if self._pipes:
            return self._ask(*self._pipes, request)
        env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}"}
        command: list[str | bytes] = ["bash", str(self._script), *request]
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        return Answer(done.returncode, _text(done.stdout), _text(done.stderr))

    def describe_site(self, site: str) -> Site:
        answer = self.run(_SITE_SECONDS, "describe", site)
        if answer.status:
            raise InputError(answer.problem)
        scheduler, gpus, check = _last_line(answer).split()
        return Site(scheduler, int(gpus), check != "quick")

    def user(self) -> str:
        return _last_line(self.run(0, "user"))

    @staticmethod
    def _ask(asking: BinaryIO, answered: BinaryIO, request: list[bytes]) -> Answer:
        try:
            asking.write(b"".join(word + b"\0" for word in (b"%d" % len(request), *request)))
            asking.flush()
            status, output, complaint = map(int, answered.readline().split())
        except (OSError, ValueError):
            raise RunError("launch/campaign.sh has ended. The jobs go on; the same command takes them up.") from None
        return Answer(status, _text(answered.read(output)), _text(answered.read(complaint)))


def _last_line(answer: Answer) -> str:
    if not answer.output:  # launch/campaign.sh passes it on through a file
        raise NotNowError("launch/campaign.sh cannot write its temporary files. Make room in /tmp, or set TMPDIR.")
    return answer.output.splitlines()[-1]


def _text(output: bytes) -> str:
    return output.decode(errors="replace")
