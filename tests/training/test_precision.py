from pathlib import Path

import pytest
import torch

from pretrain.errors import InputError
from pretrain.training.device.hardware import Device, choose_precision, like_the_weakest
from tests.commands import checkpoint, events, fit
from tests.extensions import callback

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
V100 = Device(GPU, "V100", 1, has_bf16=False, has_fast_fp16=True)


@pytest.mark.parametrize(
    ("device", "heavy", "expected"),
    [
        (Device(GPU, "H100", 1, True, True), False, "bf16"),
        (V100, True, "fp16"),
        (Device(GPU, "1080 Ti", 1, False, False), True, "fp32"),
        (Device(CPU, "with bf16", 1, True, False), True, "bf16"),
        (Device(CPU, "with bf16", 1, True, False), False, "fp32"),
        (Device(CPU, "without", 1, False, False), True, "fp32"),
    ],
)
def test_auto(device, heavy, expected):
    assert choose_precision("auto", device, heavy) == expected


def test_ranks_on_unlike_gpus_choose_alike():
    both = [Device(GPU, "A100", 80, True, True), V100]
    assert {
        (like.memory_bytes, choose_precision("auto", like, True)) for like in map(like_the_weakest, both, [both] * 2)
    } == {(1, "fp16")}


def test_emulated_bf16_is_refused():
    with pytest.raises(InputError, match="V100"):
        choose_precision("bf16-mixed", V100, heavy=True)


@pytest.mark.parametrize(("precision", "dtype"), [("16-mixed", "float16"), ("bf16-mixed", "bfloat16")])
def test_half_precision_is_what_it_says_and_measures_unscaled_gradients(precision, dtype):
    clipped = ["--trainer.gradient_clip_val", 0.5, "--model.drop_path", 0, "--model.arch_kwargs.proj_drop_rate", 0]
    fit("full", *clipped)
    fit("half", *clipped, "--trainer.precision", precision, *callback("OperationLog", step=5))
    products = {line.split()[1] for line in Path("operations-0").read_text().splitlines() if "addmm" in line}
    assert products == {f"torch.{dtype}"}
    full, half = events("full", "metrics")[-1], events("half", "metrics")[-1]
    assert (half["loss"], half["grad_norm"]) == pytest.approx((full["loss"], full["grad_norm"]), rel=0.05)
    assert (half["loss_scale"] > 1000) == (dtype == "float16")


@pytest.mark.parametrize(("precision", "optimizer"), [("fp32", "adamw"), ("fp16", "sgd")])
def test_a_nan_on_one_rank_in_mid_accumulation_costs_one_step_and_touches_nothing(precision, optimizer):
    layout = ["--trainer.devices", 2, "--data.micro_batch_size", 2, "--trainer.precision", precision]
    recipe = ["--model.optimizer", optimizer, "--model.ema_decay", 0.9, "--trainer.gradient_clip_val", 1]
    saves = ["--checkpoint.every_steps", 1, "--checkpoint.keep", 99]
    fit("run", *layout, *recipe, *saves, *callback("NanGradient", steps=[1, 6], rank=1))
    before, skipped, after = (checkpoint("run", f"step-{step:08}.ckpt") for step in (5, 6, 7))
    for part in (lambda saved: saved["state_dict"], lambda saved: saved["optimizer_states"][0]["state"]):
        torch.testing.assert_close(part(skipped), part(before), rtol=0, atol=0)
    assert not torch.equal(after["state_dict"]["network.head.weight"], before["state_dict"]["network.head.weight"])
    assert sum(event["skipped_steps"] for event in events("run", "metrics")) == 2
