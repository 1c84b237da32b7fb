import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pretrain.training.logging.tensorboard import RunBoard, add_mark, add_sheet
from tests.commands import wait_for
from tests.training.board import accumulated, tensorboard


def attempt(first_step, last_step, marks):
    board = RunBoard(Path("logs/watched"), first_step)
    board.open()
    board.log_hyperparams({"model.lr": 0.5, "model.frozen": ["head"], "data.val": None})
    for number, (step, text) in enumerate(marks):
        add_mark(board.experiment, number, text, step)
    for step in range(first_step + 1, last_step + 1):
        board.log_metrics({"loss": first_step, **({"top1": 1} if step % 2 == 0 else {}), f"only_{step}": 1}, step)
    board.experiment.add_text("skipped", "NaN", last_step)
    board.save()


@pytest.mark.parametrize("is_fast", [True, False])
def test_tensorboard_shows_each_mark_once_and_nothing_that_was_rolled_back(is_fast):
    marks = [(2, "diagnosis"), (2, "promotion"), (6, "rollback"), (4, "restart")]
    attempt(0, 6, marks[:3])
    with tensorboard("logs", is_fast) as board:
        wait_for(lambda: "only_6" in board.curves("watched"), 60, 0.2)
        attempt(3, 4, marks[:3])
        attempt(2, 3, marks)
        shutil.move(shutil.copytree("logs/watched", "opened_later"), "logs")
        curves = {"loss": [(1, 0), (2, 0), (3, 2)], "top1": [(2, 1)], **{f"only_{at}": [(at, 1)] for at in (1, 2, 3)}}
        for run in ("watched", "opened_later"):
            wait_for(lambda run=run: (3, "NaN") in board.marks(run), 60, 0.2)
            assert (board.curves(run), board.marks(run)) == (curves, sorted([*marks, (3, "NaN")]))
        shown = next(iter(board.hparams().values()))
        assert (shown["hparams"]["model.lr"], shown["hparams"]["model.frozen"]) == (0.5, "['head']")
        assert "top1" in [each["name"]["tag"] for each in shown["metricValues"]]


def test_a_large_sheet_keeps_its_size_and_colours():
    board = RunBoard(Path("logs"), 0)
    board.open()
    add_sheet(
        board.experiment, "sheet", torch.tensor([200, 90, 10], dtype=torch.uint8).view(3, 1, 1).expand(3, 400, 900), 1
    )
    board.save()
    (stored,) = accumulated("logs").Images("sheet")
    pixels = np.array(Image.open(io.BytesIO(stored.encoded_image_string)))
    assert pixels.shape == (stored.height, stored.width, 3) == (400, 900, 3)
    assert np.abs(pixels - np.array([200, 90, 10])).max() <= 3
