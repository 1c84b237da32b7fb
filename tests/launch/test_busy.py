"""A scheduler that gives no answer is asked again. The messages are those in each one's source."""

from pathlib import Path

import pytest

from tests.launch.shell import LAUNCH, in_library, program, script

SLURM = "slurm_load_jobs error: Socket timed out on send/recv operation"
PBS = "qstat: cannot connect to server head (errno=15010)"
SGE = "error: failed receiving gdi request response for mid=1 (got syncron message receive timeout error)."
AT_1000 = "date() { echo 1000; }; unset SECONDS; "


@pytest.fixture(autouse=True)
def _no_pauses():
    program("sleep", "echo $1 >>slept")
    program("pretrain", "")


def busy(name, message, then, times=2):
    """Each request fails that often before it works."""
    count = f'file="{name} $1 $2"; echo >>"$file"; (($(wc -l <"$file") > {times}))'
    program(name, f"{count} || {{ echo '{message}' >&2; exit 1; }}\n{then}")


@pytest.mark.parametrize(("state", "is_requeued"), [("RUNNING", True), ("COMPLETING", False)])
def test_slurm_requeues_in_the_end_unless_the_job_was_cancelled_meanwhile(state, is_requeued):
    busy("squeue", SLURM, f"echo {state}")
    busy("scontrol", "Unable to contact slurm controller (connect failure)", "touch requeued")
    in_library("load_site slurm; job_id=1; continue_job", expect=int(not is_requeued))
    assert Path("requeued").exists() == is_requeued


def test_a_refusal_is_final():
    program("squeue", "echo RUNNING")
    busy("scontrol", "Requested operation is presently disabled for job 1", "")
    assert "presently disabled" in in_library("load_site slurm; job_id=1; continue_job", expect=1)
    assert not Path("slept").exists()


def test_slurm_rescues_a_job_whose_first_node_is_lost():
    busy("squeue", SLURM, "echo b")
    program("scontrol", '[[ $1 == requeue ]] && touch requeued || echo "$3"')
    in_library("load_site slurm; job_id=1 first_host=a; rescue_job")
    assert Path("requeued").exists()


@pytest.mark.parametrize(
    ("times", "left", "env", "deadline"),
    [
        (2, "10:00", {}, "1600"),
        (99, "", {"SLURM_JOB_END_TIME": "1700"}, "1700"),
        (99, "", {"SLURM_JOB_START_TIME": "900"}, "4500"),
        (99, "", {}, "4600"),
        (0, "UNLIMITED", {}, "none"),
    ],
)
def test_slurms_deadline(times, left, env, deadline):
    busy("squeue", SLURM, f"echo {left}", times)
    program("scontrol", "echo a")
    code = AT_1000 + "load_site slurm; walltime=1:00:00; describe_job 2>/dev/null; echo ${deadline:-none}"
    assert in_library(code, SLURM_JOB_ID="1", **env) == f"{deadline}\n"


def test_srun_is_tried_again_only_after_an_error_of_its_own():
    program("srun", 'echo >>tries; (($(wc -l <tries) > 1)) || exit "$SLURM_EXIT_ERROR"; exit 137')
    in_library("start_by_srun a true")
    assert Path("tries").read_text() == "\n\n"


def test_a_batch_script_finds_launch_through_a_busy_slurm():
    busy("scontrol", SLURM, f"echo '   Command={LAUNCH}/multinode.sh'")
    Path("slurm_script").write_text((LAUNCH / "multinode.sh").read_text())
    assert "there is no config" in script("bash", "-eu", "slurm_script", expect=2)


@pytest.mark.parametrize("times", [2, 9], ids=["at the start", "only at the end"])
def test_pbs_submits_a_successor(times):
    busy("qstat", PBS, "echo '    queue = gpu'; echo '    Resource_List.walltime = 00:10:00'", times)
    busy("qsub", PBS, 'echo "$*" >asked; echo 2.head')
    Path("hosts").write_text("a\n")
    job = {"PBS_JOBID": "1.head", "PBS_NODEFILE": "hosts", "PBS_CONF_FILE": "none"}
    assert "job 2.head continues it" in in_library("load_site pbs; describe_job; continue_job", **job)
    assert "-q gpu -l walltime=00:10:00" in Path("asked").read_text()


def test_grid_engine_gives_the_deadline_and_releases_a_successor():
    busy("qstat", SGE, "echo 'hard resource_list:         h_rt=600'")
    busy("qresub", SGE, "echo 'Your job 2 has been submitted'")
    busy("qalter", SGE, 'echo "$1" >>altered')
    said = in_library(AT_1000 + "load_site sge; describe_job; continue_job; echo $deadline", JOB_ID="1")
    assert "job 2 continues it\n1600\n" in said
    assert Path("altered").read_text().split() == ["-hold_jid", "-h"]
