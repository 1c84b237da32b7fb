import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pretrain.runs.scores import Monitored, describe_scores, tag_of


@given(st.lists(st.sampled_from([-2.0, 0.0, 1.5, 7.0, math.nan, math.inf]), min_size=1), st.booleans())
def test_the_best_is_the_first_of_the_best_finite_scores(values, higher_is_better):
    stored = {}
    for step, value in enumerate(values):
        stored = Monitored("error", higher_is_better).with_best({"error": value}, step, stored)
    best = (max if higher_is_better else min)(filter(math.isfinite, values), default=None)
    assert (stored.get("best_error"), stored.get("best_step")) == (best, None if best is None else values.index(best))
    assert stored["val_step"] == len(values) - 1


@pytest.mark.parametrize(
    ("scores", "text"),
    [
        (
            {"top1": 50, "top5": 90, "val_loss": 1, "ema_top1": 51, "ema_top5": 91, "ema_val_loss": 2},
            "top-1 50.00%  top-5 90.00%  loss 1.0000  EMA top-1 51.00%",
        ),
        ({"val_loss": 1, "ema_val_loss": 2, "best_val_loss": 0.5, "best_step": 3}, "loss 1.0000  EMA loss 2.0000"),
        ({"val_loss": 1, "interval_loss": 2e-7}, "interval_loss 2e-07  loss 1.0000"),
    ],
)
def test_any_scores_are_described(scores, text):
    assert describe_scores(scores | {"val_samples": 1000}) == f"{text}  on 1,000 images"


def test_a_metric_with_val_within_its_name_keeps_it_in_the_loggers():
    names = ["val_loss", "ema_val_loss", "top1", "retrieval_map"]
    assert list(map(tag_of, names)) == ["val/loss", "val/ema_loss", "val/top1", "val/retrieval_map"]
