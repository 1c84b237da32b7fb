import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import IMPORTING_TESTS, PRETRAIN, TINY, actions, events, fit, result, start_fit, weight_gap
from tests.faults import fault

RECIPE = ["--trainer.devices", 2, "--data.num_workers", 1, "--trainer.max_steps", 16, "--checkpoint.every_steps", 4]
HOST = socket.gethostname()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("unbroken")
    fit(run_dir, *RECIPE)
    return run_dir


@pytest.mark.parametrize(
    ("how", "rank", "said"),
    [
        ("SIGKILL", 0, "was killed by SIGKILL"),
        ("exception", 1, "failed with RuntimeError: a bit flipped"),
        ("worker", 1, "failed with RuntimeError: DataLoader worker"),
        ("SIGSTOP", 0, "hung, with no progress for 0:00:05"),
        ("sleep", 1, "hung, with no progress for 0:00:05"),
    ],
)
def test_a_crash_or_a_hang_is_named_and_restarts_from_the_last_checkpoint(how, rank, said, unbroken):
    limit = "60s" if how == "worker" else "5s"  # torch may take 5 s to notice a dead worker
    command = fit("run", *RECIPE, "--restart.hang_after", limit, *fault("Crash", how=how, step=9, rank=rank, times=1))
    assert actions("run") == ["restart"], command.output
    assert f"restart: rank {rank} on {HOST} {said}" in command.output, command.output
    assert ("stuck_in_a_call" in command.output) == (how == "sleep")
    assert events("run", "attempt_start")[1]["step"] >= 4
    assert weight_gap("run", unbroken) == 0
    assert not command.processes()


def test_restarts_end_when_they_make_no_progress_and_the_user_gets_a_new_budget():
    flags = ["--checkpoint.every_steps", 4, "--restart.max_without_progress", 1]
    flags += [*fault("Slow", step_seconds=0.05), *fault("Crash", how="SIGKILL", step=7, times=4)]
    output = fit("run", *flags, expect=1).output
    assert actions("run") == ["restart", "restart", "give_up"]
    assert "2 attempts in a row reached no new checkpoint" in output
    assert result("run")["status"] == "failed"
    fit("run", *flags)


def test_out_of_memory_halves_the_micro_batch_and_keeps_the_global_one():
    recipe = ["--model.drop_path", 0, "--model.arch_kwargs.proj_drop_rate", 0, "--model.optimizer", "sgd"]
    fit("roomy", *recipe)
    output = fit("run", *recipe, *fault("SmallMemory", images=3)).output
    assert [event["micro_batch"] for event in events("run", "attempt_start")] == [10, 5, 3]
    assert "Traceback" not in output
    assert weight_gap("run", "roomy") < 1e-5
    assert result("run")["val_samples"] == 18
    hopeless = fit("tiny", "--data.micro_batch_size", 2, *fault("SmallMemory", images=0), expect=1)
    assert "Even one image" in hopeless.output


def test_a_rank_that_the_kernel_kills_for_memory_comes_back_with_fewer_workers_and_then_smaller_batches():
    flags = ["--data.num_workers", 3, "--restart.max_times", 0, *fault("KilledByKernel", step=3, times=2)]
    output = fit("run", *flags, script=Path(__file__).with_name("impatient_supervisor.py")).output
    starts = [(each["workers"], each["micro_batch"]) for each in events("run", "attempt_start")]
    assert (actions("run"), starts) == (["fewer_workers", "smaller_batch"], [(3, 10), (1, 10), (1, 5)])
    assert "for lack of host memory" in output


def test_a_long_validation_is_no_hang():
    slow = ["--data.micro_batch_size", 2, *fault("Slow", validation_seconds=0.7), "--trainer.max_steps", 2]
    fit("run", *slow, "--restart.hang_after", 3)
    assert actions("run") == []


def on_two_nodes(*flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    flags = [*RECIPE, "--trainer.devices", 1, "--trainer.num_nodes", 2, *flags]
    return [node.wait() for node in [start_fit("run", *flags, env={**meeting, "NODE_RANK": rank}) for rank in "01"]]


@pytest.mark.parametrize("how", ["SIGKILL", "sleep"])
def test_with_ranks_on_other_nodes_it_exits_75_and_names_the_one_at_fault(how, unbroken):
    flags = ["--restart.hang_after", 5, *fault("Crash", how=how, step=9, rank=1, times=1)]
    assert [node.status for node in on_two_nodes(*flags)] == [75, 75]
    assert (result("run")["status"], result("run")["stopped_by"]) == ("stopped", "crash")
    assert result("run")["interventions"][0]["message"].startswith("rank 1 on")
    if how == "SIGKILL":
        assert [node.status for node in on_two_nodes(*flags)] == [0, 0]
        assert weight_gap("run", unbroken) == 0


def test_the_budget_holds_across_the_starts_of_another_launcher():
    flags = ["--restart.max_times", 1, *fault("Crash", how="exception", step=2, rank=1)]
    assert [node.status for node in on_two_nodes(*flags)] == [75, 75]
    assert [node.status for node in on_two_nodes(*flags)] == [1, 1]
    assert actions("run") == ["restart", "give_up"]


@pytest.mark.slow
def test_torchrun_can_restart_the_ranks_and_the_run_folder_tells_what_happened(unbroken):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "--max-restarts=1"]
    trouble = fault("Crash", how="SIGKILL", step=9, rank=1, times=1)
    command = map(str, [*torchrun, *PRETRAIN[1:], "fit", *TINY, "--run_dir", "run", *RECIPE, *trouble])
    done = subprocess.run(
        ["env", "OMP_NUM_THREADS=1", *command], capture_output=True, text=True, timeout=400, env=IMPORTING_TESTS
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "started by torchrun" in done.stdout
    assert f"restart: rank 1 on {HOST} was killed by SIGKILL" in done.stderr
    assert [event["outcome"] for event in events("run", "attempt_end")] == ["crashed", "finished"]
    assert weight_gap("run", unbroken) == 0
