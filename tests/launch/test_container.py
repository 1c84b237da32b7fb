"""How the scripts call the container program, and keep a job's log. tests/image/ has the real program."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.commands import TINY, require, result, wait_for
from tests.launch.shell import LAUNCH, environment, in_library, program, script

RUN_INSIDE = 'while [[ $1 != *.sif ]]; do shift; done; "${@:2}"'
WRAPPERS = {
    "before": f"printf 'Welcome to the cluster'; {RUN_INSIDE}",
    "after": f"{RUN_INSIDE}; printf 'You have 3 points left'",
    "closing descriptors": f"exec 5>&- 6>&-; echo Welcome; {RUN_INSIDE}",
}
IMAGE = {"PRETRAIN_IMAGE": "my.sif"}
STRICT = {"SHELLOPTS": "errexit:nounset:pipefail", **IMAGE}


@pytest.fixture(autouse=True)
def _image():
    Path("my.sif").touch()
    program("apptainer", WRAPPERS["after"])


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrappers_banner_changes_no_answer_and_no_status(wrapper):
    program("apptainer", WRAPPERS[wrapper])
    program("pretrain", r'printf "a b\0\0c\n\0"; exit 7')
    ask = 'find_runtime; ask_pretrain said; echo $?; printf "<%s>" "${said[@]}"'
    assert in_library(ask, **IMAGE) == "7\n<a b><><c\n>"
    assert "a b" in in_library("find_runtime; pretrain_exec", expect=7, **IMAGE)


@pytest.mark.slow
def test_a_job_works_through_a_wrapper_under_a_strict_shell():
    Path("hosts").write_text(f"{socket.gethostname()} 1 q x\n")
    flags = [*TINY, "--run_dir", "run", "--job.check_nodes", "false", "--trainer.max_steps", 1]
    script(LAUNCH / "multinode.sge", *flags, JOB_ID="1", PE_HOSTFILE="hosts", **STRICT)
    assert result("run")["status"] == "finished"


@pytest.mark.slow
def test_so_does_a_campaign_and_it_outlives_a_hang_up():
    program(
        "sbatch",
        'for word; do [[ $word != --job-name=* ]] || echo "17|PENDING|Priority|${word#*=}" >queue; done; echo 17',
    )
    program("squeue", "echo >>polls; cat queue")
    Path("queue").touch()
    rows = "[{name: a, config: smoke, walltime: 1h}]"
    Path("t.yaml").write_text(f"{{site: slurm, gpu_budget: 1, poll_every: 0.1s, runs: {rows}}}")
    command = [LAUNCH / "campaign.sh", "run", "t.yaml", "--quick"]
    with subprocess.Popen(command, env=environment(**STRICT), start_new_session=True) as driver:
        try:
            wait_for(lambda: Path("queue").read_text() or driver.poll())
            os.killpg(driver.pid, signal.SIGHUP)
            polls = Path("polls").stat().st_size
            wait_for(lambda: Path("polls").stat().st_size > polls + 2 or driver.poll())
            assert driver.poll() is None
        finally:
            driver.terminate()
    assert '"17"' in Path("runs/campaigns/t/_campaign/state.json").read_text()
    listed = script("bash", "-c", '"$0" status t.yaml --json 2>/dev/null', LAUNCH / "campaign.sh", **IMAGE)
    assert json.loads(listed)["name"] == "a"


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


def test_a_container_gets_each_signal_once_and_pauses_and_dies_with_its_script():
    names = ["TERM", "INT", "HUP", "USR1", "USR2"]
    listener = f"""
import os, signal
numbers = [signal.Signals["SIG" + name] for name in {names}]
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print(os.getpid(), flush=True)
while heard := signal.sigtimedwait(numbers, 180):
    print(signal.Signals(heard.si_signo).name, flush=True)
"""
    program("pretrain", 'exec python -c "$LISTENER"')
    command = ["bash", "-c", '. "$0"; find_runtime; pretrain_exec', LAUNCH / "lib/job.sh"]
    env = environment(LISTENER=listener, **IMAGE)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True) as job:
        try:
            pid = int(job.stdout.readline())
            assert os.getsid(pid) != job.pid
            for name in names:
                os.killpg(job.pid, signal.Signals[f"SIG{name}"])
                assert job.stdout.readline() == f"SIG{name}\n"
            os.killpg(job.pid, signal.SIGSTOP)
            wait_for(lambda: state_of(pid) == "T")
            os.killpg(job.pid, signal.SIGCONT)
            wait_for(lambda: state_of(pid) != "T")
        finally:
            job.kill()
        wait_for(lambda: state_of(pid) == "Z", seconds=60)
        assert job.stdout.read() == ""


def test_the_log_outlives_its_reader_and_a_hang_up_and_goes_on_after_a_full_disk():
    code = '. "$0"; trap : HUP; keep_log log; echo $!; while read -r line; do echo "$line" || exit; done'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["bash", "-c", code, LAUNCH / "lib/base.sh"], start_new_session=True, **pipes) as job:
        writer = int(job.stdout.readline())
        resource.prlimit(writer, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        job.stdin.write(b"lost\n")
        assert job.stdout.readline() == b"lost\n"
        resource.prlimit(writer, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        job.stdout.close()
        os.killpg(job.pid, signal.SIGHUP)
        job.stdin.write(b"one\ntwo\n")
    wait_for(lambda: state_of(writer) == "Z")
    assert job.returncode == 0
    assert Path("log").read_text() == f"{writer}\n\njob: lines lost here to a full or failing disk: 1\none\ntwo\n"


@pytest.mark.cluster
def test_an_ordinary_user_trains_in_the_unpacked_image():
    image = os.environ.get("PRETRAIN_TEST_IMAGE", "")
    require(os.geteuid() == 0 and os.path.isdir(image), "root, and a folder in PRETRAIN_TEST_IMAGE")
    with tempfile.TemporaryDirectory() as home:
        shutil.copytree(LAUNCH, f"{home}/launch")
        shutil.copy(TINY[1], home)
        shutil.chown(home, "nobody")
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "env", "-iC", home]
        env = [f"PATH={os.environ['PATH']}", f"PRETRAIN_IMAGE={image}", f"HOME={home}", f"APPTAINER_CONFIGDIR={home}"]
        script(*user, *env, "launch/local.sh", "--config", "tiny.yaml", "--run_dir", "run", "--trainer.max_steps", 1)
        assert (result(f"{home}/run")["status"], Path(home, "run/result.json").owner()) == ("finished", "nobody")
