import os
import shutil
import threading
from pathlib import Path

import pytest
import torch

from pretrain.runs.folder import RunFolder
from pretrain.training.checkpoints.saving import BackgroundSaver, SafeCheckpointIO
from tests.commands import TINY, actions, checkpoint, events, fit, pretrain, refusal, result, wait_for, weight_gap
from tests.faults import fault

EVERY_4 = ["--checkpoint.every_steps", 4, "--trainer.limit_val_batches", 0]
SIXTEEN_STEPS = [*EVERY_4, "--trainer.max_steps", 16]
STOP_AT_10 = fault("Crash", how="SIGTERM", step=10, times=1)


def names(run_dir):
    return sorted(path.name for path in Path(run_dir, "checkpoints").iterdir())


def test_a_background_save_holds_what_was_there_when_it_began():
    saver, weights, go_on, written = BackgroundSaver(torch.device("cpu")), torch.zeros(3), threading.Event(), []
    content = {"state": [{"weights": weights}], "scores": {"top1": 1}}
    saver.start(content, lambda snapshot: go_on.wait(60) and written.append(snapshot))
    weights += 1
    content["scores"]["top1"] = 2
    assert saver.is_busy
    go_on.set()
    assert saver.finish()
    assert (written[0]["state"][0]["weights"].sum(), written[0]["scores"]) == (0, {"top1": 1})


def test_a_saver_leaves_no_thread_to_crowd_those_that_train():
    before, saver = set(threading.enumerate()), BackgroundSaver(torch.device("cpu"))
    saver.prepare(content := {"weights": torch.zeros(3)})
    saver.start(content, lambda _: None)
    assert saver.finish()
    wait_for(lambda: set(threading.enumerate()) <= before, 10)


def test_the_newest_the_best_and_the_milestones_stay():
    milestones = ["--checkpoint.milestone_steps", "[5]", "--checkpoint.milestone_epochs", "[1]"]
    fit("run", "--trainer.max_steps", 26, "--checkpoint.every_steps", 2, *milestones)
    fit("run", "--trainer.max_steps", 30, "--checkpoint.every_steps", 2)
    best = result("run")["best_step"]
    assert RunFolder("run").checkpoint_steps() == sorted({best, 28, 30})
    assert checkpoint("run", "best.ckpt")["global_step"] == best
    assert [checkpoint("run", name)["global_step"] for name in names("run") if "milestone" in name] == [5, 12, 26]


def test_saves_by_the_minute():
    fit("run", "--trainer.devices", 2, "--checkpoint.every_minutes", 0.005, *fault("Slow", step_seconds=0.2))
    assert len(events("run", "checkpoint")) >= 3


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("unbroken")
    fit(run_dir, *SIXTEEN_STEPS)
    return run_dir


def copy_of(run_dir):
    """With last.ckpt a link to the newest, as in the original."""
    folder = RunFolder(shutil.copytree(run_dir, "run"))
    folder.last.unlink()
    folder.last.hardlink_to(folder.checkpoint_at(16))


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\xff" * 4096)


@pytest.mark.parametrize(("damage", "trouble"), [(cut, STOP_AT_10), (flip, [])], ids=["stopped", "finished"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before_and_says_so(damage, trouble, unbroken):
    fit("run", *SIXTEEN_STEPS, *trouble, expect=75) if trouble else copy_of(unbroken)
    before = RunFolder("run").checkpoint_steps()[-2]
    damage(Path("run/checkpoints/last.ckpt"))
    output = fit("run", *SIXTEEN_STEPS).output
    assert "is damaged" in output
    assert f"continues from step {before}" in output
    assert actions("run") == ["fallback"]
    assert weight_gap("run", unbroken) == 0


def test_a_run_whose_checkpoints_are_all_damaged_does_not_start_over_unasked(unbroken):
    copy_of(unbroken)
    for step in (12, 16):
        cut(RunFolder("run").checkpoint_at(step))
    assert "No checkpoint is intact" in refusal("fit", *TINY, "--run_dir", "run", *SIXTEEN_STEPS)


def test_a_disk_that_is_full_for_a_while_is_loud_and_loses_nothing():
    output = fit("run", *EVERY_4, *fault("SmallDisk", since=6, until=10)).output
    assert "warning: cannot write" in output
    assert len(events("run", "save_failed")) == 1
    assert names("run") == ["last.ckpt", "step-00000004.ckpt", "step-00000012.ckpt"]


@pytest.mark.parametrize(("steps", "ranks"), [(8, 2), (1000, 1)], ids=["at the end", "three in a row"])
def test_a_disk_that_stays_full_ends_the_run_and_harms_no_older_file(steps, ranks):
    recipe = [*EVERY_4, "--trainer.devices", ranks, "--trainer.max_steps", steps]
    output = fit("run", *recipe, *fault("SmallDisk", since=6, until=1000), expect=1).output
    assert "error: cannot write" in output
    assert "Traceback" not in output
    assert (result("run")["status"], names("run")) == ("failed", ["last.ckpt", "step-00000004.ckpt"])
    assert "continues from step 4" in fit("run", *EVERY_4, "--trainer.max_steps", 8).output


def test_ckpt_path_forks_a_run_and_leaves_the_first_alone():
    fit("first", "--checkpoint.milestone_steps", "[4]")
    before = {path: path.read_bytes() for path in Path("first").rglob("*") if path.is_file()}
    fork = ["fit", "--config", "first/config.yaml", "--ckpt_path", "first/checkpoints/milestone-00000004.ckpt"]
    pretrain(*fork, "--run_dir", "same")
    assert weight_gap("same", "first") == 0
    other = [*fork, "--run_dir", "other", "--model.lr", 0.1, "--seed_everything", 1]
    assert "model.lr: 0.001 -> 0.1" in pretrain(*other, *fault("Crash", how="SIGTERM", step=6), expect=75).output
    assert "other/checkpoints/step-" in pretrain(*other).output
    assert "other/checkpoints/last.ckpt" in pretrain("validate", "--config", "other/config.yaml").output
    assert "data.global_batch_size" in refusal(*fork, "--run_dir", "third", "--data.global_batch_size", 5)
    assert before == {path: path.read_bytes() for path in Path("first").rglob("*") if path.is_file()}
    assert "ckpt_path" in refusal(*fork)


@pytest.mark.parametrize("for_gpu", [False, True])
def test_a_checkpoint_is_mapped_but_nothing_that_stays_in_use_hangs_on_its_file(tiny_run, for_gpu):
    path = (tiny_run / "checkpoints/last.ckpt").resolve()
    content = SafeCheckpointIO(None, for_gpu).load_checkpoint(path)
    lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [range(*(int(end, 16) for end in line[0].split("-"))) for line in lines if line[-1] == str(path)]
    state = content["optimizer_states"][0]["state"][0]
    tensors = (content["state_dict"]["network.head.weight"], state["exp_avg"], state["step"])
    assert [any(each.data_ptr() in span for span in spans) for each in tensors] == [True, for_gpu, False]
