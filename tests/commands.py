"""Runs `pretrain` in real processes. They fork from one that has imported torch, which saves seconds each."""

import ctypes
import json
import multiprocessing
import os
import runpy
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

ROOT = Path(__file__).parent.parent
TINY = ["--config", ROOT / "tests/tiny.yaml"]
PRETRAIN = [sys.executable, "-m", "pretrain"]
PATIENCE_SECONDS = int(os.environ.get("PRETRAIN_TEST_PATIENCE", 180))
# With these, the clients of W&B and MLflow send nothing anywhere.
os.environ |= {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_STATS": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_TRACKING_URI": "",
    "DO_NOT_TRACK": "true",
}
IMPORTING_TESTS = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
"""The variables for a fresh interpreter that is to find the callbacks in tests/."""

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.preloaded"])
started = []


def _enter(arguments, log, env, cwd, user, script):
    from pretrain.cli.main import main

    assert "tests.preloaded" in sys.modules  # the server passes over a failed import in silence
    os.setsid()
    os.chdir(cwd)
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    if user:
        _become(*user)
    if not script:
        sys.exit(main(arguments))
    sys.argv = [str(script), *arguments]
    runpy.run_path(sys.argv[0], run_name="__main__")


def _become(uid, shared_gid):
    """A member of a group who shares nothing by default."""
    libc, keep_capabilities, read_any_file = ctypes.CDLL(None), 8, 1 << 2
    os.umask(0o077)
    os.setgroups([shared_gid])
    os.setgid(uid)
    libc.prctl(keep_capabilities, 1)
    os.setuid(uid)
    # Python may be installed in root's home, so reading stays allowed. Tests check the read bits themselves.
    libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(read_any_file, read_any_file))
    os.environ.update(USER=str(uid), TMPDIR="/tmp")


class Command:
    def __init__(self, *arguments, env=None, user=None, script=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        env = {"OMP_NUM_THREADS": "1", "PRETRAIN_CACHE": os.environ["PRETRAIN_CACHE"], **(env or {})}
        self._process = _context.Process(
            target=_enter, args=([str(each) for each in arguments], self._log.name, env, os.getcwd(), user, script)
        )
        with patch.dict(os.environ, IMPORTING_TESTS, clear=True):  # the server ignores our sys.path
            forkserver.ensure_running()
        self._process.start()
        self.pid = self._process.pid
        started.append(self)

    @property
    def output(self):
        return Path(self._log.name).read_text()

    @property
    def status(self):
        return self._process.exitcode

    def wait(self, expect=None):
        self._process.join(PATIENCE_SECONDS)
        assert self.status is not None, f"it hangs:\n{self.output}"
        assert expect in (None, self.status), f"exit {self.status}:\n{self.output}"
        return self

    def until(self, condition):
        """Wait, while the command runs, for the condition to hold."""
        wait_for(lambda: condition() or self.status is not None)
        assert condition(), self.output
        return self

    def processes(self):
        """{pid: parent} of all that lives of this command."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, parent, _, session = path.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.pid and state != "Z":
                    found[int(path.parent.name)] = int(parent)
        return found

    def children(self, parent=None):
        return sorted(pid for pid, its_parent in self.processes().items() if its_parent == (parent or self.pid))

    def kill_all(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._process.join()


def pretrain(*arguments, expect=0, **options):
    return Command(*arguments, **options).wait(expect)


def fit(run_dir, *arguments, **options):
    return pretrain("fit", *TINY, "--run_dir", run_dir, *arguments, **options)


def start_fit(run_dir, *arguments, **options):
    return Command("fit", *TINY, "--run_dir", run_dir, *arguments, **options)


def own_kernels():
    """Variables for a compile from nothing. Trying out each kind of vector instruction would double its time."""
    return {"TORCHINDUCTOR_CACHE_DIR": str(Path("kernels").absolute()), "TORCHINDUCTOR_VEC_ISA_OK": "0"}


def refusal(*arguments):
    """The message of a command that must exit 2."""
    output = pretrain(*arguments, expect=2).output
    assert "Traceback" not in output
    assert "error: " in output
    return output


def wait_for(condition, seconds=PATIENCE_SECONDS, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)


def events(run_dir, kind):
    from pretrain.runs.folder import RunFolder

    return [event for event in RunFolder(run_dir).read_events() if event["event"] == kind]


def reached(run_dir, step):
    return lambda: any(event["step"] >= step for event in events(run_dir, "metrics"))


def result(run_dir):
    return json.loads(Path(run_dir, "result.json").read_text())


def actions(run_dir):
    return [each["action"] for each in result(run_dir)["interventions"]]


def printed_scores(command):
    return json.loads(command.output.splitlines()[-1])


def checkpoint(run_dir, name="last.ckpt"):
    return torch.load(Path(run_dir, "checkpoints", name), weights_only=True)


def weight_gap(run_a, run_b):
    a, b = checkpoint(run_a)["state_dict"], checkpoint(run_b)["state_dict"]
    assert a.keys() == b.keys()
    return (
        torch.stack([(a[name] - b[name]).where(a[name] != b[name], 0).abs().max().float() for name in a]).max().item()
    )


def require(present, what):
    """A missing component is a reason to skip on a user's machine, and a failure in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def as_plain_user():
    """A command prefix under which file modes count, also for root."""
    if os.geteuid():
        return []
    require(shutil.which("setpriv"), "setpriv")
    return ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
