from pathlib import Path

import lightning.pytorch as pl
import pytest

from pretrain.data.sources import image_files
from tests.commands import TINY, events, fit, pretrain, printed_scores, refusal, result, weight_gap
from tests.samples import numbered_images, write_folders, write_shards

ON_FOLDERS = ["--data.train", "images", "--data.val", "images", "--trainer.max_steps", 8]
NO_DROPOUT = ["--model.drop_path", 0, "--model.arch_kwargs", "{proj_drop_rate: 0}"]


def spoil(*numbers):
    paths = [Path(f"images/{number % 3}/{number:05}.png") for number in numbers]
    for path in paths:
        path.write_bytes(path.read_bytes()[:40])
    return paths


@pytest.fixture(autouse=True)
def _images():
    write_folders(Path("images"), *numbered_images(40))


def test_bad_images_are_named_counted_and_replaced_alike_on_any_layout_but_never_scored():
    bad = spoil(3, 17)
    fit("alone", *ON_FOLDERS, *NO_DROPOUT)
    output = fit("spread", *ON_FOLDERS, *NO_DROPOUT, "--trainer.devices", 2, "--data.num_workers", 1).output
    assert weight_gap("alone", "spread") < 1e-4
    for path in bad:
        assert output.count(f"its place: {path.absolute()}") == output.count(f"not scored: {path.absolute()}") == 1
    assert [result("spread")[key] for key in ("unreadable_images", "val_samples", "val_unreadable")] == [2, 38, 2]
    assert sum(len(event["images"]) for event in events("spread", "unreadable")) == 4
    assert "2 unreadable" in pretrain("status", "spread").output
    scored = pretrain("validate", "--model.init_from", "spread", "--data.val", "images")
    assert all(str(path) in scored.output for path in bad)
    assert printed_scores(scored)["top1"] == result("spread")["top1"]


def test_past_the_share_the_run_stops_and_goes_on_once_they_are_mended():
    spoil(*range(8))
    assert "data.max_unreadable allows (0.05)" in refusal("fit", *TINY, "--run_dir", "run", *ON_FOLDERS)
    write_folders(Path("images"), *numbered_images(40))
    assert "continues from step" in fit("run", *ON_FOLDERS).output
    assert result("run")["val_samples"] == 40


class Mover(pl.Callback):
    """Takes the image 7 away as training starts, if it is there."""

    def on_train_start(self, trainer, pl_module):
        image_files.PATIENCE_SECONDS = 0
        if Path("move it").exists():
            Path("move it").unlink()
            Path("images/1/00007.png").rename("away.png")


def test_an_image_that_goes_away_stops_each_start_and_leaves_the_weights_of_an_unbroken_run():
    rows = [f"{path},{path.parent.name}" for path in sorted(Path("images").glob("*/*"))]
    Path("t.csv").write_text("\n".join([*rows, "images/never.png,0"]))
    flags = ["--data.train", "t.csv", "--data.held_out_instances", 0, "--trainer.max_steps", 8]
    flags += ["--checkpoint.every_steps", 1, "--trainer.callbacks", "tests.training.test_unreadable.Mover"]
    fit("unbroken", *flags)
    Path("move it").touch()
    for _ in range(2):
        assert "00007.png: No such file" in refusal("fit", *TINY, "--run_dir", "run", *flags)
    Path("away.png").rename("images/1/00007.png")
    fit("run", *flags)
    assert (weight_gap("run", "unbroken"), result("run")["unreadable_images"]) == (0, 1)
    Path("images/2").rename("unmounted")
    assert "14 of the 41 images of data.train are not there" in refusal("fit", *TINY, "--run_dir", "late", *flags)
    assert not list(Path("late/checkpoints").iterdir())


def test_a_set_without_a_readable_image_is_refused():
    spoil(*range(40))
    assert "in a row were unreadable" in refusal("fit", *TINY, "--run_dir", "run", *ON_FOLDERS)


def test_the_plan_warns_of_sorted_shards_and_counts_a_subset():
    images, labels = numbered_images(60)
    plan = ["--dry_run", "--data.train", write_shards(Path("shards"), images, sorted(labels), 20)]
    assert "pretrain data shard" in fit("run", *plan).output
    assert "4 per class): 12 images in 3 classes" in fit("run", *plan, "--data.images_per_class", 4).output
