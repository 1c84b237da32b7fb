from dataclasses import replace

import pytest

from pretrain.errors import InputError
from pretrain.recovery.history import History, PastAttempt, Recipe, Saved
from pretrain.recovery.policy import Attempt, next_attempt
from pretrain.settings.keys import flat_values
from pretrain.settings.schema import Settings


def recipe(changed=(), steps=100, train="t", val="v"):
    return Recipe({**flat_values(Settings()), "data.train": "/a", "data.val": "/v", **dict(changed)}, steps, train, val)


def past(step, outcome=None, **more):
    return History([PastAttempt(recipe(), 0, step, outcome, **more)])


def after(wanted, step=40, outcome=None):
    return next_attempt(wanted, past(step, outcome), Saved("c", step, recipe(), {"top1": 5}), {})


def test_a_run_starts_continues_and_is_finished():
    assert next_attempt(recipe(), History(), None, {}) == Attempt()
    assert after(recipe()) == Attempt(2, Saved("c", 40, recipe(), {"top1": 5}))
    assert after(recipe(), step=100).finished
    assert after(recipe(), outcome="finished").finished  # ended early by a callback


def test_anything_may_change_before_the_first_checkpoint():
    assert next_attempt(recipe({"model.arch": "b"}), past(9), None, {}) == Attempt(2)


def test_changes_are_listed_and_moved_data_is_the_same_data():
    changes = after(recipe({"model.lr": 0.5, "data.train": "/b", "run_dir": "/moved"})).changes
    assert changes == ["model.lr: 0.001 -> 0.5", 'data.train: "/a" -> "/b"']


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (recipe({"data.global_batch_size": 8}), "data.global_batch_size: 1024 -> 8"),
        (recipe({"seed_everything": 1}), "seed_everything"),
        (recipe(train="other"), "data.train: the data itself has changed"),
        (recipe(steps=30), "cannot end at step 30"),
    ],
)
def test_changes_that_would_spoil_the_run_are_refused_by_name(wanted, message):
    with pytest.raises(InputError, match=message):
        after(wanted)


def test_a_finished_run_can_be_lengthened_but_does_not_pass_for_another_recipe():
    assert after(recipe(steps=200), 100, "finished").first_step == 100
    assert after(recipe({"trainer.devices": 2}), 100, "finished").finished
    with pytest.raises(InputError, match=r"model\.lr"):
        after(recipe({"model.lr": 0.5}), 100, "finished")


def test_a_finished_run_whose_checkpoints_were_removed_does_not_start_over():
    assert next_attempt(recipe(), past(100, "finished"), None, {}).finished


def test_another_validation_set_forgets_the_best_score():
    assert after(recipe(val="other")).start.scores == {}


def test_other_images_under_the_same_names_are_other_data_but_a_few_mended_ones_are_not():
    def sampled(key="data.train", others=0, text="x y", first=0):
        checksums = {str(at): text if at < others else "pixels file" for at in range(first, 128)}
        return replace(recipe(), image_checksums={key: checksums})

    def resumed(then, now, step=40):
        return next_attempt(now, past(step), Saved("c", step, then, {"top1": 5}), {})

    with pytest.raises(InputError, match=r"data\.train: the data itself"):
        resumed(sampled(), sampled(others=4))
    assert resumed(sampled(), sampled(others=3)).start.scores
    assert resumed(sampled(first=100), sampled(others=100)).start.scores  # those were unreadable
    assert resumed(sampled(), sampled(others=128, text="pixels retagged")).start.scores
    assert resumed(recipe(), sampled()).start.scores
    assert not resumed(sampled("data.val"), sampled("data.val", 128)).start.scores
    with pytest.raises(InputError, match=r"finished.*\n.*data\.val"):
        resumed(sampled("data.val"), sampled("data.val", 128), step=100)


def test_the_best_is_chosen_anew_when_another_score_is_monitored_but_a_finished_run_keeps_its_own():
    def resumed(wanted, step=40):
        then = replace(recipe({"metrics": {"f1": "a.Macro"}}), monitor="f1")
        return next_attempt(wanted, past(step), Saved("c", step, then, scores), {})

    scores = {"f1": 5, "best_f1": 7, "best_step": 20}
    more_metrics = replace(recipe({"metrics": {"f1": {"class_path": "a.Macro"}, "map": "a.Map"}}), monitor="f1")
    assert resumed(more_metrics).start.scores == scores
    for wanted in (replace(more_metrics, monitor="map"), replace(recipe({"metrics": {"f1": "a.Micro"}}), monitor="f1")):
        assert resumed(wanted).start.scores == {"f1": 5}
        assert f"chosen anew by {wanted.monitor}" in resumed(wanted).changes[-1]
        finished = resumed(wanted, step=100)
        assert (finished.finished, finished.start.scores) == (True, scores)
        assert "only if you train for more steps" in finished.changes[-1]
