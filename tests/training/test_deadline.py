"""finish_by, in real runs. Their steps take a minute each by the clock that times them."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from pretrain.optim.schedule import Schedule
from tests.commands import TINY, actions, checkpoint, events, fit, pretrain, result, weight_gap
from tests.faults import fault
from tests.gpu.probes import probe
from tests.objectives.small import objective
from tests.second_device import SCRIPT
from tests.training.clocks import clock, minutes_used

RECIPE = ["--model.schedule", "cooldown", "--trainer.max_steps", 100, "--trainer.val_check_interval", 25]
HOUR = [*RECIPE, "--finish_by", "1h"]
SLOWED = [*HOUR, *clock(slow_from=46, validation_minutes=1)]


@dataclass
class Corners(Schedule):
    steps: list[int]
    rates: list[float]

    def after_warmup(self, step):
        return float(np.interp(step, self.steps, self.rates))


def corners_of(run_dir):
    """Of a rate that goes straight from one recorded decision to the next."""
    steps, rates, cuts = [], [], events(run_dir, "cooldown")[-1]["cuts"]
    for (step, _), line in zip(cuts, [None, *cuts], strict=False):
        rates.append(float(np.interp(step, line, [rates[-1], 1e-5])) if line else 1e-3)
        steps.append(step)
    return {"steps": [*steps, cuts[-1][1]], "rates": [*rates, 1e-5]}


def gap_to_its_decisions(run_dir):
    """From a run without a deadline that has those rates."""
    corners = corners_of(run_dir)
    schedule = json.dumps({"class_path": f"{__name__}.Corners", "init_args": corners})
    fit("reference", "--model.schedule", schedule, "--trainer.max_steps", corners["steps"][-1])
    return weight_gap(run_dir, "reference")


@pytest.fixture(scope="module")
def uncut(tmp_path_factory):
    fit(run_dir := tmp_path_factory.mktemp("uncut"), *RECIPE)
    return run_dir


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    fit(run_dir := tmp_path_factory.mktemp("cut") / "run", *SLOWED, "--checkpoint.every_steps", 2)
    return run_dir


def test_a_run_that_is_slowed_in_its_cooldown_ends_annealed_and_validated_in_time(cut):
    found, decisions = result(cut), [each["cuts"][-1] for each in events(cut, "cooldown")]
    assert 52 < minutes_used(cut) < 60
    assert (found["status"], found["total_steps"]) == ("finished", 100)
    assert found["step"] == found["cut_to"] == found["val_step"] == decisions[-1][1] < decisions[0][1]
    assert 1 - found["cooldown_from"] / decisions[0][1] == pytest.approx(0.2, abs=0.05)
    assert gap_to_its_decisions(cut) < 1e-6


def test_a_run_that_fits_has_the_weights_of_one_without_a_window(uncut):
    fit("run", *RECIPE, "--finish_by", "110m", *clock())
    assert (weight_gap("run", uncut), "cut_to" in result("run")) == (0, False)


def test_status_and_report_say_that_it_was_cut(cut, uncut, says):
    said = f"cut to {result(cut)['step']} of 100 steps"
    assert said in says("status", cut)
    assert f"run ({said})" in says("report", cut, uncut)


def test_the_same_length_renews_no_window_and_a_later_one_goes_on_as_if_never_cut(cut, uncut):
    shutil.copytree(cut, "run")
    last = result("run")["step"]
    assert f"finished at step {last}" in fit("run", *SLOWED).output
    fit("run", *RECIPE, "--finish_by", "2100-01-01 08:00")
    assert (weight_gap("run", uncut), "cut_to" in result("run")) == (0, False)
    kept, annealed = checkpoint("run", f"annealed-{last:08}.ckpt")["state_dict"], checkpoint(cut)["state_dict"]
    assert all(kept[name].equal(annealed[name]) for name in annealed)
    assert "cut to" not in pretrain("report", "run").output


@pytest.mark.parametrize(
    ("trouble", "action"),
    [
        (fault("Crash", how="SIGKILL", step=38, times=1), "restart"),
        (fault("SpoilWeights", step=38, times=1), "rollback"),
    ],
    ids=["kill", "rollback"],
)
def test_a_later_attempt_repeats_the_cooldown_and_makes_up_for_lost_time(trouble, action):
    fit("run", *HOUR, *clock(), *trouble, "--checkpoint.every_steps", 5, "--model.cooldown_share", 0.5)
    assert action in actions("run")
    assert events("run", "cooldown")[0]["time"] < events("run", action)[0]["time"]
    assert len({json.dumps(each["window"]) for each in events("run", "attempt_start")}) == 1
    assert minutes_used("run") < 60
    corners, last_start = corners_of("run"), events("run", "attempt_start")[-1]["time"]
    logged = {each["step"] - 1: each["lr"] for each in events("run", "metrics") if each["time"] > last_start}
    assert [*logged.values()] == pytest.approx(np.interp([*logged], corners["steps"], corners["rates"]))
    assert action == "rollback" or gap_to_its_decisions("run") < 1e-6  # a rollback leaves out some data


@pytest.mark.slow
def test_two_ranks_cool_down_together_and_a_replay_gives_the_same_weights():
    flags = [*HOUR, "--trainer.devices", 2, "--model.final_weight_decay", 0.4, *objective("dino")]
    flags += ["--finish_by", "4h", "--checkpoint.every_steps", 1, "--checkpoint.keep", 50]
    fit("run", *flags, *clock(slow_from=50))
    assert len(events("run", "cooldown")) > 1
    assert checkpoint("run")["optimizer_states"][0]["param_groups"][0]["lr"] < 4e-4
    decays = [group["weight_decay"] for group in checkpoint("run")["optimizer_states"][0]["param_groups"]]
    assert max(decays) == pytest.approx(0.4, abs=0.03)  # uncut, it would be at 0.25
    shutil.copytree("run", "replay")
    for path in Path("replay/checkpoints").iterdir():  # as if it had been killed after its last decision
        if path.name != f"step-{result('run')['cooldown_from'] - 3:08}.ckpt":
            path.unlink()
    lines = Path("run/events.jsonl").read_text().splitlines(keepends=True)
    Path("replay/events.jsonl").write_text("".join(lines[:-1]))
    Path("replay/minutes-0").write_text(str(4 * (result("run")["cooldown_from"] - 3)))
    fit("replay", *flags, *clock(slow_from=50))
    assert weight_gap("run", "replay") == 0


@pytest.mark.slow
def test_on_two_ranks_a_cooldown_has_the_full_image_size_and_allows_for_its_cost():
    sizes = [
        "--trainer.devices",
        2,
        "--data.num_workers",
        1,
        "--data.image_size",
        28,
        "--data.start_image_size",
        14,
        "--trainer.max_steps",
        400,
    ]
    fit("run", *HOUR, *sizes, *clock())
    found, sides = result("run"), np.loadtxt("run/sides-0", dtype=int)
    assert sides.tolist() == [[step, 14 if step < found["cooldown_from"] else 28] for step in range(found["step"])]
    assert found["step"] - found["cooldown_from"] >= 4
    assert 45 < minutes_used("run") < 60


def test_a_cooldown_that_needs_a_new_attempt_is_finished_though_the_window_has_closed_meanwhile():
    sizes = ["--data.image_size", 28, "--data.start_image_size", 14, "--trainer.max_steps", 400]
    fit("run", *HOUR, *sizes, *clock(), "--trainer.callbacks+", "{class_path: tests.training.clocks.Overdue}")
    assert [each["outcome"] for each in events("run", "attempt_end")] == ["healed", "finished"]


def test_a_run_that_fits_is_not_cut_for_fear_of_its_larger_images():
    sizes = ["--data.image_size", 28, "--data.start_image_size", 14, "--model.cooldown_share", 0.5]
    fit("run", *HOUR, *sizes, "--trainer.max_steps", 50, *clock(by_pixels=False))
    assert "cut_to" not in result("run")


def test_no_step_waits_for_the_device_before_or_in_the_cooldown():
    flags = ["--trainer.accelerator", "gpu", "--trainer.devices", 1, "--restart.max_times", 0, *HOUR, *clock()]
    flags += ["--trainer.log_every_n_steps", 1000, "--trainer.val_check_interval", 1000, "--model.cooldown_share", 0.5]
    fit("run", *flags, *probe("NoWaiting", since=2, until=22), *probe("NoWaiting", since=34, until=42), script=SCRIPT)
    assert 22 < result("run")["cooldown_from"] < 34


def test_a_window_that_is_too_short_for_the_warm_up_says_so():
    output = fit("run", *HOUR, "--finish_by", "15m", "--model.warmup_steps", 50, *clock()).output
    assert "the window is too short for the warm-up" in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--finish_by", "2020-01-01 08:00"], "the window of finish_by closed at 2020-01-01 08:00:00"),
        (["--finish_by", "08:00:00"], "finish_by must be a date and a time"),
        (["--finish_by", "90"], "finish_by must be a date and a time"),
        (["--finish_by", "1h", "--model.class_path", "tests.training.own_optimizers.Scheduled"], "a scheduler of its"),
        (["--finish_by", "1h", "--trainer.enable_checkpointing", "false"], "Turn trainer.enable_checkpointing on"),
    ],
)
def test_a_window_that_cannot_be_kept_is_refused(says, flags, message):
    assert message in says("fit", *TINY, "--run_dir", "run", *flags, expect=2)
