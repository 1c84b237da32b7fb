"""The scripts, with a plain install and no scheduler."""

import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pretrain.settings.durations import seconds_in
from tests.commands import TINY, pretrain, reached, require, result, wait_for
from tests.launch.shell import LAUNCH, program, script

RUN = [*TINY, "--run_dir", "my run"]


@settings(max_examples=25)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8), min_size=1, max_size=4))
def test_any_words_reach_another_node_whole(words):
    code = '. "$0"; sent=("$@"); word=$(pack sent); unset sent; unpack "$word"; printf "%s\\0" "${sent[@]}"'
    output = subprocess.run(
        ["bash", "-c", code, LAUNCH / "lib/base.sh", *words], capture_output=True, check=True
    ).stdout
    assert output.decode().split("\0")[:-1] == words


@pytest.mark.parametrize("text", ["90s", "08m", "1h30m", "2d", "1d2h3m4s", "24:00:09", "2-08:00:00", "", "h", "1h1h"])
def test_the_scripts_read_a_length_of_time_as_configs_do(text):
    command = ["bash", "-c", '. "$0"; seconds_in "$1"', LAUNCH / "lib/base.sh", text]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        with pytest.raises(ValueError, match=f"^{text}$"):
            seconds_in(text)
    else:
        assert int(done.stdout) == seconds_in(text)


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ("slurm --gpus 4 --queue big", "--nodes=2 --time=26:00:00 --export=ALL --partition=big --cpus-per-task=16"),
        ("pbs", "-l select=2:ncpus=4:mem=16gb:ngpus=1 -l walltime=26:00:00 -l place=scatter"),
        ("sge --gpus=2 --memory 64", "-pe mpi 4 -l gpu=1 -l mem_free=32768M"),
        ("abci3 --account g", "-l select=2 -l walltime=26:00:00 -q rt_HF -P g"),
        ("abci3 --account g --reservation R1", "-q R1 -P g -v PRETRAIN_REQUEST,PRETRAIN_LAUNCH,RTYPE=rt_HF -k oe"),
        ("abci2 --account g --reservation 7", "-l rt_F=2 -g g -ar 7"),
        ("metacentrum", "select=2:ncpus=4:mem=16gb:ngpus=1:scratch_local=20gb:gpu_cap=compute_75"),
    ],
)
def test_a_dry_run_shows_each_sites_command_and_writes_nothing(site, expected):
    program("module", "")
    flags = ["--site", *site.split(), "--nodes", 2, "--time", "1-02:00:00", "--quick", "--dry_run"]
    assert expected in " ".join(re.sub(r"['\\]", "", script(LAUNCH / "submit.sh", *flags, *RUN)).split())
    assert not Path("my run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--site", "abci"], "abci2 abci3"),
        (["--site", "abci3"], "--account GROUP"),
        (["--time", "10:00"], "like 90m"),
        (["--nodes", "two"], "whole number"),
        (["--model.lrr", 1], "Did you mean model.lr?"),
        (["--data.val", "no/where"], "does not exist"),
        (["--model.arch", "vit_tny_patch16_224"], "Did you mean vit_tiny"),
    ],
)
def test_bad_input_is_refused_before_anything_is_submitted(flags, message):
    program("sbatch", "touch submitted")
    assert message in script(LAUNCH / "submit.sh", "--site", "slurm", "--time", "1h", *RUN, *flags, expect=2)
    assert not Path("submitted").exists()


def save_with_crlf(*files):
    for file in files:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))


@pytest.mark.parametrize("name", sorted(path.name for path in LAUNCH.glob("[!.]*.*")))
def test_a_script_with_crlf_is_named_before_it_is_submitted_and_the_fix_works(name):
    shutil.copytree(LAUNCH, "launch")
    save_with_crlf(Path("launch", name))
    said = script("launch/local.sh" if name == "submit.sh" else "launch/submit.sh", expect=2)
    assert re.match(f"error: .*/{name} has Windows line ends", said)
    script("bash", "-c", said.partition("Run: ")[2])
    assert Path("launch", name).read_bytes() == (LAUNCH / name).read_bytes()


def test_git_on_windows_leaves_the_scripts_line_ends_alone():
    shutil.copytree(LAUNCH, "launch")
    shutil.copy(LAUNCH.parent / ".gitattributes", ".")
    script(
        "bash",
        "-ec",
        "git init -q; git add launch .gitattributes; git -c core.autocrlf=true checkout-index -a --prefix=out/",
    )
    assert {b"\r" in path.read_bytes() for path in Path("out/launch").rglob("*.*")} == {False}


