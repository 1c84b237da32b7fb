import shutil
from pathlib import Path

import pytest
import torch

from tests.commands import actions, checkpoint, events, fit, result, weight_gap
from tests.extensions import ImageLog, callback
from tests.faults import fault

TWO = ["--trainer.devices", 2]
FP16 = ["--trainer.precision", "fp16"]


@pytest.mark.parametrize(("layout", "steps"), [([*TWO, *FP16], 30), ([], 150)], ids=["fp16", "fp32"])
def test_a_healthy_and_noisy_run_is_bit_identical_with_and_without_the_guard(layout, steps):
    recipe = [*layout, "--trainer.max_steps", steps, "--data.global_batch_size", 4]
    fit("on", *recipe, "--model.lr", 0.01)
    fit("off", *recipe, "--model.lr", 0.01, "--guard.enabled", "false")
    assert weight_gap("on", "off") == 0
    assert actions("on") == []


def test_without_the_guard_a_nan_is_still_no_success():
    output = fit("run", "--guard.enabled", "false", *callback("NanGradient", steps=[5]), expect=3).output
    assert "not finite" in output
    assert not Path("run/checkpoints/last.ckpt").exists()


def test_a_skipped_step_is_reported_and_leaves_batchnorm_and_the_loss_scale_alone():
    resnet = ["--model.arch", "resnet10t", "--model.arch_kwargs.channels", "[8, 8, 8, 8]", "--data.image_size", 16]
    saves = ["--checkpoint.every_steps", 1, "--checkpoint.keep", 99, "--data.micro_batch_size", 5]
    output = fit("run", *resnet, *saves, *FP16, *fault("NanImages", samples=[3])).output
    (step,) = (event["step"] for event in events("run", "skip") if event["message"] == "the loss is not finite")
    assert f"step {step}: skip: the loss is not finite" in output
    assert result("run")["skipped_steps"] == len(events("run", "skip"))
    before, after = (checkpoint("run", f"step-{each:08}.ckpt") for each in (step - 1, step))
    assert before["SkippingPrecision"]["scale"] == after["SkippingPrecision"]["scale"]
    for name, value in after["state_dict"].items():
        assert "num_batches" in name or torch.equal(value, before["state_dict"][name]), name


@pytest.mark.parametrize("layout", [[*TWO, *FP16], []], ids=["fp16", "fp32"])
def test_a_rate_of_a_million_exits_3(layout):
    recipe = [*layout, "--trainer.max_steps", 10**5, "--checkpoint.every_steps", 2]
    output = fit("run", *recipe, "--model.lr", 1e6, expect=3).output
    assert actions("run") == ["rollback"] * 3 + ["give_up"]
    assert "lower model.lr" in output
    assert "Traceback" not in output
    assert result("run")["status"] == "failed"
    assert not Path("run/checkpoints/last.ckpt").exists()
    fit("run", "--trainer.max_steps", 4)


def test_a_short_run_does_not_end_well_on_exploded_weights():
    fit("run", "--model.lr", 1e6, "--trainer.max_steps", 4, expect=3)


