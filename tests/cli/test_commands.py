import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image

from pretrain.settings.keys import KEYS
from tests.commands import PRETRAIN, ROOT, TINY, as_plain_user, pretrain, refusal, result
from tests.samples import numbered_images, write_folders, write_shards


@pytest.mark.parametrize(
    ("arguments", "status"), [("--help", 0), ("fit --help", 0), ("data render --help", 0), ("fit --model.lrr 1", 2)]
)
def test_help_and_typos_are_answered_without_torch(arguments, status):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pretrain", *arguments.split()], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "pretrain.cli.main" in imported
    assert not imported & {"torch", "numpy", "numba"}


def test_the_data_tools_work_without_torch():
    for name in ("cats/1.png", "cats/2.png", "dogs/1.png", "dogs/2.png"):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((40, 30), 50).convert("RGB").save(Path("set", name))
    actions = ["index set", "check set", "list set a.csv", "preview set a.png", "render set out", "shard set packed"]
    program = f"""
import sys
from pretrain.cli.main import main

sys.modules["torch"] = None  # so its import fails, also in a worker
sys.exit(any(main(["data", *action.split()]) for action in {actions}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "4 images in 1 train shard" in done.stdout


def test_a_rank_loads_no_library_that_it_does_not_use_and_a_user_still_can():
    program = """
import sys
from pretrain.host.imports import import_quickly

import_quickly("pretrain.api.rank")
assert not sys.modules.keys() & {"scipy.signal", "transformers", "torchmetrics.functional", "wandb.sdk"}
from torchmetrics.regression import MeanAbsoluteError
import torch, torchmetrics, wandb
from pretrain.metrics.accuracy import TopK

assert MeanAbsoluteError is torchmetrics.MeanAbsoluteError and issubclass(TopK, torchmetrics.Metric)
assert torchmetrics.functional.mean_absolute_error(torch.ones(2), torch.zeros(2)) == 1
assert wandb.run is None and wandb.Settings().mode
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("words", "unbuffered"),
    [("status .", ""), ("status .", "1"), ("--help", ""), ("--version", ""), ("status --help", "")],
)
def test_a_listing_ends_quietly_when_its_reader_has_gone(words, unbuffered, tiny_run):
    os.chdir(tiny_run)
    reader, writer = os.pipe()
    os.close(reader)
    env = {**os.environ, "PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run([*PRETRAIN, *words.split()], stdout=writer, stderr=subprocess.PIPE, env=env, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_help_lists_every_setting():
    output = pretrain("fit", "--help").output
    assert all(f"--{key} " in output for key in KEYS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model.arc", "x"], "Did you mean model.arch?"),
        (["--model.arch", "deit_tiny_path16_224"], "Did you mean deit_tiny_patch16_224?"),
        (["--data.train", "visualatom-2k"], "Did you mean visualatom-21k?"),
        (["--data.train", "photo/train"], "photos/train?"),
        (["--data.train", "empty"], "is empty"),
        (["--data.val", "shards"], "label 6 (00006.png"),
        (["--data.train.init_args.clases", 2], "Did you mean classes?"),
        (["--data.train.init_args.classes", "many"], "many"),
        (["--data.image_size", 5], "images of 5 px"),
        (["--data.global_batch_size", 500], "fewer than one batch"),
        (["--model.init_from", "empty"], "last.ckpt"),
        (["--trainer.callbacks", "EarlyStoping"], "Did you mean EarlyStopping?"),
        (["--batch_size", 4], "Did you mean data.global_batch_size?"),
        (["--data.val", "{class_path: pretrain.formulas.VisualAtom, init_args: {classes: 6, seed: 1}}"], "-seed1"),
        (["--data.augment.repeats", 6], "over half"),
        (["--config", "nothing.yaml"], "does not exist"),
        (["--run_dir", "shards/part-000.tar/run"], "is a file"),
        (["--trainer.devices", 3, "--data.train", "empty"], "is empty"),
    ],
)
def test_bad_input_is_refused_once_and_leaves_nothing(arguments, message, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "photos/train").mkdir(parents=True)
    write_shards(tmp_path / "shards", *numbered_images(9, classes=9), 9)
    output = refusal("fit", *TINY, "--run_dir", "run", *arguments)
    assert message in output
    assert output.count("error: ") == 1
    assert not Path("run").exists()


def test_an_unwritable_run_folder_is_refused(tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    command = [*as_plain_user(), *PRETRAIN, "fit", *TINY, "--run_dir", "locked/run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert f"cannot write to {tmp_path}/locked" in done.stderr


def test_a_validation_set_that_cannot_be_read_costs_no_training(tmp_path):
    for split in ("train", "val"):
        write_folders(tmp_path / split, *numbered_images(20))
    for image in Path("val").rglob("*.png"):
        image.write_text("<html>")
    flags = ["--run_dir", "run", "--data.train", "train", "--data.val", "val", "--trainer.val_check_interval", 12]
    assert "none of the images to score" in refusal("fit", *TINY, *flags)
    shutil.copytree("train", "val", dirs_exist_ok=True)
    assert "continues from step 12" in pretrain("fit", *TINY, *flags).output
    assert result("run")["val_samples"] == 20


def test_the_config_of_a_copied_run_means_the_copy(tiny_run):
    shutil.copytree(tiny_run, "copy")
    pretrain("fit", "--config", "copy/config.yaml", "--trainer.max_steps", 13)
    assert (result("copy")["step"], result(tiny_run)["step"]) == (13, 12)


def test_a_dry_run_plans_for_512_gpus_that_it_cannot_see(tmp_path):
    gpus = ["--trainer.accelerator", "gpu", "--trainer.devices", 4, "--trainer.num_nodes", 128]
    config = ["--config", ROOT / "configs/visualatom-21k.yaml", "--model.arch_kwargs.depth", 1]
    output = pretrain("fit", *config, *gpus, "--dry_run", env={"CUDA_VISIBLE_DEVICES": ""}).output
    for fact in ("512 ranks on 128 nodes", "8,192 = 512 ranks x 1 micro-batch x 16", "230,670 = 90 epochs x 2,563"):
        assert fact in output
    assert "21,000,000 images in 21,000 classes" in output
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_a_bar_with_speed_and_time_left():
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen([*PRETRAIN, "fit", *TINY, "--run_dir", "run"], stdout=terminal, env=env)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("━", "step 12/12", "images/s", "left"))
