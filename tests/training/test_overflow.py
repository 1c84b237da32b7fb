"""Real overflows in true fp16, on two ranks, in models that are learning real images."""

import pytest

from tests.commands import ROOT, Command, actions, events, fit, own_kernels, pretrain, printed_scores, result, wait_for
from tests.faults import fault
from tests.training.board import tensorboard

FP16 = ["--trainer.precision", "fp16"]
SWIN = [
    *("--model.arch", "swin_tiny_patch4_window7_224"),
    *("--model.arch_kwargs", "{patch_size: 7, embed_dim: 32, depths: [2], num_heads: [2], window_size: 2}"),
]


@pytest.mark.parametrize(
    ("model", "mlp"),
    [([], "blocks.1.mlp"), pytest.param(SWIN, "layers.0.blocks.1.mlp", marks=pytest.mark.thorough)],
    ids=["vit", "swin"],
)
@pytest.mark.slow
def test_only_the_module_that_overflows_is_promoted_and_the_run_ends_like_one_in_fp32(model, mlp, on_fashion):
    recipe = [*on_fashion, *model, "--trainer.devices", 2, "--data.global_batch_size", 32, "--model.lr", 3e-3]
    recipe += ["--trainer.max_steps", 400, "--trainer.log_every_n_steps", 50, "--model.ema_decay", 0.9]
    recipe += fault("Overflow", step=150, module=f"{mlp}.fc2")
    output = fit("half", *recipe, *FP16).output
    fit("full", *recipe)
    half, full = result("half"), result("full")
    print(f"top-1 in fp16 {half['top1']}, in fp32 {full['top1']}; skipped {half['skipped_steps']}")
    assert (actions("half"), actions("full")) == (["promotion"], [])
    assert events("half", "attempt_start")[-1]["remedies"]["fp32_modules"] == [mlp]
    assert events("half", "metrics")[-1]["loss_scale"] > 1000
    assert min(half["top1"], half["ema_top1"]) > 50
    assert half["top1"] == pytest.approx(full["top1"], abs=2)
    assert output.count(f"promotion: half precision overflows in {mlp}.") == 1
    with tensorboard("half/tensorboard") as board:
        wait_for(lambda: board.curves(".").get("val/top1", [(0,)])[-1][0] == 400, 60, 0.2)
        assert sum("promotion" in text for _, text in board.marks(".")) == 1
    assert printed_scores(pretrain("validate", "--config", "half/config.yaml"))["top1"] == half["top1"]


@pytest.mark.thorough
def test_a_promotion_works_under_torch_compile_and_survives_a_restart():
    trouble = [*fault("Overflow", step=3, module="blocks.0.mlp.fc2"), *fault("Crash", how="SIGKILL", step=20, times=1)]
    small = ["--model.arch_kwargs.depth", 1, "--trainer.limit_val_batches", 0, "--trainer.max_steps", 24]
    # Compiling takes far longer than that, and is no hang.
    fit("run", *FP16, *small, *trouble, "--model.compile", "--restart.hang_after", 3, env=own_kernels())
    assert actions("run") == ["promotion", "restart"]
    assert max(event["step"] for event in events("run", "skip")) <= events("run", "promotion")[0]["step"]


def test_an_overflow_in_the_very_last_steps_is_cured_too():
    fit("run", *FP16, "--checkpoint.every_steps", 8, *fault("Overflow", step=11, module="blocks.1.mlp.fc2"))
    assert actions("run") == ["promotion"]
    assert result("run")["val_loss"] is not None


def test_the_preventives_are_settings():
    overflow = fault("Overflow", step=3, module="blocks.1.attn.qkv")
    fit("plain", *FP16, "--trainer.max_steps", 20, *overflow)
    fit("attention", *FP16, "--trainer.max_steps", 20, *overflow, "--model.fp32_attention")
    fit("named", *FP16, "--trainer.max_steps", 20, *overflow, "--model.fp32_modules", "['*.1.attn']")
    assert events("plain", "promotion")[0]["remedies"]["fp32_modules"] == ["blocks.1.attn"]
    assert actions("attention") == actions("named") == []
    fit("z", "--model.z_loss", 1, "--model.qk_norm")
    assert events("z", "metrics")[0]["loss"] > events("plain", "metrics")[0]["loss"] + 2
    assert printed_scores(pretrain("validate", "--config", "z/config.yaml"))["top1"] == result("z")["top1"]


def foreign(*arguments):
    return Command(*arguments, script=ROOT / "tests/foreign.py").wait()


def test_stock_lightning_exits_0_with_a_model_that_gives_nan_and_the_guard_does_not():
    stock, guarded = foreign("stock", "overflow"), foreign("guarded", "overflow")
    assert (stock.status, stock.output.split()[-1]) == (0, "broken"), stock.output
    assert guarded.status
    assert "DivergedError" in guarded.output


def test_skipping_works_in_another_lightning_module_with_any_optimizer():
    assert foreign("stock", "nan").output.split()[-1] == "broken"
    guarded = foreign("guarded", "nan")
    assert (guarded.status, guarded.output.split()[-1]) == (0, "finite"), guarded.output
    assert guarded.output.count(": skip: ") == 1
