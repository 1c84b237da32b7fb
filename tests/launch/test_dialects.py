"""What real sites do and the test beds do not, with stand-ins that answer as those schedulers do."""

from pathlib import Path
from random import Random

import pytest

from tests.launch.shell import in_library, program


@pytest.mark.parametrize(("own_id", "requeued"), [("40", "40_3"), ("41", "41")])
def test_a_task_of_a_slurm_array_requeues_only_itself(own_id, requeued):
    program("scontrol", '[[ $1 != requeue ]] || echo "asked for $2."')
    program("squeue", "[[ -z $SQUEUE_PARTITION ]] && echo RUNNING")
    program("pretrain", "")
    job = {"SLURM_JOB_ID": own_id, "SLURM_ARRAY_JOB_ID": "40", "SLURM_ARRAY_TASK_ID": "3", "SQUEUE_PARTITION": "other"}
    assert f"asked for {requeued}." in in_library("load_site slurm; describe_job; continue_job", **job)


@pytest.mark.parametrize("gpus", ["GPUS_PER_TASK", "GPUS_ON_NODE"], ids=["for each task", "exclusive"])
def test_a_slurm_step_gets_all_of_its_node_however_the_job_counted(gpus):
    program("srun", 'echo "$*"; env | grep ^SLURM_ | grep -vE "ON_NODE|EXIT_ERROR"')
    program("scontrol", '[[ $1 == -d ]] && echo "  Nodes=a CPU_IDs=0-7 Mem=8 GRES=gpu:a100:4(IDX:0-3)" || echo "$3"')
    counts = (gpus, "TRES_BIND", "NTASKS_PER_GPU", "CPUS_PER_TASK", "MEM_PER_CPU", "MEM_PER_NODE")
    words, *variables = in_library("start_by_srun a true", **{f"SLURM_{name}": "1" for name in counts}).splitlines()
    assert ("--gpus=4" in words, variables) == (True, ["SLURM_OVERLAP=1"])


@pytest.mark.parametrize("said", ["17;cluster", "Charging the default account\n17", "17\n30 points are left"])
def test_the_jobs_id_is_found_among_a_sites_notices(said):
    program("sbatch", 'echo "$SAID"')
    assert in_library("command=(sbatch); submit 2>/dev/null", SAID=said) == "17\n"


def test_a_long_path_fits_in_a_variable_of_grid_engine_and_what_does_not_is_refused():
    program("qsub", 'echo "$PRETRAIN_REQUEST" >request; echo 1')
    modules = "".join(f":/apps/software/package-{number}/1.{number}-GCCcore-12.3.0/bin" for number in range(150))
    submit = 'PATH+=$1; load_site sge; command=(qsub) arguments=("$2"); submit'
    in_library(submit, modules, "")
    request = Path("request").read_text()
    assert modules in in_library('unpack "$1"; echo "${carried[@]}"', request[:9995])
    assert "arrived cut" in in_library('unpack "$1"', request[:200], expect=2)
    assert "too long" in in_library(submit, "", Random(0).randbytes(10_000).hex(), expect=2)


def test_grid_engines_later_releases_give_the_walltime_too():
    program("qstat", "echo 'hard_resource_list:         gpu=1,h_rt=600'")
    program("qconf", "echo 'h_rt                  INFINITY'")
    code = "date() { echo 0; }; unset SECONDS; load_site sge; describe_job; echo $deadline"
    assert in_library(code, JOB_ID="1") == "600\n"


@pytest.mark.parametrize(("given", "seen"), [("1 3", "1,3"), ("gpu0 gpu2", "0,2"), ("GPU-a0", "GPU-a0"), ("GPU1", "")])
def test_grid_engines_names_for_gpus(given, seen):
    code = "load_site sge; name_gpus; echo $CUDA_VISIBLE_DEVICES"
    assert in_library(code, SGE_HGR_gpu=given, CUDA_VISIBLE_DEVICES="") == f"{seen}\n"


def test_what_a_job_needs_goes_with_it_and_secrets_do_not():
    needed, secret = ["APPTAINERENV_X", "HF_HOME", "NCCL_IB_PKEY"], ["HF_TOKEN", "APPTAINER_DOCKER_PASSWORD"]
    carried = in_library('carried_variables; echo "${carried[@]%%=*}"', **dict.fromkeys(needed + secret, "x")).split()
    assert [name for name in needed + secret if name in carried] == needed


def test_both_ends_of_a_linked_working_folder_are_bound():
    program("apptainer", 'printf "%s\\n" "$@" >>"$HOME/asked"; exit 9')
    Path("disk").mkdir()
    Path("link").symlink_to("disk")
    Path("my.sif").touch()
    in_library("cd link; find_runtime; derive_binds", HOME=str(Path.cwd()), PRETRAIN_IMAGE="~/my.sif", expect=9)
    assert {str(Path.cwd() / name) for name in ("disk", "link", "my.sif")} <= set(Path("asked").read_text().split("\n"))
