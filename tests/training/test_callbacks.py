"""Lightning's hooks, `self.log` and stock callbacks in our loop."""

import json
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
from torch.utils.data import DataLoader

from tests.commands import TINY, checkpoint, events, fit, refusal, result, weight_gap
from tests.training.board import accumulated
from tests.training.own_hooks import Plain, Witness

OWN = "tests.training.own_hooks"
EPOCHS_OF_4 = ["--trainer.limit_train_batches", 4]


def added(class_path, **arguments):
    return ["--trainer.callbacks+", json.dumps({"class_path": class_path, "init_args": arguments})]


def witnessed(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("accumulation", [1, 2])
def test_hooks_fire_as_in_stock_lightning(accumulation):
    flags = [*EPOCHS_OF_4, "--data.micro_batch_size", 10 // accumulation]
    fit("run", *flags, *added(f"{OWN}.Witness", path="ours"))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    stock = pl.Trainer(
        accelerator="cpu", max_epochs=3, accumulate_grad_batches=accumulation, callbacks=[Witness("stock")], **quiet
    )
    stock.fit(Plain(), DataLoader(torch.ones(4 * accumulation), None), DataLoader(torch.ones(1), None))
    assert witnessed("ours") == witnessed("stock")


def test_a_run_resumed_within_an_epoch_goes_on_in_that_epoch():
    fit("run", *EPOCHS_OF_4, "--trainer.max_steps", 6)
    fit("run", *EPOCHS_OF_4, *added(f"{OWN}.Witness", path="seen"))
    seen = witnessed("seen")
    assert [each[1:] for each in seen if each[0] == "on_train_epoch_start"] == [[1, 6], [2, 8]]
    assert [each[1:] for each in seen if each[0] == "on_train_epoch_end"] == [[1, 8], [2, 12]]
    assert [each[3] for each in seen if each[0] == "on_train_batch_end"] == [2, 3, 0, 1, 2, 3]


def test_what_is_logged_reaches_the_logs_at_the_steps_of_our_own_curves():
    fit("run", *EPOCHS_OF_4, "--model.class_path", f"{OWN}.Logging", *added(f"{OWN}.RightAnswers"))
    board = accumulated("run/tensorboard")
    curves = {tag: {each.step: each.value for each in board.Scalars(tag)} for tag in board.Tags()["scalars"]}
    assert curves["at"] == {step: step for step in curves["train/loss"]}
    assert curves["mean_at"] == {4: 2.5, 8: 6.5, 12: 10.5}
    assert curves["right"] == pytest.approx({each["step"]: each["top1"] for each in events("run", "validation")})


def test_hooks_that_draw_or_monitor_an_epochs_mean_go_on_exactly_after_a_stop_in_a_validation():
    recipe = [*EPOCHS_OF_4, "--model.class_path", f"{OWN}.Noisy"]
    fit("whole", *recipe)
    fit("stopped", *recipe, *added(f"{OWN}.StopInValidation"), expect=75)
    assert checkpoint("stopped")["pretrain"]["owes_validation"]
    fit("stopped", *recipe)
    assert weight_gap("whole", "stopped") == 0


def test_validation_scores_a_forward_that_works_only_once_training_starts():
    fit("run", "--model.class_path", f"{OWN}.LateHead", "--guard.enabled", "false")
    logits, labels = 12 * torch.eye(6)[[0] * 6], torch.arange(6)
    assert result("run")["val_loss"] == pytest.approx(torch.nn.functional.cross_entropy(logits, labels).item())


def test_stock_callbacks_work():
    fit(
        "run",
        *EPOCHS_OF_4,
        *("--trainer.max_steps", 40, "--trainer.devices", 2),
        *added("EarlyStopping", monitor="val_loss", patience=2, min_delta=9),
        *added("ModelCheckpoint", dirpath="own", filename="{epoch}-{step}", save_top_k=-1),
        *added("LearningRateMonitor", logging_interval="epoch"),
        *added("TQDMProgressBar"),
        *added("ModelSummary"),
    )
    assert (result("run")["status"], result("run")["step"]) == ("finished", 12)
    names = sorted(each.stem for each in Path("own").iterdir())
    assert names == ["epoch=0-step=4", "epoch=1-step=8", "epoch=2-step=12"]
    assert len(accumulated("run/tensorboard").Scalars("lr-AdamW/pg1")) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*added("StochasticWeightAveraging", swa_lrs=0.1), "--dry_run"], "Set model.ema_decay"),
        ([*added("BatchSizeFinder"), "--dry_run"], "pretrain tune"),
        (added("EarlyStopping", monitor="accuracy"), "top1"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_with_what_to_use(flags, message):
    assert message in refusal("fit", *TINY, "--run_dir", "run", *flags)
