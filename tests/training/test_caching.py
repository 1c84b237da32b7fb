"""Real runs that hold their images decoded."""

import os
import re
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pytest

from tests.commands import TINY, actions, fit, result, weight_gap
from tests.faults import fault
from tests.objectives.small import objective
from tests.samples import encoded, photo


class EmptiesTheFiles(pl.Callback):
    """When every image has been read. The survey at a restart passes over files that cannot be read."""

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 6:
            for path in Path("d").glob("*/*.jpg"):
                os.truncate(path, 0)


def on_photos():
    for number in range(20):
        Path(f"d/{number % 2}").mkdir(parents=True, exist_ok=True)
        pixels = np.roll(photo((128, 128)), 2 * number, axis=0)
        Path(f"d/{number % 2}/{number}.jpg").write_bytes(encoded(pixels, "JPEG"))
    return ["--data.train", "d", "--data.val", "d", "--trainer.max_steps", 12, "--trainer.val_check_interval", 4]


def test_ranks_and_workers_share_the_images_across_a_restart_and_end_with_the_same_weights():
    recipe = [*on_photos(), "--trainer.devices", 2, "--data.num_workers", 1, "--checkpoint.every_steps", 4]
    assert "decodes only the crop" in fit("files", *recipe, "--speed.cache_gb", 0).output
    empties = ["--trainer.callbacks+", f"{{class_path: {__name__}.EmptiesTheFiles}}"]
    output = fit("held", *recipe, *fault("Crash", how="SIGKILL", step=9, rank=1, times=1), *empties).output
    assert "data.train is held decoded on each node, about 1 MB; data.val is held" in output
    assert (actions("held"), Path("d/0/0.jpg").stat().st_size) == (["restart"], 0)
    assert weight_gap("held", "files") == 0
    assert result("held")["val_loss"] == result("files")["val_loss"]


@pytest.mark.parametrize(("name", "has_one_crop"), [("mae", True), ("dino", False)])
def test_only_views_of_one_crop_decode_only_the_crop(name, has_one_crop):
    plan = fit("run", "--dry_run", *on_photos(), *objective(name), "--speed.cache_gb", 0).output
    assert ("decodes only the crop" in plan) == has_one_crop


@pytest.mark.parametrize(
    ("flags", "said", "more_gb"),
    [
        (["--speed.cache_gb", 1], "data.train is partly held decoded on each node, 1.0 GB of about 3.0 GB", 1),
        ([], "data.train is held decoded on each node, about 3.0 GB", 3),
        (["--trainer.max_steps", 100], None, 0),
    ],
)
def test_the_plan_of_a_job_counts_what_it_will_hold(flags, said, more_gb, says, monkeypatch):
    Path("d/0").mkdir(parents=True)
    Path("one.jpg").write_bytes(encoded(np.zeros((1024, 1024, 3), np.uint8), "JPEG"))
    for number in range(1024):
        os.link("one.jpg", f"d/0/{number}.jpg")
    monkeypatch.setenv("PRETRAIN_PLAN_FOR", "1 0 4")
    recipe = ["fit", *TINY, "--data.train", "d", "--data.num_classes", 1, "--trainer.max_steps", 1000]
    plan = says(*recipe, *flags)
    assert said in plan if said else "decoding" not in plan
    gigabytes = [re.search(r"memory +about (\d+)", each)[1] for each in (plan, says(*recipe, "--speed.cache_gb", 0))]
    assert int(gigabytes[0]) - int(gigabytes[1]) == more_gb
    assert (f"; {gigabytes[1]} GB will do" in plan) == (not flags)
