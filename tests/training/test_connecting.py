"""Ranks that cannot meet say what they wait for, obey signals, and end with the cause."""

import os
import signal
import socket
from pathlib import Path

import pytest

from pretrain.cluster.ranks import free_port
from pretrain.training.distributed.roll_call import ranks_behind
from tests.commands import fit, start_fit
from tests.faults import fault
from tests.second_device import SCRIPT

HOST = socket.gethostname()
QUICKLY = {"script": Path(__file__).with_name("impatient_supervisor.py")}
TWO = ["--trainer.devices", 2, "--restart.hang_after", 1]


def node(rank, port=None):
    return {"NODE_RANK": str(rank), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port or free_port())}


@pytest.mark.parametrize(
    ("where", "awaited"),
    [
        ("start", "for rank 1 to arrive"),
        ("init_process_group", f"none is seen to lag: rank 0 on {HOST}, rank 1 on {HOST}"),
        ("setup", f"for rank 1 on {HOST} to load the model and exchange their first gradients"),
    ],
)
def test_a_rank_that_is_stuck_is_named_with_its_stack_and_the_variables_to_try(where, awaited):
    flags = [*TWO, "--restart.max_times", 0, *fault("StuckConnecting", where=where)]
    command = fit("run", *flags, expect=1, **QUICKLY)
    *before, error = command.output.splitlines()
    assert (awaited in error, "NCCL_SOCKET_IFNAME" in error) == (True, True), command.output
    assert any("has waited 0:00:0" in line for line in before)
    assert "stuck_in_a_call" in command.output
    assert not command.processes()


def test_a_node_whose_first_never_comes_says_so_and_obeys_a_signal():
    command = start_fit("run", "--trainer.num_nodes", 2, env=node(1), **QUICKLY)
    command.until(lambda: "for rank 0 to answer at 127.0.0.1" in command.output)
    os.kill(command.pid, signal.SIGTERM)
    command.wait(expect=75)


def test_an_interface_that_is_not_there_is_named():
    output = fit("run", *TWO, "--restart.max_times", 0, env={"GLOO_SOCKET_IFNAME": "eth77"}, expect=1).output
    assert all(part in output for part in ("cannot connect", "eth77", "GLOO_SOCKET_IFNAME"))
    assert "Traceback" not in output


def under_srun(gpus, *flags):
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_NODEID": "0"}
    step["MASTER_PORT"] = str(free_port())
    tasks = [
        {"SLURM_PROCID": task, "SLURM_LOCALID": task, "SECOND_DEVICES": gpu}
        for task, gpu in zip("01", gpus, strict=True)
    ]
    flags = ["--trainer.accelerator", "gpu", *flags]
    return [each.wait() for each in [start_fit("run", *flags, env=step | task, script=SCRIPT) for task in tasks]]


def test_two_ranks_on_one_gpu_are_refused_before_nccl_is():
    for task in under_srun("00"):
        assert (task.status, f"on {HOST} have the same GPU" in task.output) == (2, True), task.output


def test_nccl_failing_where_each_task_sees_one_gpu_gives_the_flag():
    first, _ = under_srun("01", *fault("NcclFails"))
    assert all(part in first.output for part in ("invalid device ordinal", "--gpus-per-task", "--gpu-bind=none"))


def test_a_gpu_that_fails_as_the_ranks_connect_is_not_taken_for_the_network():
    trouble = fault("NcclFails", message="CUDA error: uncorrectable ECC error encountered")
    error = fit("run", *TWO, *trouble, expect=1).output.splitlines()[-1]
    assert ("failed with" in error, "ECC" in error, "IFNAME" in error) == (True, True, False)


def test_ranks_of_crays_mpiexec_train_together():
    common = {"PMI_SIZE": "2", "PMI_LOCAL_SIZE": "2", "MASTER_PORT": str(free_port())}
    ranks = [
        start_fit("run", "--trainer.max_steps", 1, env={**common, "PMI_RANK": n, "PMI_LOCAL_RANK": n}) for n in "01"
    ]
    first, _ = (each.wait(expect=0) for each in ranks)
    assert "2 ranks on 1 node" in first.output


def test_notes_of_ranks_that_torchrun_has_restarted_do_not_count():
    earlier = "0 4 a\n1 4 a\n2 4 b\n"
    assert ranks_behind(earlier + "0 1 a\n1 1 a\n", 3, own_stage=1) == {2: ""}
    assert ranks_behind(earlier + "0 3 a\n1 2 a\n2 3 b\n", 3, own_stage=3) == {1: " on a"}
