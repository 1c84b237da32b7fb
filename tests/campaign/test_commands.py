"""`run`, `status`, `cancel` and `retry` as real processes, before a Slurm that is a file and starts nothing."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from pretrain.campaign import driver as driver_module
from pretrain.campaign.schedulers.reasons import HUB_IS_BUSY
from pretrain.campaign.schedulers.shell import Answer, Shell
from pretrain.campaign.state import State, read_state
from pretrain.campaign.table import CampaignPaths, Run, Table
from pretrain.cli import campaign as command_line
from pretrain.cli.main import main
from tests.commands import PRETRAIN, ROOT, require, wait_for

SLURM = {
    "sbatch": 'for word; do [[ $word != --job-name=* ]] || name=${word#*=}; done; echo "$@" >>asked\n'
    'while [[ -e slow ]]; do sleep 0.05; done; echo "$$|PENDING|Resources|$name" >>queue; echo $$',
    "squeue": "[[ ! -e down ]] || { echo Unable to contact slurm controller >&2; exit 1; }\n"
    'echo "$@" >polled; cat queue',
    "scontrol": "cat slurm.conf",
    "scancel": 'for id; do sed -i "/^$id|/d" queue; done',
    "sinfo": "",
}
STRANGER = "7|PENDING|Resources|a.0123456789-1"
OWNER = "$(touch owned) `touch owned`; x"
STATE = Path("runs/campaigns/t/_campaign/state.json")


@pytest.fixture(autouse=True)
def _site(monkeypatch):
    Path("bin").mkdir()
    for name, text in SLURM.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{text}\n")
        Path("bin", name).chmod(0o755)
    Path("queue").write_text(f"{STRANGER}\n")
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PRETRAIN_IMAGE", "")


def write_table(*rows, **top):
    hook = ["sh", "-c", 'printf "%s\\n" "$*" >>told', "hook"]
    defaults = {"config": "smoke", "walltime": "2h", "owner": OWNER}
    table = {"site": "slurm", "gpu_budget": 1, "poll_every": "0.1s", "hook": hook, "defaults": defaults, "runs": rows}
    Path("t.yaml").write_text(json.dumps(table | top))


def campaign(action, *words, expect=0, cwd=None, prefix=()):
    command = [*prefix, *PRETRAIN, "campaign", action, Path("t.yaml").absolute(), *words]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=240)
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def tick(**options):
    return campaign("run", "--once", "--quick", **options)


def queued():
    stranger, *own = Path("queue").read_text().splitlines()
    assert stranger == STRANGER
    return [line.split("|")[3].rpartition(".")[0] for line in own]


def told():
    return Path("told").read_text() if Path("told").exists() else ""


@pytest.mark.slow
def test_killed_while_it_submits_then_edited_hung_up_broken_and_cancelled():
    write_table({"name": "a"}, {"name": "b", "from": "a"})
    Path("slow").touch()
    command = [ROOT / "launch/campaign.sh", "run", "t.yaml", "--quick"]
    with subprocess.Popen(command) as first:
        try:
            wait_for(lambda: Path("asked").exists() or first.poll() is not None)
        finally:
            first.kill()
    tick(cwd="/")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as second:
        try:
            Path("slow").unlink()
            write_table({"name": "a"}, {"name": "b", "from": "a"}, {"name": "c"}, gpu_budget=2)
            wait_for(lambda: sorted(queued()) == ["a", "c"])
            second.send_signal(signal.SIGHUP)
            write_table({"name": "a", "nodse": 2})
            wait_for(lambda: "Did you mean nodes?" in told())
            board = campaign("status")
            assert "2 queued, 1 waiting; 0 of 2 GPUs busy" in board
            assert f"process {second.pid} on " in board
            assert "the queue says: Resources" in board
            assert "its last valid version stays in effect" in board
            assert "3 runs cancelled" in campaign("cancel")
            assert second.wait(240) == 75
        finally:
            second.kill()
    assert (len(Path("asked").read_text().splitlines()), queued()) == (2, [])
    assert f"cancelled c {OWNER} it was cancelled" in told()
    assert not Path("owned").exists()


def test_ticks_wait_out_a_silent_scheduler_and_cancel_and_retry_need_no_driver():
    write_table({"name": "a", "takes": "9h"}, end="3h", reservation="night", account="lab")
    assert "has not been run" in campaign("cancel", expect=2)
    tick()
    assert "--time=02:00:00 --export=ALL --account=lab --reservation=night" in Path("asked").read_text()
    Path("down").touch()
    assert "Unable to contact slurm controller" in tick()
    assert "a will not finish before the campaign's end" in campaign("status")
    Path("down").unlink()
    assert "Did you mean a?" in campaign("cancel", "aa", expect=2)
    campaign("cancel", "a")
    assert queued() == []
    campaign("retry")
    tick()
    assert (queued(), read_state(STATE).entry("a").incident) == (["a"], None)

    shutil.copytree("runs", "copy/runs")
    shutil.copy("t.yaml", "copy")
    os.chdir("copy")
    assert "if this is a copy" in campaign("cancel", expect=2)


@pytest.mark.slow
def test_a_colleague_takes_over_unless_the_site_hides_the_first_ones_jobs(monkeypatch):
    require(os.geteuid() == 0 and shutil.which("setpriv"), "root and setpriv, to act as two users")

    def member(uid):
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]  # Python may be in root's home
        who = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--groups=5000", *reading]
        return [*who, "sh", "-c", 'umask 077; exec "$@"', "sh"]

    with tempfile.TemporaryDirectory() as shared:
        os.chown(shared, 0, 5000)
        os.chmod(shared, 0o2770)
        monkeypatch.setenv("PATH", f"{shutil.copytree('bin', Path(shared, 'bin'))}:{os.environ['PATH']}")
        os.chdir(shared)
        for name in ("queue", "asked", "polled", "told", "slurm.conf"):
            Path(name).write_text(f"{STRANGER}\n" * (name == "queue"))
            Path(name).chmod(0o666)
        write_table({"name": "a"}, {"name": "b"})
        tick(prefix=member(5001))
        write_table({"name": "a"}, {"name": "b"}, gpu_budget=2)
        tick(prefix=member(5002))
        assert (queued(), "--user=5001,5002" in Path("polled").read_text()) == (["a", "b"], True)
        assert all(path.stat().st_mode & 0o060 == 0o060 for path in Path("runs").rglob("*"))
        Path("slurm.conf").write_text("PrivateData = jobs")
        assert "hides other users' jobs" in tick(prefix=member(5001))


def test_a_finished_run_counts_until_its_row_is_edited_and_status_needs_no_torch(tiny_run):
    shutil.copytree(tiny_run, "runs/campaigns/t/a")
    defaults = {"config": str(ROOT / "tests/tiny.yaml"), "walltime": "2h", "overrides": {"model.ema_decay": 0.9}}
    write_table({"name": "a"}, defaults=defaults)
    assert "12/12" in campaign("run", "--quick")
    assert (queued(), told().split()[:2]) == ([], ["finished", "a"])
    write_table({"name": "a", "overrides": {"trainer.max_steps": 9}}, {"name": "b", "from": "a"}, defaults=defaults)
    assert "1 mismatch, 1 blocked" in campaign("run", "--quick", expect=1)
    assert "failed a  its folder holds a run with trainer.max_steps 12 (the row has 9)" in told()
    command = [sys.executable, "-X", "importtime", *PRETRAIN[1:], "campaign", "status", "t.yaml", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    line = json.loads(done.stdout.splitlines()[0])
    assert (line["state"], line["top1"], queued(), "torch" in done.stderr) == ("mismatch", None, [], False)


@pytest.mark.parametrize(("content", "message"), [('{"format": 2}', "newer pretrain"), ('{"for', "is damaged")])
def test_state_that_cannot_be_read_is_refused_and_kept(content, message):
    write_table({"name": "a"})
    STATE.parent.mkdir(parents=True)
    STATE.write_text(content)
    assert message in tick(expect=2)
    assert (STATE.read_text(), queued()) == (content, [])


def test_a_faulty_table_submits_nothing_and_leaves_no_folder():
    write_table({"name": "a"}, {"name": "b", "config": "smoek"})
    assert "Did you mean smoke?" in tick(expect=2)
    assert (queued(), Path("runs").exists()) == ([], False)


def begun(file="t.yaml"):
    """A campaign of one cancelled run, without the seconds that its first check takes."""
    paths = CampaignPaths(file)
    state = State(Table({"a": Run("a")}, site="slurm", scheduler="slurm", folder="runs"), 0, str(paths.file))
    state.entry("a").verdict = "cancelled"
    paths.inbox.mkdir(parents=True)
    paths.state.write_bytes(state.as_bytes())
    return paths


def test_a_request_that_cannot_be_read_is_reported_and_a_strangers_file_stays(capsys):
    write_table({"name": "a"})
    inbox = begun().inbox
    (inbox / "0123456789abcdef.json").write_text('{"cancel": [')
    (inbox / "notes.json").write_text("{}")
    assert main(["campaign", "cancel", "t.yaml"]) == 0
    assert "cannot be read (it is damaged). Give that command again" in capsys.readouterr().out
    assert os.listdir(inbox) == ["notes.json"]


def quick_driver(monkeypatch, checks=()):
    """Its checks give these answers and then find no fault, and its submissions skip launch/submit.sh."""
    host, checks = Shell(Path.cwd()), list(checks)
    really_run = host.run

    def run(seconds, errand, *words):
        if errand == "submit":
            job_id = subprocess.check_output(["sbatch", words[1].replace("--", "--job-", 1)], text=True)
            return Answer(0, f"submitted job {job_id.strip()}. ", "")
        return (checks or [Answer(0, "", "")]).pop(0) if errand == "check" else really_run(seconds, errand, *words)

    host.run = run
    monkeypatch.setattr(command_line, "_BEGIN_AGAIN_SECONDS", 0)
    return closing(command_line._driver_when_it_can(CampaignPaths("t.yaml"), host, [])), checks


@pytest.mark.parametrize("first", range(5))
def test_a_disk_that_is_full_at_any_save_loses_and_doubles_nothing(monkeypatch, first):
    really_write, saves = driver_module.safe_write, itertools.count()

    def write(*arguments):
        if first <= next(saves) < first + 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return really_write(*arguments)

    monkeypatch.setattr(driver_module, "safe_write", write)
    write_table({"name": "a"}, {"name": "b"}, gpu_budget=2)
    with quick_driver(monkeypatch)[0] as driver:
        driver.step_when_it_can()
    assert (queued(), list(read_state(STATE).submissions)) == (["a", "b"], ["a", "b"])
    assert (told().count("\n"), "No space left on device" in told()) == (1, True)


def test_a_check_that_a_busy_hub_holds_up_is_made_again(monkeypatch):
    busy = Answer(1, "", f"error: {HUB_IS_BUSY}")
    write_table({"name": "a"}, gpu_budget=2)
    driving_it, checks = quick_driver(monkeypatch, [busy])
    with driving_it as driver:
        checks += [busy, busy]
        write_table({"name": "a"}, {"name": "b"}, gpu_budget=2)
        for expected in (["a"], ["a"], ["a", "b"]):
            driver.step()
            assert queued() == expected
    assert told().count(HUB_IS_BUSY) == 1


@pytest.mark.parametrize("action", ["check", "run", "status", "cancel"])
def test_a_file_of_the_same_name_does_not_pass_for_the_campaign(action, capsys):
    write_table({"name": "a"})
    begun()
    assert main(["campaign", action, shutil.copy("t.yaml", "t.yml")]) == 2
    assert "t.yaml. Give t.yml another name." in capsys.readouterr().err


def test_a_pbs_job_that_ends_while_the_queue_is_listed_is_no_silence_and_its_successor_is_seen(monkeypatch):
    Path("bin/qselect").write_text("#!/bin/sh\ntest -e ended && echo 2.head || echo 1.head")
    Path("bin/qstat").write_text('#!/bin/sh\ntouch ended; test "$2" = 2.head && echo "Job Id: $2" || exit 35')
    for name in ("qselect", "qstat"):
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PBS_CONF_FILE", "none")
    assert Shell(Path.cwd()).run(0, "jobs", "pbs", "me")[:2] == (0, "Job Id: 2.head\n")
