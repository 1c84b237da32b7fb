"""The options together, in real runs: on two ranks, across a crash, and under the guard."""

from pathlib import Path

import pytest
import torch

from pretrain.optim.schedule import WarmupCosine
from pretrain.recovery.changes import changes_between
from pretrain.recovery.history import Recipe
from pretrain.settings.keys import flat_values
from pretrain.settings.schema import Settings
from tests.commands import actions, checkpoint, events, fit, weight_gap
from tests.extensions import callback
from tests.faults import fault

ALL_OPTIONS = [
    *("--model.optimizer", "lamb", "--model.loss", "bce", "--model.layer_decay", 0.5),
    *("--model.normalise_layer_gradients", "--trainer.gradient_clip_val", 0.25, "--model.frozen", "[patch_embed]"),
    *("--trainer.devices", 2, "--data.micro_batch_size", 3, "--trainer.precision", "fp16"),
]


def test_all_options_skip_without_the_host_and_resume_exactly_with_recomputing_turned_on():
    recipe = [*ALL_OPTIONS, *callback("NanGradient", steps=[1, 6], rank=1), "--checkpoint.every_steps", 4]
    fit("whole", *recipe, *callback("OperationLog", step=5), "--trainer.log_every_n_steps", 4)
    operations = Path("operations-0").read_text()
    assert "_fused_adam" in operations
    assert "_local_scalar_dense" not in operations
    assert [event["step"] for event in events("whole", "skip")] == [1, 6]
    last = events("whole", "metrics")[-1]
    assert last["lr"] == pytest.approx(WarmupCosine(1e-3, 1e-6, 1e-5, 4, 12)(11))
    groups = checkpoint("whole")["optimizer_states"][0]["param_groups"]
    assert [group["lr"] / last["lr"] for group in groups[::2]] == pytest.approx([1, 0.5, 0.25, 0.125])

    fit("forked", *recipe, "--ckpt_path", "whole/checkpoints/step-00000008.ckpt", "--model.activation_checkpointing")
    assert weight_gap("whole", "forked") == 0


def test_the_guard_cures_an_overflow_in_a_frozen_block_before_recomputed_ones():
    options = ["--model.frozen", "[blocks.0]", "--model.activation_checkpointing", "--trainer.precision", "fp16"]
    fit("run", *options, *fault("Overflow", step=3, module="blocks.0.mlp.fc2"))
    assert actions("run") == ["promotion"]
    assert events("run", "attempt_start")[-1]["remedies"]["fp32_modules"] == ["blocks.0.mlp"]


def test_a_linear_probe_on_two_ranks_leaves_batchnorm_alone_after_a_validation_too():
    resnet = ["--model.arch", "resnet10t", "--model.arch_kwargs.channels", "[8, 8, 8, 8]", "--data.image_size", 16]
    short = ["--trainer.max_steps", 4, "--trainer.val_check_interval", 2, "--checkpoint.milestone_steps", "[1]"]
    fit("run", *resnet, *short, "--model.linear_probe", "--trainer.devices", 2)
    first, last = (checkpoint("run", name)["state_dict"] for name in ("milestone-00000001.ckpt", "last.ckpt"))
    assert {name for name in last if not torch.equal(first[name], last[name])} == {
        "network.fc.weight",
        "network.fc.bias",
    }
    assert not last["network.bn1.running_mean"].any()


@pytest.mark.parametrize(
    ("key", "value", "is_fixed", "alters_result"),
    [
        ("model.loss", "bce", True, True),
        ("model.layer_decay", 0.5, True, True),
        ("model.linear_probe", True, True, True),
        ("model.frozen", ["head"], True, True),
        ("model.normalise_layer_gradients", True, False, True),
        ("model.activation_checkpointing", True, False, False),
    ],
)
def test_which_options_may_change_in_a_run(key, value, is_fixed, alters_result):
    before = flat_values(Settings())
    (change,) = changes_between(Recipe(before, 1, "", None), Recipe(before | {key: value}, 1, "", None))
    assert (change.is_fixed, change.alters_result) == (is_fixed, alters_result)
