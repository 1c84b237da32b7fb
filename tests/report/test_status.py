import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pretrain.report.status import status_of
from pretrain.runs.folder import RunFolder
from tests.commands import PRETRAIN, fit, pretrain, reached, refusal, require, start_fit, wait_for
from tests.faults import fault
from tests.report import folders

ENDLESS = ["--trainer.max_steps", 10**6]


def states(*paths):
    return [json.loads(line) for line in pretrain("status", *paths, "--json").output.splitlines()]


def test_a_folder_of_runs(tiny_run):
    shutil.copytree(tiny_run, "runs/a/done")
    fit("runs/b \x1b[2J", "--model.lr", 1e6, "--guard.max_rollbacks", 0, expect=3)
    live = start_fit("runs/c", *ENDLESS, *fault("Crash", how="SIGKILL", step=2, times=1)).until(reached("runs/c", 4))
    done, failed, running = states("runs")
    assert (done["state"], done["step"], done["seconds_left"]) == ("finished", 12, None)
    assert (failed["state"], running["state"]) == ("failed", "running")
    assert min(running[name] for name in ("step", "loss", "images_per_second", "seconds_left")) > 0
    table = pretrain("status", "runs").output
    assert "1 restart" in table
    assert "lower model.lr" in table
    assert "\x1b" not in table
    assert "was killed by SIGKILL" in pretrain("status", "runs/c").output
    live.kill_all()
    (died,) = states("runs/c")
    assert (died["state"], died["images_per_second"]) == ("died", None)


def test_a_run_on_a_node_that_died_does_not_show_as_running(tiny_run):
    shutil.copytree(tiny_run, "run")
    Path("run/result.json").write_text('{"status": "running"}')
    Path("run/lease/9").write_text('{"host": "node7", "pid": 1, "pid_space": "elsewhere"}')
    assert states("run")[0]["state"] == "running"
    os.utime("run/lease/9", (0, 0))
    assert "on node7 is gone or does not respond" in pretrain("status", "run").output


def test_a_runs_step_is_that_of_its_last_score_if_none_was_logged_since():
    events = [folders.start(0, 0), folders.event("metrics", 1, 1, loss=2.0), folders.event("validation", 14, 9)]
    folders.write("slow", events, status="running")
    status = status_of(RunFolder("slow"))
    assert (status.step, status.loss) == (14, 2.0)


def test_wrong_paths(tiny_run):
    shutil.copytree(tiny_run, "runs/first")
    assert "Did you mean runs/first?" in refusal("status", "runs/frist")
    assert "no run in" in refusal("status", "runs/first/checkpoints")
    assert "is a folder of runs" in refusal("stop", "runs")


def test_it_imports_no_torch(tiny_run):
    command = [sys.executable, "-X", "importtime", *PRETRAIN[1:], "status", tiny_run]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "pretrain.report.status" in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.parametrize("mode", [0o2770, 0o770], ids=["setgid", "plain"])
def test_a_colleague_can_read_stop_and_resume_a_run_whatever_the_umask(mode):
    require(os.geteuid() == 0, "root, to act as two users")
    group = 5000
    with tempfile.TemporaryDirectory() as shared:
        os.chown(shared, 0, group)
        os.chmod(shared, mode)
        run_dir = Path(shared, "project/run")
        first = start_fit(run_dir, *ENDLESS, user=(5001, group)).until(reached(run_dir, 2))
        assert "running" in pretrain("status", shared, user=(5002, group)).output
        assert "stopped (user)" in pretrain("stop", run_dir, user=(5002, group)).output
        first.wait(expect=75)
        assert all(path.stat().st_mode & 0o040 for path in run_dir.rglob("*"))
        second = start_fit(run_dir, *ENDLESS, user=(5002, group))
        wait_for(lambda: "continues from step" in second.output or second.status is not None)
        second.until(lambda: "left" in second.output)
        pretrain("stop", run_dir, user=(5001, group))
        second.wait(expect=75)
