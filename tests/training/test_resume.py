import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.commands import (
    TINY,
    checkpoint,
    events,
    fit,
    pretrain,
    reached,
    refusal,
    result,
    start_fit,
    wait_for,
    weight_gap,
)
from tests.extensions import ImageLog, callback
from tests.training.board import accumulated


def cut_back(run_dir, step):
    """Make a finished run look as if it had been killed before the checkpoint that follows this step."""
    for path in Path(run_dir, "checkpoints").iterdir():
        if not (path.name.startswith("step-") and int(path.stem[5:]) <= step):
            path.unlink()
    log = Path(run_dir, "events.jsonl")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))


AS_TINY_RUN = ["--model.ema_decay", 0.9]
EVERY_4 = ["--checkpoint.every_steps", 4, "--checkpoint.keep", 99]


def test_kill_9_at_random_moments_gives_the_unbroken_runs_weights():
    recipe = ["--trainer.devices", 3, "--data.num_workers", 1, "--data.micro_batch_size", 3, "--model.ema_decay", 0.9]
    recipe += ["--trainer.max_steps", 30, "--checkpoint.every_steps", 2, "--data.augment.repeats", 2]
    fit("unbroken", *recipe)
    draws = random.Random(0)
    for step in (draws.randrange(first, first + 4) for first in (4, 12, 20)):
        command = start_fit("killed", *recipe).until(reached("killed", step))
        time.sleep(draws.uniform(0, 0.1))
        os.kill(command.pid, signal.SIGKILL)
        wait_for(lambda command=command: not command.processes())  # ranks and workers die with it
    fit("killed", *recipe)
    assert len({event["step"] for event in events("killed", "attempt_start")}) > 2
    assert weight_gap("unbroken", "killed") == 0
    assert result("killed") == result("unbroken")
    assert not list(Path("killed").rglob("*.partial"))
    steps = [point.step for point in accumulated("killed/tensorboard").Scalars("train/loss")]
    assert steps == sorted(set(steps))
    assert set(steps) >= set(range(2, 31, 2))


@pytest.mark.parametrize(
    "recipe",
    [
        ["--trainer.precision", "fp16", "--model.optimizer", "sgd"],
        ["--trainer.precision", "bf16", "--data.micro_batch_size", 4],
        ["--model.arch", "resnet10t", "--model.arch_kwargs.channels", "[8, 8, 8, 8]", "--trainer.devices", 2],
    ],
    ids=["fp16", "bf16", "batchnorm"],
)
def test_a_resumed_run_is_bit_identical(recipe):
    recipe = [*recipe, *EVERY_4, "--trainer.val_check_interval", 3]
    fit("unbroken", *recipe)
    cut_back(shutil.copytree("unbroken", "resumed"), 4)
    assert "continues from step 4" in fit("resumed", *recipe).output
    assert weight_gap("unbroken", "resumed") == 0
    assert result("resumed") == result("unbroken")


def test_on_another_layout_every_step_sees_the_same_images_and_validates_at_the_same_steps():
    recipe = [*EVERY_4, "--trainer.val_check_interval", 5]
    fit("run", *recipe, "--data.micro_batch_size", 2, *callback("ImageLog", folder="before"))
    cut_back("run", 4)
    layout = ["--trainer.devices", 3, "--data.num_workers", 2]
    assert 'trainer.devices: "auto" -> 3' in fit("run", *recipe, *layout, *callback("ImageLog", folder="after")).output
    assert ImageLog.read("after") == ImageLog.read("before")[40:]
    assert [event["step"] for event in events("run", "validation")] == [5, 10, 12] * 2


def test_changed_settings_are_applied_or_refused_by_name():
    fit("run", *EVERY_4)
    cut_back("run", 4)
    assert "data.global_batch_size: 10 -> 8" in refusal("fit", *TINY, "--run_dir", "run", "--data.global_batch_size", 8)
    assert "data.train" in refusal("fit", *TINY, "--run_dir", "run", "--data.train.init_args.seed", 1)
    output = fit("run", "--model.weight_decay", 0.5, "--model.lr", 0.1, "--model.ema_decay", 0.9).output
    assert "changed    model.lr: 0.001 -> 0.1" in output
    group = checkpoint("run")["optimizer_states"][0]["param_groups"][0]
    assert group["weight_decay"] == 0.5
    assert group["lr"] > 0.001


def test_a_finished_run_says_so_and_changes_nothing_until_it_is_lengthened(tiny_run):
    shutil.copytree(tiny_run, "run")
    before = [Path("run", name).read_bytes() for name in ("events.jsonl", "result.json", "checkpoints/last.ckpt")]
    assert "finished at step 12" in fit("run", *AS_TINY_RUN).output
    assert before == [
        Path("run", name).read_bytes() for name in ("events.jsonl", "result.json", "checkpoints/last.ckpt")
    ]
    assert "continues from step 12" in fit("run", *AS_TINY_RUN, "--trainer.max_steps", 14).output


def test_a_run_killed_just_after_its_last_save_is_completed(tiny_run):
    shutil.copytree(tiny_run, "run")
    expected = result("run")
    cut_back("run", 12)
    Path("run/result.json").write_text('{"status": "running"}')
    fit("run", *AS_TINY_RUN)
    assert result("run") == expected
    assert checkpoint("run", "best.ckpt")["global_step"] == checkpoint("run")["global_step"] == 12


def test_fine_tuning_resumes_without_the_run_that_it_started_from(tiny_run):
    shutil.copytree(tiny_run, "first")
    Path("tune.yaml").write_text(TINY[1].read_text().replace("  arch", "  # arch"))
    command = ["fit", "--config", "tune.yaml", "--run_dir", "run", "--model.init_from", "first", *EVERY_4]
    pretrain(*command)
    shutil.rmtree("first")
    cut_back("run", 4)
    assert "continues from step 4" in pretrain(*command).output


def test_a_second_process_on_a_live_run_is_refused():
    endless = ["--trainer.max_steps", 10**6]
    first = start_fit("run", *endless).until(reached("run", 2))
    assert "is in use by process" in refusal("fit", *TINY, "--run_dir", "run", *endless, "--trainer.devices", 2)
    assert first.status is None
    assert len(events("run", "attempt_start")) == 1
