import os
import sys
import types
from contextlib import AbstractContextManager

import pytest

from pretrain.api import process
from tests.commands import Command

CHILD = os.path.join(os.path.dirname(__file__), "forked_child.py")


class _Forked(AbstractContextManager):
    """For subprocess.Popen: the same module, in a process that has imported torch. Its output is not relayed."""

    def __init__(self, _, env, **__):
        self._command = Command(script=CHILD, env={process._FOLDER_VARIABLE: env[process._FOLDER_VARIABLE]})
        self.stdout, self.stderr = open(os.devnull), open(os.devnull)  # noqa: SIM115

    @property
    def returncode(self):
        return self._command.status

    def poll(self):
        return self._command.status

    def send_signal(self, number):
        os.kill(self._command.pid, number)

    def __exit__(self, *_):
        self.stdout.close()
        self.stderr.close()


@pytest.fixture
def forked(monkeypatch):
    """Spares each call seconds of imports. test_callers.py has the real interpreters."""
    monkeypatch.setattr(process, "subprocess", types.SimpleNamespace(Popen=_Forked, PIPE=None))


@pytest.fixture
def notebook(monkeypatch):
    """Runs code as a cell would, and gives its variables."""
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)

    def run(code):
        exec(code, vars(main))
        return vars(main)

    return run
