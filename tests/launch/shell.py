"""Runs the scripts, with stand-ins for the programs that they call."""

import os
import subprocess
import sys
from pathlib import Path

from tests.commands import ROOT

LAUNCH = ROOT / "launch"


def environment(**env):
    """No test asks this machine's own scheduler."""
    for name in ("scontrol", "squeue", "sinfo", "qstat", "qconf", "qhost", "pbsnodes"):
        if not Path("bin", name).exists():
            program(name, "exit 1")
    path = f"{Path('bin').absolute()}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {**os.environ, "PATH": path, "PRETRAIN_IMAGE": "", **env}


def script(*command, expect=0, **env):
    env = environment(**env)
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


def program(name, text):
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/bash\n{text}\n")
    Path("bin", name).chmod(0o755)


def in_library(code, *words, **options):
    """With the functions of a job script."""
    return script("bash", "-c", f'. "$0"; {code}', LAUNCH / "lib/job.sh", *words, **options)