@pytest.fixture(scope="module")
def plain_images(on_fashion, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    quiet = ["--trainer.limit_val_batches", 0, "--trainer.log_every_n_steps", 50]
    fit(folder / "run", *on_fashion, *quiet, "--trainer.max_steps", 200, *callback("ImageLog", folder=f"{folder}/log"))
    return ImageLog.read(folder / "log")


@pytest.mark.parametrize(("factor", "ranks"), [(None, []), (30, TWO)], ids=["weights not finite", "loss explodes"])
def test_divergence_rolls_back_to_a_proven_checkpoint_and_leaves_that_data_out(factor, ranks, on_fashion, plain_images):
    recipe = [*ranks, *on_fashion, "--trainer.max_steps", 130, "--checkpoint.every_steps", 10]
    recipe += ["--guard.patience_steps", 10, "--model.lr", 2e-3]
    trouble = fault("SpoilWeights", step=75, times=1, factor=factor)
    fit("run", *recipe, *trouble, *callback("ImageLog", folder="images"))
    (rollback,) = result("run")["interventions"]
    assert (rollback["action"], rollback["cause"]) == ("rollback", "divergence")
    assert 30 <= rollback["back_to"] <= 50
    left_out = rollback["step"] - rollback["back_to"]
    last_images = [crc for step, crc in ImageLog.read("images") if step == 129]
    assert last_images == [crc for step, crc in plain_images if step == 129 + left_out]
    assert events("run", "metrics")[-1]["loss"] < 2.2
    assert events("run", "attempt_start")[-1]["remedies"]["lr_factor"] == 1


def test_divergence_that_recurs_goes_further_back_lowers_the_rate_if_allowed_and_then_gives_up(on_fashion):
    recipe = [*on_fashion, "--trainer.max_steps", 100, "--checkpoint.every_steps", 10, "--guard.lr_factor", 0.5]
    output = fit("run", *recipe, *fault("SpoilWeights", step=75), expect=3).output
    rollbacks = events("run", "rollback")
    assert [each["remedies"]["lr_factor"] for each in rollbacks] == [1, 0.5, 0.25]
    assert rollbacks[0]["back_to"] > rollbacks[1]["back_to"] >= rollbacks[2]["back_to"]
    step = checkpoint("run")["global_step"]
    assert step <= 55
    assert f"The last healthy checkpoint is {Path(f'run/checkpoints/step-{step:08}.ckpt').absolute()}" in output


def test_a_finished_run_that_is_lengthened_with_a_bad_rate_loses_nothing():
    recipe = ["--checkpoint.every_steps", 10, "--checkpoint.milestone_steps", "[20]"]
    fit("run", *recipe, "--trainer.max_steps", 30)
    finished = checkpoint("run")["state_dict"]
    output = fit("run", *recipe, "--trainer.max_steps", 120, "--model.lr", 1e4, expect=3).output
    assert "step-00000030.ckpt" in output.splitlines()[-1]
    torch.testing.assert_close(checkpoint("run")["state_dict"], finished, rtol=0, atol=0)
    assert checkpoint("run", "milestone-00000020.ckpt")["global_step"] == 20


def test_a_fork_rolls_back_to_its_origin_also_when_the_first_run_is_gone():
    fit("first")
    longer = ["--trainer.max_steps", 40]
    fit("fork", *longer, "--ckpt_path", "first", *fault("Crash", how="SIGTERM", step=14), expect=75)
    shutil.rmtree("first")
    fit("fork", *longer, *fault("SpoilWeights", step=18, times=1))
    assert result("fork")["interventions"][0]["back_to"] == events("fork", "attempt_start")[-1]["step"] == 12


def test_weights_that_are_ruined_in_the_last_steps_are_no_success(on_fashion):
    recipe = [*on_fashion, "--trainer.max_steps", 200, "--data.global_batch_size", 32, "--model.lr", 3e-3]
    fit("sound", *recipe, *fault("Crash", how="SIGTERM", step=188), expect=75)
    for step in (192, 200):
        ruin = fault("SpoilWeights", step=step, factor=-4)
        fit(shutil.copytree("sound", str(step)), *recipe, *ruin, "--guard.max_rollbacks", 0, expect=3)


def test_bad_samples_are_named_and_the_run_goes_on():
    recipe = [*TWO, *FP16, "--trainer.max_steps", 90, "--data.augment.mix_prob", 0]
    fit("run", *recipe, *fault("NanImages", samples=[3, 47]))
    assert {each["cause"] for each in result("run")["interventions"]} == {"bad_input"}
    message = result("run")["interventions"][0]["message"]
    assert message.count("class") in (1, 2)
    assert "class 0, instance 3" in message or "class 2, instance 7" in message


def test_a_run_whose_every_step_is_skipped_exits_3():
    output = fit("run", "--trainer.max_steps", 10**5, *fault("NanImages", samples=list(range(120))), expect=3).output
    assert "give NaN or infinity even in fp32" in output.splitlines()[-1]


def test_a_faulty_rank_is_named():
    recipe = [*TWO, *FP16, "--trainer.max_steps", 500, "--checkpoint.every_steps", 10]
    output = fit("run", *recipe, *fault("FaultyDevice", rank=1, since=15), expect=3).output
    assert actions("run") == ["diagnosis", "reload", "give_up"]
    assert "NaN or infinity on rank 1 on " in output.splitlines()[-1]


def test_weights_that_are_spoilt_on_one_rank_are_loaded_again():
    recipe = [*TWO, "--trainer.max_steps", 20, "--checkpoint.every_steps", 10]
    fit("unbroken", *recipe)
    fit("run", *recipe, *fault("SpoilWeights", step=12, rank=0, times=1))
    assert actions("run") == ["reload"]
    assert weight_gap("run", "unbroken") == 0


def test_a_rank_is_not_blamed_because_another_had_to_replay_in_chunks():
    trouble = [*fault("OverflowsInLargeBatches"), *fault("LittleRoomToReplay", images=3, rank=1)]
    fit("run", "--trainer.devices", 2, "--trainer.precision", "bf16", "--trainer.max_steps", 24, *trouble)
    assert {each["cause"] for each in result("run")["interventions"]} == {"unexplained"}
