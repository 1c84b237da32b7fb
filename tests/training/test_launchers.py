"""The same two ranks, however they are started. test_crashes.py has torchrun, and one command on each node."""

import shutil
import subprocess
import sys

import pytest

from tests.commands import PRETRAIN, TINY, fit, require, weight_gap


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("reference")
    fit(run_dir, "--trainer.devices", 2)
    return run_dir


def launch(*launcher):
    command = [*launcher, "fit", *TINY, "--run_dir", "run"]
    done = subprocess.run(["env", "OMP_NUM_THREADS=1", *command], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.cluster
def test_mpirun(reference):
    require(shutil.which("mpirun.openmpi"), "Debian's openmpi-bin")
    assert "started by mpirun" in launch(
        "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2", *PRETRAIN
    )
    assert weight_gap(reference, "run") == 0


@pytest.mark.cluster
def test_srun_on_two_nodes(reference, slurm):
    assert "2 ranks on 2 nodes, gloo, started by srun" in launch(*slurm, "srun", "-N2", "-n2", *PRETRAIN)
    assert weight_gap(reference, "run") == 0


def test_the_variables_of_a_batch_shell_do_not_make_it_wait_for_ranks():
    stray = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "a", "SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_NNODES": "2"}
    assert "1 rank on 1 node" in fit("run", "--trainer.max_steps", 1, env=stray).output


def test_ranks_can_be_started_as_fresh_interpreters_as_on_a_gpu(reference):
    code = """if True:
        import sys
        from pretrain.api import start
        from pretrain.cli import main
        supervisor = start.Supervisor
        start.Supervisor = lambda work, _, *rest: supervisor(work, "spawn", *rest)
        start._import_training = lambda: None
        sys.exit(main.main([*sys.argv[1:], "--trainer.devices=2"]))
    """
    launch(sys.executable, "-c", code)
    assert weight_gap(reference, "run") == 0
