import os
import signal
from pathlib import Path

import pytest

from tests.commands import checkpoint, events, fit, pretrain, reached, result, start_fit, weight_gap
from tests.faults import fault

TWO = ["--trainer.devices", 2, "--data.num_workers", 1]
ENDLESS = [*TWO, "--trainer.max_steps", 10**6]


@pytest.mark.parametrize(("name", "rank"), [("SIGUSR1", 1), ("SIGUSR2", None), ("SIGINT", 0)])
def test_a_signal_to_one_rank_gives_a_checkpoint_within_three_steps(name, rank):
    alone = ["--trainer.devices", 1] if rank is None else []
    command = fit("run", *ENDLESS, *alone, *fault("Crash", how=name, step=5, rank=rank), expect=75)
    found = result("run")
    assert 5 <= checkpoint("run")["global_step"] == found["step"] <= 7
    assert (found["status"], found["reason"]) == ("stopped", name)
    assert found["stopped_by"] == ("user" if name == "SIGINT" else "signal")
    assert not command.processes()


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["the command", "every process"])
def test_a_signal_from_outside(send):
    command = start_fit("run", *ENDLESS).until(reached("run", 4))
    send(command.pid, signal.SIGTERM)
    assert "Traceback" not in command.wait(expect=75).output
    assert checkpoint("run")["global_step"] == result("run")["step"] >= 4


def test_pretrain_stop_waits_for_the_checkpoint_and_binds_no_later_start():
    command = start_fit("run", *ENDLESS).until(reached("run", 4))
    assert "stopped (user)" in pretrain("stop", "run").output
    step = checkpoint("run")["global_step"]
    command.wait(expect=75)
    assert "is not running" in pretrain("stop", "run").output
    Path("run/inbox/late.json").write_text('{"stop": true}')
    fit("run", "--trainer.max_steps", step + 10, *fault("Slow", step_seconds=0.1))


def test_a_run_can_be_seen_and_stopped_while_it_starts_up():
    fit("run", *fault("Crash", how="SIGTERM", step=2), expect=75)
    command = start_fit("run", *fault("SlowToStart")).until(Path("starting").exists)
    assert "starting" in pretrain("status", "run").output
    assert "stopped (user)" in pretrain("stop", "run").output
    command.wait(expect=75)


def test_the_time_limit():
    fit("run", *ENDLESS, "--time_limit", "4s", expect=75)
    assert result("run")["stopped_by"] == "time_limit"
    assert checkpoint("run")["global_step"] == result("run")["step"]


def test_slow_steps_stop_at_the_end_of_the_step_under_way():
    fit("run", *fault("Slow", step_seconds=1.6), *fault("Crash", how="SIGTERM", step=3), expect=75)
    assert result("run")["step"] == 3


@pytest.mark.parametrize(("first_validation", "ranks"), [(6, TWO), (12, [])], ids=["midway", "the last"])
def test_a_stop_does_not_wait_for_a_validation_and_the_next_attempt_makes_up_for_it(first_validation, ranks):
    recipe = [*ranks, "--trainer.val_check_interval", first_validation, "--data.micro_batch_size", 1]
    fit("unbroken", *recipe)
    command = start_fit("run", *recipe, *fault("Slow", validation_seconds=1)).until(Path("validating").exists)
    os.kill(command.pid, signal.SIGTERM)
    command.wait(expect=75)
    assert (checkpoint("run")["global_step"], events("run", "validation")) == (first_validation, [])
    assert "Warning" not in fit("run", *recipe).output
    assert [each["step"] for each in events("run", "validation")] == sorted({first_validation, 12})
    assert result("run") == result("unbroken")
    assert weight_gap("run", "unbroken") == 0
    assert checkpoint("run")["pretrain"]["scores"] == checkpoint("unbroken")["pretrain"]["scores"]
