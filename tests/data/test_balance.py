"""Classes of unequal size."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.class_weight import compute_class_weight

from pretrain.data.balance import BalancedOrder, class_weights
from pretrain.data.order import SampleOrder
from pretrain.objectives import Classify
from pretrain.recovery.divergence import LossHistory, collapse_in
from pretrain.settings.schema import Settings
from tests.commands import TINY, fit, result, weight_gap
from tests.faults import fault
from tests.labelled import Tagged, Uneven, source_flags

UNEVEN = [*source_flags("data.train", "Uneven"), "--data.held_out_share", 0.3]


@given(st.integers(14, 70), st.integers(1, 12), st.integers(0, 99))
def test_every_class_and_every_image_of_a_class_is_drawn_equally_often(images, batch_size, seed):
    source = Uneven(images)
    order, labels = BalancedOrder.of(SampleOrder(images, batch_size, 3, seed), source), source.labels()
    steps = [order.indices(step, np.arange(batch_size)) for step in range(30)]
    drawn = np.bincount(np.concatenate(steps), minlength=images)
    assert np.ptp([drawn[labels == label].sum() for label in set(labels)]) <= 1
    assert all(np.ptp(drawn[labels == label]) <= 1 for label in set(labels))
    assert [order.indices(17, np.array([at]))[0] for at in range(batch_size)] == steps[17].tolist()


def test_balanced_batches_follow_the_seed_and_keep_their_repeats():
    def batch(seed, repeats=1):
        return BalancedOrder.of(SampleOrder(60, 12, 5, seed, repeats), Uneven()).indices(9, np.arange(12)).tolist()

    assert batch(42) == [9, 17, 12, 38, 10, 34, 18, 37, 57, 30, 19, 32] != batch(43)  # a resumed run depends on it
    assert sorted(Counter(batch(42, repeats=3)).values()) == [3] * 4


def weighted(weights, is_multi_label=False):
    objective = Classify(torch.nn.Identity(), Settings())
    objective.is_multi_label = is_multi_label
    objective.weigh_classes(torch.tensor(weights))
    return objective


def test_a_mixed_image_has_the_weighted_losses_of_its_two_classes():
    weights, logits = class_weights(Uneven(), 4), torch.randn(2, 4, generator=torch.Generator().manual_seed(0))
    assert weights == pytest.approx(compute_class_weight("balanced", classes=np.arange(4), y=Uneven().labels()))
    targets = torch.tensor([[0.7, 0, 0, 0.3], [0, 1, 0, 0]])
    parts = [(0, 0, 0.7), (0, 3, 0.3), (1, 1, 1)]
    wanted = sum(s * weights[c] * F.cross_entropy(logits[r], torch.tensor(c), label_smoothing=0.1) for r, c, s in parts)
    assert weighted(weights).summed_loss(logits, targets) == pytest.approx(wanted)


@pytest.mark.parametrize(("shares", "batch"), [([0.99, 0.01], 64), (1 / np.arange(1, 101) ** 2, 8)])
def test_the_guard_tells_the_swings_of_a_weighted_loss_from_a_divergence(shares, batch):
    shares = np.divide(shares, np.sum(shares))
    weights = 1 / len(shares) / shares

    def explodes(seed, growth):
        history, draws = LossHistory(), np.random.default_rng(seed)
        history.let_rise_to(weighted(weights).chance_loss)
        for step, heaviness in enumerate(draws.choice(weights, (300, batch), p=shares).mean(1), 1):
            history.record(step, heaviness * np.log(len(shares)) * (growth if step > 150 else 1), skipped=False)
            if history.explosion(50, at_end=step == 300):
                return True
        return False

    assert not any(explodes(seed, 0.8) for seed in range(40))
    assert all(explodes(seed, 1000) for seed in range(5))


def test_with_several_labels_having_a_class_and_lacking_it_weigh_the_same():
    source, logits = Tagged(), torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
    truth = torch.tensor([[at in source.label_set(index) for at in range(4)] for index in range(60)])
    each = F.binary_cross_entropy_with_logits(logits, truth * 0.9 + 0.025, reduction="none")
    means = [each[truth[:, at] == side, at].mean() for at in range(4) for side in (False, True)]
    loss = weighted(class_weights(source, 4), is_multi_label=True).summed_loss(logits, truth.float())
    assert loss / 60 == pytest.approx(np.mean(means))


def test_the_plan_warns_until_its_advice_is_followed(says):
    plan = says("fit", *TINY, *UNEVEN)
    assert "imbalanced: <b>cat</b> has 25 training images (61%), and emu has 4" in plan
    advice = plan.partition("If all classes matter, add ")[2].splitlines()[0].split()
    assert "imbalanced" not in says("fit", *TINY, *UNEVEN, *advice)


def test_the_plan_warns_of_an_early_stop_that_waits_for_the_worst_score(says):
    def plan(arguments):
        return says(
            "fit", *TINY, *UNEVEN, "--trainer.callbacks", f"{{class_path: EarlyStopping, init_args: {arguments}}}"
        )

    assert "looks for the worst macro_f1. Give it mode: max" in plan("{monitor: macro_f1}")
    assert "the worst" not in plan("{monitor: val_loss}")


def test_what_cannot_be_honoured_is_refused(says):
    assert "built-in loss" in says("fit", "--config", "smoke-mae", "--data.balance", "weight", expect=2)
    assert "several labels per image" in says("fit", *TINY, *UNEVEN, *source_flags("data.val", "Tagged"), expect=2)
    assert "one label per image" in says("fit", *TINY, *source_flags("probe.train", "Tagged"), expect=2)
    assert "no score top1" in says(
        "fit", *TINY, *source_flags("data.train", "Tagged"), "--checkpoint.monitor", "top1", expect=2
    )


def test_a_balanced_run_resumes_exactly_and_stops_early_by_a_balanced_score():
    stop = "{class_path: EarlyStopping, init_args: {monitor: macro_f1, mode: max, patience: 2, min_delta: 100}}"
    flags = [*UNEVEN, "--data.balance", "sample", "--checkpoint.monitor", "balanced_top1", "--trainer.max_steps", 40]
    flags += ["--checkpoint.every_steps", 3, "--trainer.callbacks", stop]
    said = fit("whole", *flags).output
    fit("killed", *flags, *fault("Crash", how="SIGKILL", step=8, times=1))
    assert weight_gap("whole", "killed") == 0
    assert (result("killed")["step"], result("killed")["majority_top1"]) == (12, pytest.approx(100 * 11 / 19))
    assert "always answering <b>cat</b> scores top-1 57.89%  balanced 25.00%" in said


def test_a_run_that_is_monitored_by_balanced_accuracy_may_not_end_at_chance():
    scores = {"top1": 68, "best_balanced_top1": 80, "val_classes": 4, "val_samples": 500, "val_loss": 9}
    assert "fell from 80.0% to 25.0%" in collapse_in(scores | {"balanced_top1": 25}, classes=10)
    assert not collapse_in(scores | {"balanced_top1": 60}, classes=10)


@pytest.mark.thorough
def test_the_tables_of_an_abandoned_step_do_not_pass_for_the_best():
    fit("run", *UNEVEN, "--checkpoint.monitor", "top5")  # which is always 100%, so the first stays the best
    stored = Path("run/validation/best/breakdown.json")
    fit("run", *UNEVEN, "--checkpoint.monitor", "top5", "--trainer.max_steps", 13)
    stored.write_text(stored.read_text().replace('"step": 4,', '"step": 8,'))
    fit("run", *UNEVEN, "--checkpoint.monitor", "top5", "--trainer.max_steps", 14)
    assert (result("run")["best_step"], list(stored.parent.iterdir())) == (4, [])
