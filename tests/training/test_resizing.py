"""Progressive resizing in real runs."""

import json
import re
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch

from pretrain.recovery.divergence import LossHistory
from tests.commands import TINY, actions, events, fit, pretrain, printed_scores, refusal, result, weight_gap
from tests.faults import fault
from tests.objectives.small import objective
from tests.training.probes import probe

GROWING = ["--data.image_size", 28, "--data.start_image_size", 14, "--trainer.limit_train_batches", 5]
NO_DROPOUT = ["--model.drop_path", 0, "--model.arch_kwargs.proj_drop_rate", 0, "--model.optimizer", "sgd"]
SWIN = ["--model.arch", "swin_tiny_patch4_window7_224", "--data.image_size", 32, "--data.start_image_size", "auto"]
SWIN += ["--model.arch_kwargs", "{patch_size: 2, embed_dim: 8, depths: [2, 2], num_heads: [1, 2]}"]
SWIN += ["--model.arch_kwargs.window_size", 4]


def refused(*flags):
    return refusal("fit", *TINY, "--run_dir", "run", *flags)


def planned(*flags):
    output = fit("run", "--dry_run", *flags).output
    return [
        (size, int(step.replace(",", ""))) for size, step in re.findall(r"(\d[\dx ]*) px from step ([\d,]+)", output)
    ]


def test_the_size_and_the_micro_batch_follow_the_step_and_validation_is_at_the_full_size():
    fit("roomy", *GROWING, *NO_DROPOUT)
    fit("tight", *GROWING, *NO_DROPOUT, *probe("LittleMemory"), *probe("Shapes"))
    seen = json.loads(Path("shapes.json").read_text())
    steps = list(seen["train"].values())
    assert [{side for _, side in step} for step in steps] == [{14}] * 4 + [{21}] * 4 + [{28}] * 4
    assert {sum(count for count, _ in step) for step in steps} == {10}
    assert len(steps[0]) < len(steps[4]) < len(steps[8])
    assert (set(seen["val"]), seen["epoch_ends"]) == ({28}, [5, 10, 12])
    assert weight_gap("roomy", "tight") < 1e-6


class TwoLargeImagesFit(pl.Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if batch.images.shape[-1] == 28 and len(batch.images) > 2:
            torch.empty(1 << 60, dtype=torch.uint8)


def test_larger_images_that_do_not_fit_halve_their_own_micro_batch_and_cost_no_step():
    fit(
        "run", *GROWING, *probe("LittleMemory"), "--trainer.callbacks+", f"{{class_path: {__name__}.TwoLargeImagesFit}}"
    )
    starts = [(each["step"], each["micro_batch"]) for each in events("run", "attempt_start")]
    assert (actions("run"), starts) == (["smaller_batch"], [(0, 10), (8, 2)])


@pytest.mark.parametrize(("model", "step"), [(GROWING, 6), (SWIN, 8)], ids=["vit", "swin"])
def test_a_killed_run_resumes_bit_for_bit_and_its_weights_score_the_same_in_the_plain_model(model, step):
    flags = [*model, "--config", "parts/fast", "--checkpoint.every_steps", 2, "--model.ema_decay", 0.9]
    flags += ["--model.activation_checkpointing", *probe("LittleMemory")]
    fit("whole", *flags)
    fit("killed", *flags, *fault("Crash", how="SIGKILL", step=step + 2, times=1))
    assert (actions("killed"), weight_gap("whole", "killed")) == (["restart"], 0)
    assert 0 < events("killed", "attempt_start")[-1]["step"] <= step
    scores = printed_scores(pretrain("validate", "--config", "whole/config.yaml", "--data.start_image_size", "null"))
    assert scores["val_loss"] == pytest.approx(result("whole")["val_loss"], rel=1e-6)


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        (["--data.image_size", 56], [("28", 0), ("42", 35), ("56", 70)]),
        (
            ["--data.image_size", "[28, 56]", "--data.full_size_share", 0.5],
            [("14 x 28", 0), ("21 x 42", 25), ("28 x 56", 50)],
        ),
        (["--data.image_size", 14], [("7", 0), ("14", 70)]),
        (
            ["--model.arch", "test_resnet", "--model.arch_kwargs", "null", "--data.image_size", 224],
            [("128", 0), ("192", 35), ("224", 70)],
        ),
    ],
)
def test_auto_starts_near_half_in_whole_patches(flags, stages):
    assert planned("--data.start_image_size", "auto", "--trainer.max_steps", 100, *flags) == stages


def test_an_objective_that_needs_one_size_says_so_with_auto_and_refuses_a_number(tiny_run):
    assert "all steps are at 28 px" in fit("run", "--dry_run", *objective("mae"), "--config", "parts/fast").output
    assert "the views of dino are made for one size" in refused(*objective("dino"), *GROWING)
    assert len(planned(*objective("distill", tiny_run, masked_weight=0), *GROWING)) == 3


def test_a_size_that_does_not_suit_the_model_is_refused():
    assert "multiple of the model's 7 px. Try 14 px" in refused(*GROWING, "--data.start_image_size", 10)
    assert "above data.image_size (14 px)" in refused("--data.start_image_size", 21)


@pytest.mark.parametrize(
    ("is_told", "has_begun", "explodes"), [(False, False, True), (True, False, False), (True, True, True)]
)
def test_the_guard_takes_a_new_sizes_loss_as_normal_unless_it_was_high_before(is_told, has_begun, explodes):
    history = LossHistory()
    for step in range(1, 401):
        if step == 301 and is_told:
            history.expect_another_level()
        history.record(step, 3.0 if step == 1 else 2.5 if step > 300 - 20 * has_begun else 1.0, skipped=False)
    assert bool(history.explosion(patience_steps=50)) == explodes
