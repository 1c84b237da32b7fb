import json
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from timm.utils import ModelEmaV3

from pretrain.data.order import SampleOrder
from tests.commands import checkpoint, events, fit, own_kernels, pretrain, result, weight_gap
from tests.extensions import callback
from tests.samples import fashion
from tests.training.board import accumulated
from tests.training.probes import probe

NO_DROPOUT = ["--model.drop_path", 0, "--model.arch_kwargs.proj_drop_rate", 0]
SGD = [*NO_DROPOUT, "--model.optimizer", "sgd", "--model.lr", 0.1, "--data.augment.repeats", 3]
SMALL_SWIN = [
    *("--model.arch", "swin_tiny_patch4_window7_224"),
    *("--model.arch_kwargs", "{patch_size: 4, embed_dim: 32, depths: [2], num_heads: [2], window_size: 4}"),
]


@pytest.mark.parametrize(("optimizer", "lr", "micro_batch"), [("adamw", 1e-3, 32), ("sgd", 0.01, 12)])
def test_100_steps_follow_a_plain_torch_and_timm_loop(optimizer, lr, micro_batch, on_fashion):
    recipe = {
        "model": {"optimizer": optimizer, "lr": lr, "warmup_lr": 1e-5, "min_lr": 1e-4, "ema_decay": 0.9},
        "data": {"global_batch_size": 32, "micro_batch_size": micro_batch, "mean": [0.5] * 3, "std": [0.25] * 3},
        "trainer": {"max_steps": 100, "log_every_n_steps": 1, "gradient_clip_val": 1.5},
    }
    Path("recipe.yaml").write_text(json.dumps(recipe))
    fit("run", "--config", "recipe.yaml", *on_fashion, *NO_DROPOUT)

    images, labels = map(torch.tensor, fashion("train", 6000))
    torch.manual_seed(42)
    shape = {"patch_size": 7, "embed_dim": 32, "depth": 2, "num_heads": 2}
    model = timm.create_model("vit_tiny_patch16_224", img_size=28, num_classes=10, **shape)
    stepper = create_optimizer_v2(model, optimizer, lr, weight_decay=0.05, momentum=0.9)
    schedule = CosineLRScheduler(stepper, 100, lr_min=1e-4, warmup_t=4, warmup_lr_init=1e-5, t_in_epochs=False)
    average, losses = ModelEmaV3(model, decay=0.9), []
    for step in range(100):
        chosen = SampleOrder(6000, 32, 187, seed=42).indices(step, range(32))
        inputs = ((images[chosen] / 255 - 0.5) / 0.25)[:, None].expand(-1, 3, -1, -1)
        loss = F.cross_entropy(model(inputs), labels[chosen].long(), label_smoothing=0.1)
        schedule.step_update(step)
        stepper.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.5)
        stepper.step()
        average.update(model)
        losses.append(loss.item())

    ours = [event["loss"] for event in events("run", "metrics")]
    print("largest difference in the loss:", max(abs(a - b) for a, b in zip(ours, losses, strict=True)))
    assert ours == pytest.approx(losses, abs=2e-5)
    assert losses[-1] < losses[0] - 0.1
    ema_head = checkpoint("run")["state_dict"]["ema.head.weight"]
    torch.testing.assert_close(ema_head, average.module.head.weight, atol=1e-5, rtol=0)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("whole")
    fit(run_dir, *SGD)
    return run_dir


@pytest.mark.parametrize(
    ("layout", "batch"),
    [
        (["--trainer.devices", 3, "--data.micro_batch_size", 2], "10 = 3 ranks x 2 micro-batches x 1 or 2 images"),
        (["--trainer.devices", 3, "--data.micro_batch_size", 1, "--data.num_workers", 1], "3 ranks x 4 micro-batches"),
    ],
    ids=["uneven ranks and micro-batches", "empty micro-batches"],
)
def test_every_layout_makes_the_same_updates_and_one_plain_log_that_starts_with_the_plan(layout, batch, whole):
    output = fit("cut", *SGD, *layout).output
    assert weight_gap(whole, "cut") < 1e-5
    losses = [[event["loss"] for event in events(run, "metrics")] for run in (whole, "cut")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)
    topics = [line.split()[0] for line in output.splitlines()[:9]]
    assert topics == ["run", "hardware", "precision", "model", "weights", "train", "val", "batch", "steps"]
    assert batch in output
    assert output.count("step 12/12") == 1
    assert not any(mark in output for mark in ("\x1b", "\r", "Warning"))


def test_a_small_swin_learns_real_images(on_fashion):
    """test_overflow.py shows it of a ViT."""
    recipe = ["--data.global_batch_size", 32, "--trainer.max_steps", 300, "--model.lr", 3e-3]
    fit("run", *on_fashion, *SMALL_SWIN, *recipe, "--trainer.log_every_n_steps", 50)
    assert result("run")["top1"] > 50


