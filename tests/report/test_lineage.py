"""Each result stands beside the settings that its weights saw, whatever became of their run."""

import os
import shutil

import pytest

from tests.report.folders import event, fine_tune, lengthened, results_of, run, start, training, write

FIRST = {"model.lr": 0.0015, "trainer.max_steps": 100}


def seen_by(name, *keys, path="runs"):
    (row,) = (row for row in results_of(path).rows if name in [each.run.name for each in row.fine_tunes])
    return (os.path.basename(row.name), *(row.recipe.get(key) for key in keys or ["model.lr"]))


def record(step=100, saved=100):
    return {"first_weights": start(step, 0, FIRST) | {"saved": saved}}


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("parent", "step"), [("a", "last"), ("a", "best"), ("a", 100), ("a/checkpoints/last.ckpt", "last")]
)
def test_a_parent_that_was_lengthened_since_shows_as_it_was(recorded, parent, step):
    run("runs/a", settings=FIRST)
    fine_tune("runs/early", f"runs/{parent}", settings={"model.init_from_step": step}, **record() if recorded else {})
    lengthened("runs/a", {"model.lr": 5e-4})
    fine_tune("runs/late", "runs/a", time=700)
    keys = ("model.lr", "trainer.max_steps", "earlier")
    assert seen_by("early", *keys) == ("a (step 100)", 0.0015, 100, None)
    assert seen_by("late", *keys) == ("a", 5e-4, 150, "lr 0.0015, max_steps 100 until step 100")


def test_a_run_that_changed_on_the_way_is_no_seed_of_one_that_did_not():
    run("runs/a", settings=FIRST)
    lengthened("runs/a", {"model.lr": 5e-4})
    run("runs/b", settings={"model.lr": 5e-4, "trainer.max_steps": 150, "seed_everything": 2})
    assert results_of("runs").settings == {"earlier": ["lr 0.0015, max_steps 100 until step 100", "none"]}


@pytest.mark.parametrize("successor", [None, 1000])
def test_of_a_deleted_or_replaced_parent_only_what_was_recorded_is_shown(successor):
    fine_tune("runs/new", "runs/a", **record())
    fine_tune("runs/old", "runs/a")
    if successor:
        run("runs/a", time=successor)
    assert (seen_by("new"), seen_by("old")) == (("a (step 100)", 0.0015), ("a", None))
    assert "the settings of those weights are not known" in results_of("runs").notes[-1]


def test_an_older_run_that_was_moved_into_the_parents_place_does_not_pass_for_it():
    run("runs/a", settings=FIRST)
    run("runs/b", time=10)
    fine_tune("runs/new", "runs/a", time=50, **record())  # on a node whose clock is behind
    fine_tune("runs/old", "runs/a")
    shutil.move("runs/a", "runs/moved")
    shutil.move("runs/b", "runs/a")
    assert seen_by("new") == seen_by("old") == ("moved", 0.0015)
    shutil.rmtree("runs/moved")
    assert seen_by("new") == ("a (step 100)", 0.0015)
    assert "though it trained elsewhere" in results_of("runs").notes[-1]


def test_a_checkpoint_that_was_rolled_back_since_is_not_the_one_that_took_its_place():
    here = {"run_dir": os.path.abspath("runs/a")}
    again = [start(50, 300, here), *training(50, 100, 300), event("attempt_end", 100, 350, outcome="finished")]
    write("runs/a", [start(0, 0, here | FIRST), *training(0, 100, 0), *again])
    fine_tune("runs/tuned", "runs/a")
    assert seen_by("tuned") == ("a (step 100, since rolled back)", 0.0015)


def test_a_save_during_an_old_runs_start_leaves_open_what_differs():
    run("runs/a", settings=FIRST)
    lengthened("runs/a", {"model.lr": 5e-4})
    fine_tune("runs/tuned", "runs/a", time=560, command_started=540)
    assert seen_by("tuned", "model.lr", "model.arch") == ("a (step 100 to 150)", "not known", "vit")


def test_forks_and_later_stages_keep_what_came_before_them():
    run("runs/a", settings=FIRST)
    fine_tune("runs/tuned", "runs/a", settings={"model.lr": 0.1})
    fine_tune("runs/second", "runs/tuned", time=350)
    lengthened("runs/a", {"model.lr": 5e-4})
    tuning = {"model.init_from": os.path.abspath("runs/a"), "data.train": "/sets/cifar/train", "model.lr": 0.2}
    lengthened("runs/tuned", tuning)
    fork = tuning | {"ckpt_path": os.path.abspath("runs/tuned/checkpoints/step-00000050.ckpt")}
    write("runs/fork", [start(50, 900, fork, changes=["model.lr: 0.1 -> 0.2", "data.num_workers: 1 -> 2"])])
    assert seen_by("fork") == ("a (step 100)", 0.0015)
    recipes = {each.run.name: each.recipe for row in results_of("runs").rows for each in row.fine_tunes}
    assert (recipes["fork"]["earlier"], recipes["second"]["model.lr of stage 1"]) == ("lr 0.1 until step 50", 0.1)
    shutil.rmtree("runs/tuned")
    assert seen_by("fork") == ("a", None)
