"""A change that is not meant to alter training must leave this curve as it is."""

import pytest

from tests.commands import events, fit, result
from tests.training.probes import probe

# All of the recipe but dropout, whose draws differ between kinds of CPU.
RECIPE = [
    *("--model.drop_path", 0, "--model.arch_kwargs.proj_drop_rate", 0, "--model.lr", 0.01, "--model.weight_decay", 0.5),
    *("--trainer.gradient_clip_val", 3, "--trainer.max_steps", 24, "--data.micro_batch_size", 4),
]
LOSSES = [2.2597, 1.9116, 1.9946, 2.126, 1.8947, 1.8357, 1.851, 1.9143, 1.8851, 1.7787, 1.8377, 1.8193, 1.7964]
VALIDATION_LOSS = 1.8054
TOLERANCE = 3e-4  # another order of the sums moves a loss by under 1e-5, and a fifth less weight decay by 7e-4


def test_the_recipe_gives_the_stored_losses():
    fit("run", *RECIPE, *probe("FixedWeights"))
    losses = [event["loss"] for event in events("run", "metrics")]
    print([round(loss, 4) for loss in losses], result("run")["val_loss"])
    assert losses == pytest.approx(LOSSES, abs=TOLERANCE)
    assert result("run")["val_loss"] == pytest.approx(VALIDATION_LOSS, abs=TOLERANCE)
