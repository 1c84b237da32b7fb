"""Whatever becomes of a run's terminal, or of the disk under its logs, it trains on or saves."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from pretrain.runs.files import Appender, write_new
from tests.commands import events, fit, reached, require, result, start_fit
from tests.faults import fault
from tests.training.board import accumulated

EVERY_STEP = ["--trainer.log_every_n_steps", 1, "--data.held_out_instances", 0]


def with_output(kind):
    Path("start.py").write_text(f"""
import os, sys
from pretrain.host import output
from pretrain.cli.main import main
from pretrain.training.logging import progress

output._PATIENCE_SECONDS, progress._LINE_SECONDS, progress._REDRAW_SECONDS = 0.2, 0, 0
reader, writer = os.openpty() if "terminal" in {kind!r} else os.pipe()
if "closed" in {kind!r}:
    os.close(reader)
else:
    import termios
    termios.tcflow(writer, termios.TCOOFF)  # Ctrl-S
os.dup2(writer, 1), os.dup2(writer, 2)
sys.exit(main())
""")
    return {"script": Path("start.py").absolute()}


@pytest.mark.parametrize("kind", ["closed pipe", "closed terminal", "frozen terminal"])
def test_a_run_finishes_without_a_reader(kind):
    fit("run", *EVERY_STEP, **with_output(kind))
    assert (result("run")["status"], result("run")["interventions"]) == ("finished", [])


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"], ids=["plain", "nohup"])
def test_a_hang_up_saves_and_stops_unless_it_is_ignored(handler):
    start = (
        f"import signal, sys; from pretrain.cli.main import main; signal.signal(1, signal.{handler}); sys.exit(main())"
    )
    Path("start.py").write_text(start)
    flags = ["--trainer.max_steps", 10**6, "--data.num_workers", 1]
    command = start_fit("run", *EVERY_STEP, *flags, script=Path("start.py").absolute()).until(reached("run", 2))
    os.killpg(command.pid, signal.SIGHUP)
    if handler == "SIG_IGN":
        command.until(reached("run", events("run", "metrics")[-1]["step"] + 10))
    else:
        command.wait(expect=75)
        assert events("run", "checkpoint")[-1]["step"] == result("run")["step"]


@pytest.fixture
def small_disk():
    require(os.geteuid() == 0 and shutil.which("unshare"), "root, to mount a small disk")
    Path("disk").mkdir()
    # Its own namespace, which ends with this process's pipe.
    mount = "mount -t tmpfs -o size=8m tmpfs disk && echo && read _"
    with subprocess.Popen(
        ["unshare", "-m", "sh", "-c", mount], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/cwd/disk")


def test_every_log_catches_up_after_a_full_disk(small_disk):
    run, csv = (
        small_disk / "run",
        f"{{class_path: CSVLogger, init_args: {{save_dir: {small_disk}/csv, flush_logs_every_n_steps: 1}}}}",
    )
    flags = [
        "--trainer.max_steps",
        60,
        "--trainer.logger",
        csv,
        *fault("FullDisk", disk=str(small_disk), since=2, until=50),
    ]
    output = fit(run, *EVERY_STEP, *flags).output
    assert [each["step"] for each in events(run, "metrics")] == list(range(1, 61))
    assert [each.step for each in accumulated(run / "tensorboard").Scalars("train/loss")] == list(range(1, 61))
    assert (output.count("No space left on device"), "Traceback" in output) == (2, False)
    assert result(run)["interventions"] == []


def test_a_full_disk_leaves_no_empty_lease_and_no_half_line(small_disk):
    log = Appender(small_disk / "log")
    log.write(b"first\n")
    log.flush()
    subprocess.run(["sh", "-c", 'cat /dev/zero >"$0"/fill', small_disk], stderr=subprocess.DEVNULL)
    log.write(bytes(5000))
    for write in (log.flush, lambda: write_new(small_disk / "lease", b"mine")):
        with pytest.raises(OSError, match="No space"):
            write()
    assert (log.path.read_bytes(), (small_disk / "lease").exists()) == (b"first\n", False)
