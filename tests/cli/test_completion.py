"""Presses Tab in real shells."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.commands import PATIENCE_SECONDS, PRETRAIN, require

_START = {
    "bash": (["bash", "--norc", "-i"], ""),
    "zsh": (["zsh", "-f", "-i"], "autoload -U compinit && compinit -u -D;"),
}
_COMPLETED = {
    "camp\tsta\tmy-t\t": "campaign status my-table.yaml",
    "fit --config visualatom-21k-ti\t--model.drop_\t0.1": "fit --config visualatom-21k-tiny --model.drop_path 0.1",
    "fit --dry\t--model.optimizer la\t--config my-t\t": "fit --dry_run --model.optimizer lamb --config my-table.yaml",
    "tune --bud\t1m --data.train my-t\t": "tune --budget 1m --data.train my-table.yaml",
    "data sha\tmy-t\t--samples\t5": "data shard my-table.yaml --samples_per_shard 5",
    "report --format ht\t": "report --format html",
}


def _read_until(screen, pattern):
    shown = b""
    while not re.search(pattern, shown, re.DOTALL):
        assert select.select([screen], [], [], PATIENCE_SECONDS)[0], shown
        shown += os.read(screen, 4096)


@pytest.mark.parametrize("shell", _START)
def test_tab_completes_commands_settings_words_configs_and_files(shell):
    require(shutil.which(shell), shell)
    Path("my-table.yaml").touch()
    Path("script").write_bytes(subprocess.check_output([*PRETRAIN, "completion", shell]))
    command, first = _START[shell]
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    env = {"PATH": os.environ["PATH"], "TERM": "xterm", "HOME": os.getcwd()}
    with subprocess.Popen(["setsid", "--ctty", *command], env=env, **streams) as process:
        try:
            os.write(screen, f'{first} eval "$(<script)"; pretrain() {{ echo "$*" >>typed; }}; PS1=rea""dy:\n'.encode())
            _read_until(screen, b"ready:")
            for keys in _COMPLETED:
                os.write(screen, f"pretrain {keys}; echo do''ne\n".encode())
                _read_until(screen, b"done.*ready:")
        finally:
            process.kill()
    assert Path("typed").read_text().splitlines() == list(_COMPLETED.values())