@pytest.mark.parametrize("name", ["base.sh", "job.sh", "node.sh"])
def test_a_library_file_with_crlf_is_named(name):
    shutil.copytree(LAUNCH, "launch")
    save_with_crlf(Path("launch/lib", name))
    assert f"{name} has Windows line ends" in script("launch/multinode.pbs", expect=2)


def test_a_remote_image_is_pulled_once():
    program("apptainer", 'if [ "$1" = pull ]; then echo "$3" >>pulls; touch "$2"; else exit 9; fi')
    for _ in range(2):
        script(LAUNCH / "local.sh", *RUN, PRETRAIN_IMAGE="docker://example.org/pretrain:1", expect=9)
    assert Path("pulls").read_text() == "docker://example.org/pretrain:1\n"


@pytest.mark.slow
def test_ssh_starts_other_nodes_with_the_sites_set_up():
    program("ssh", 'echo "${@: -2:1}" >>reached; exec env -i bash -c "${@: -1}"')
    Path("site.sh").write_text("scheduler=sge start_by=ssh\r\nset_up() { echo x >>set-ups; }\r\n")
    Path("hosts").write_text(f"{socket.gethostname()} 1 q x\nlocalhost 1 q x\n")
    job = {"JOB_ID": "1", "PE_HOSTFILE": "hosts", "PRETRAIN_SITE": "./site.sh"}
    output = script("bash", LAUNCH / "multinode.sge", *RUN, "--job.check_nodes", "false", **job)
    assert "2 ranks on 2 nodes" in output
    assert (Path("reached").read_text(), len(Path("set-ups").read_text().split())) == ("localhost\n", 3)


@pytest.mark.slow
def test_mpirun_starts_another_node_and_its_variables_make_no_rank():
    require(shutil.which("mpirun.openmpi"), "Debian's openmpi-bin")
    program("mpirun", 'exec mpirun.openmpi --allow-run-as-root "$@"')
    Path("hosts").write_text(f"{socket.gethostname()} 1 q x\nlocalhost 1 q x\n")
    job = {"JOB_ID": "1", "PE_HOSTFILE": "hosts", "PRETRAIN_START_BY": "mpirun"}
    assert "2 ranks on 2 nodes" in script("bash", LAUNCH / "multinode.sge", *RUN, "--job.check_nodes", "false", **job)


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="needs a machine without a GPU")
def test_a_job_whose_gpus_are_counted_but_not_there_says_so():
    program("qstat", 'echo "    Resource_List.ngpus = 1"')
    Path("hosts").write_text(f"{socket.gethostname()}\n")
    job = {"PBS_JOBID": "1.head", "PBS_NODEFILE": "hosts"}
    log = script("bash", LAUNCH / "multinode.pbs", *RUN, "--trainer.accelerator", "auto", **job)
    assert "there is no NVIDIA driver, so the CPU trains" in log


@pytest.mark.slow
def test_local_can_detach():
    script(LAUNCH / "local.sh", *RUN, "--detach", "--time_limit", 300, "--trainer.max_steps", 10**6)
    wait_for(reached("my run", 2))
    pretrain("stop", "my run")
    assert result("my run")["stopped_by"] == "user"


def test_cleanup_removes_what_killed_jobs_left_and_nothing_else(tmp_path):
    program("ssh", 'exec bash -c "${@: -1}"')
    scratch = {
        host: tmp_path / name
        for host, name in zip("abc", ("pretrain-scratch-a b", "pretrain-scratch-b", "thesis"), strict=True)
    }
    for folder in scratch.values():
        folder.mkdir()
        (folder / "lock").touch()
    record = {"format": 1, "scheduler": "pbs", "id": "1", "submission": "1", "hosts": [], "first_step": 0, "started": 0}
    Path("runs/x/jobs/1").mkdir(parents=True)
    Path("runs/x/job.log").touch()
    Path("runs/x/jobs/1/job.json").write_text(json.dumps({**record, "scratch": scratch}, default=str))
    output = script("flock", scratch["b"] / "lock", LAUNCH / "cleanup.sh", "runs")
    assert "in use" in output
    assert [folder.exists() for folder in scratch.values()] == [False, True, True]


def test_init_writes_runnable_scripts_and_overwrites_nothing():
    pretrain("init", "mine")
    Path("mine/configs/smoke.yaml").write_text("run_dir: mine")
    assert "mine/configs/smoke.yaml" in pretrain("init", "mine").output
    assert Path("mine/configs/smoke.yaml").read_text() == "run_dir: mine"
    assert "--site" in script("mine/launch/submit.sh", "--help")