def test_the_run_folder_has_what_scripts_rely_on(tiny_run):
    found = result(tiny_run)
    assert (found["status"], found["step"], found["val_samples"]) == ("finished", 12, 18)
    assert found["top1"] == found["best_top1"] <= found["top5"]
    assert checkpoint(tiny_run)["global_step"] == checkpoint(tiny_run, "best.ckpt")["global_step"] == 12
    lines = [json.loads(line) for line in (tiny_run / "events.jsonl").read_text().splitlines()]
    assert all({"event", "step", "time"} <= line.keys() for line in lines)
    assert "finished at step 12" in pretrain("fit", "--config", tiny_run / "config.yaml").output


def test_tensorboard_has_the_curves_and_a_sheet_of_samples(tiny_run):
    board = accumulated(tiny_run / "tensorboard")
    for tag in ("train/loss", "train/lr", "train/grad_norm", "speed/images_per_second", "val/top1", "val/ema_top1"):
        assert board.Scalars(tag)[-1].step == 12
    assert all(0 < board.Scalars(tag)[-1].value < 1 for tag in ("speed/mfu", "speed/data_wait"))
    assert board.Images("augmented")[0].width > 100


def test_fine_tuning_takes_the_model_and_its_weights_but_not_the_head(tiny_run):
    frozen = ["--model.lr", 1e-12, "--trainer.max_steps", 1, "--data.image_size", 14, "--data.global_batch_size", 4]
    six_other_classes = "{class_path: tests.extensions.Stripes, init_args: {classes: 6, instances: 2, grey: 99}}"
    pretrain("fit", "--run_dir", "run", "--model.init_from", tiny_run, "--data.train", six_other_classes, *frozen)
    old, new = checkpoint(tiny_run)["state_dict"], checkpoint("run")["state_dict"]
    moved = [name for name in new if not torch.allclose(old[name], new[name], atol=1e-9)]
    assert moved == ["network.head.weight", "network.head.bias"]


def test_a_user_can_bring_a_loss():
    fit(
        "run",
        "--model.class_path",
        "tests.extensions.ConstantLoss",
        "--model.init_args.value",
        7,
        "--trainer.max_steps",
        2,
    )
    assert events("run", "metrics")[-1]["loss"] == pytest.approx(7)


def test_lightnings_callbacks_and_loggers_work():
    stop = {"class_path": "EarlyStopping", "init_args": {"monitor": "val_loss", "patience": 1, "min_delta": 9}}
    flags = ["--trainer.callbacks", json.dumps(stop), "--trainer.val_check_interval", 3, "--data.micro_batch_size", 4]
    flags += ["--trainer.logger", "{class_path: CSVLogger, init_args: {save_dir: csv}}"]
    fit("run", *flags, "--trainer.num_sanity_val_steps", 1)
    assert (result("run")["status"], checkpoint("run")["global_step"]) == ("finished", 6)
    assert [event["step"] for event in events("run", "validation")] == [3, 6]
    assert "train/loss" in next(Path("csv").rglob("metrics.csv")).read_text()


def test_a_step_that_does_not_log_reads_nothing_from_the_device():
    """In fp16, whose step has all that the others' have."""
    busy = ["--model.ema_decay", 0.9, "--trainer.gradient_clip_val", 1, "--data.micro_batch_size", 3]
    quiet = ["--trainer.log_every_n_steps", 50, "--trainer.precision", "fp16", "--trainer.devices", 2]
    fit("run", *busy, *quiet, *callback("OperationLog", step=5))
    operations = Path("operations-0").read_text()
    assert "_fused_adamw" in operations
    assert not any(name in operations for name in ("_local_scalar_dense", "nonzero", "broadcast_", "barrier"))
    assert operations.count("allreduce") == 2  # the gradients, once for both micro-batches, and the step's report


@pytest.mark.parametrize("kernels", [False, pytest.param(True, marks=pytest.mark.thorough)], ids=["traced", "built"])
def test_a_compiled_model_trains_like_the_plain_one_and_keeps_its_names(kernels):
    small = [*NO_DROPOUT, "--model.arch_kwargs.depth", 1, "--model.optimizer", "sgd", "--trainer.val_check_interval", 5]
    fit("plain", *small)
    probes = [*callback("OneGraph"), *([] if kernels else probe("NoKernels"))]
    fit("compiled", *small, "--model.compile", "--trainer.devices", 2, *probes, env=own_kernels())
    compiled = json.loads(Path("compiled-0").read_text())
    assert (compiled["graphs"], compiled["breaks"]) == (1, [])  # the model with its loss
    assert any(Path("kernels").rglob("*.so")) == kernels
    assert weight_gap("plain", "compiled") < 1e-5
