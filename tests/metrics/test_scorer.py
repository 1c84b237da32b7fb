import pytest
import torch

from pretrain.errors import InputError
from pretrain.metrics.accuracy import TopK
from pretrain.metrics.scorer import Scorer, directions_of, monitored_among
from pretrain.objectives import Batch


def test_scores_count_what_they_say():
    scorer, logits = Scorer({"top1": TopK(1), "top5": TopK(5)}, torch.device("cpu")), torch.arange(8.0).repeat(4, 1)
    labels = torch.tensor([7, 3, 2, 7])
    loss = torch.nn.functional.cross_entropy(logits, labels)
    scorer.add(Batch(logits, labels, labels), logits, 4 * loss)
    scorer.add(Batch(logits, labels, labels, loss_weight=0), logits, loss)  # a rank's filler
    assert scorer.scores() == pytest.approx({"top1": 50, "top5": 75, "val_loss": loss.item(), "val_samples": 4})


def test_logits_with_a_nan_are_never_right():
    assert TopK(1)(torch.tensor([[torch.nan, 0], [1, 0]]), torch.tensor([0, 0])) == 50


def test_the_monitored_score_has_its_direction():
    directions = directions_of({"top1": TopK(1)}, has_average=True, built_in=())
    assert monitored_among(directions, "ema_top1") == ("ema_top1", True)
    assert monitored_among(directions, "val_loss") == ("val_loss", False)
    with pytest.raises(InputError, match="Did you mean top1"):
        monitored_among(directions, "top_1")
