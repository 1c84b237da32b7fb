import shutil
from pathlib import Path

import pytest

from tests.commands import TINY, checkpoint, events, fit, pretrain, printed_scores, refusal, result
from tests.report.folders import results_of
from tests.samples import fashion, numbered_images, write_folders, write_shards


def test_idx_on_one_rank_folders_on_two_and_shards_on_three_score_the_same(on_fashion, tmp_path):
    fit("run", *on_fashion, "--trainer.max_steps", 60)
    images = fashion("t10k", 1000)
    folders, shards = write_folders(tmp_path / "folders", *images), write_shards(tmp_path / "shards", *images, 700)
    for source, ranks in ((folders, 2), (shards, 3)):
        command = pretrain("validate", "--model.init_from", "run", "--data.val", source, "--trainer.devices", ranks)
        scores = printed_scores(command)
        assert scores["val_samples"] == 1000
        assert scores == pytest.approx({name: result("run")[name] for name in scores}, abs=1e-6)


def test_ranks_without_an_image_do_not_hang_or_count(tiny_run):
    scores = printed_scores(pretrain("validate", *TINY, "--run_dir", tiny_run, "--trainer.devices", 3))
    assert (scores["val_samples"], scores["ema_top1"]) == (18, result(tiny_run)["ema_top1"])


def test_the_best_checkpoint_is_kept_beside_the_newest_and_their_test_scores_with_the_run():
    often = ["--trainer.val_check_interval", 2, "--checkpoint.every_steps", 1]
    fit("run", *often, "--trainer.max_steps", 14, "--model.ema_decay", 0.5)
    best = max(events("run", "validation"), key=lambda event: event["top1"])
    assert (result("run")["best_top1"], checkpoint("run", "best.ckpt")["global_step"]) == (best["top1"], best["step"])
    assert {int(path.stem[5:]) for path in Path("run/checkpoints").glob("step-*")} == {best["step"], 13, 14}
    scores = printed_scores(pretrain("test", *TINY, "--ckpt_path", "run/checkpoints/best.ckpt"))
    assert scores["val_loss"] == pytest.approx(best["val_loss"])
    part = ["--trainer.limit_test_batches", 1, "--data.micro_batch_size", 4, "--data.eval_crop", 1]
    command = pretrain("test", "--config", "run/config.yaml", "--model.init_from_ema", *part)
    (row,), tested = (results := results_of("run")).rows, [column for column in results.columns if column.test]
    assert {column.test: [column.cells[row].last.mean] for column in tested} == {
        "test on held out of data.train (best)": [best["top1"]],
        "test on held out of data.train (best, EMA)": [best["ema_top1"]],
        "test on held out of data.train (EMA, eval_crop 1.0, first 4 images)": [printed_scores(command)["top1"]],
    }
    shutil.rmtree("run/evaluations")
    Path("run/evaluations").touch()  # root could write to a read-only folder
    assert "the score is not kept" in pretrain("test", "--config", "run/config.yaml").output


def test_the_command_that_fine_tuned_a_run_validates_that_run(tiny_run):
    flags = [*TINY, "--run_dir", "run", "--model.init_from", tiny_run]
    pretrain("fit", *flags)
    assert printed_scores(pretrain("validate", *flags))["val_loss"] == pytest.approx(result("run")["val_loss"])
    (start,), saves = events("run", "attempt_start"), events(tiny_run, "checkpoint")
    assert (start["first_weights"]["step"], start["first_weights"]["saved"]) == (12, saves[-1]["time"])
    assert start["first_weights"]["settings"] == checkpoint(tiny_run)["pretrain"]["settings"]
    shutil.copytree(tiny_run, "other")
    other = pretrain("validate", *flags, "--model.init_from", "other")
    assert printed_scores(other)["val_loss"] == pytest.approx(result(tiny_run)["val_loss"])


def test_validate_needs_weights_and_images(tiny_run):
    assert "needs weights" in refusal("validate", "--data.val", "visualatom-1k")
    assert "--model.init_from runs/a" in refusal("validate", "runs/a")
    assert "Set data.val" in refusal("validate", "--model.init_from", tiny_run)


def test_one_table_gives_each_command_its_split(tmp_path, monkeypatch):
    files = sorted(write_folders(tmp_path / "photos", *numbered_images(36)).glob("*/*"))
    rows = [
        f"{file.relative_to(tmp_path / 'photos')},{file.parent.name},{min(at % 12, 3)}" for at, file in enumerate(files)
    ]
    Path("t.csv").write_text("\n".join(["path,label,fold", *rows]))
    flags = ["--data.train", "t.csv", "--data.train.root", "photos", "--data.train.split_values", "2,3"]
    flags += ["--data.val.split_values", 0, "--data.test.split_values", "0,1", "--trainer.max_steps", 1]
    assert "30 images in 3 classes" in fit("run", *flags).output
    assert result("run")["val_samples"] == 3
    monkeypatch.chdir("photos/0")
    stored = ["--config", tmp_path / "run/config.yaml"]
    assert "0 or 1 in the column fold): 6 images" in pretrain("test", *stored, "--dry_run").output
    assert "1 in the column fold): 3 images" in pretrain("predict", *stored, "--predict.images.split_values", 1).output


def test_a_folder_without_a_split_is_scored_on_a_held_out_share(tmp_path):
    write_folders(tmp_path / "photos", *numbered_images(30))
    flags = ["--data.train", "photos", "--trainer.max_steps", 2]
    assert "there will be no accuracy" in fit("run", *flags, "--dry_run").output
    assert "without those held out): 24 images" in fit("run", *flags, "--data.held_out_share", 0.2).output
    scores = printed_scores(pretrain("validate", "--config", "run/config.yaml"))
    assert (scores["val_samples"], scores["val_loss"]) == (6, pytest.approx(result("run")["val_loss"]))
