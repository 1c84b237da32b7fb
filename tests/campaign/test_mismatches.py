import json
import os
import shutil
from pathlib import Path

import pytest

from pretrain.campaign.file_reader import sound_table
from pretrain.campaign.state import Entry, State
from pretrain.campaign.status import lines_of
from pretrain.campaign.table import CampaignPaths, Site
from pretrain.cli.main import main
from tests.commands import ROOT, fit
from tests.report.folders import fine_tune, lengthened, run, start

BASE = {"model.arch": "vit", "data.train": "visualatom-1k", "seed_everything": 1, "model.lr": 0.01}
INHERITED = {"model.arch_kwargs": {"depth": 2}, "data.image_size": 32}


def write_table(base=None, tuned=None):
    rows = [
        {"name": "a", "overrides": BASE | INHERITED | (base or {})},
        {"name": "b", "from": "a", "overrides": {"data.train": "pets/train", "seed_everything": 1} | (tuned or {})},
    ]
    Path("t.yaml").write_text(json.dumps({"site": "local", "gpu_budget": 1, "folder": "runs", "runs": rows}))


def lines(file="t.yaml", verdict=None):
    paths = CampaignPaths(file)
    table = sound_table(paths, paths.read_file(), lambda _: Site())
    return lines_of(paths, State(table, 0, entries={"a": Entry(verdict=verdict)}))


def states(verdict=None):
    return [(line.state, line.status.top1) for line in lines(verdict=verdict)]


@pytest.fixture(autouse=True)
def _finished():
    Path("pets/train").mkdir(parents=True)
    run("runs/a", 50, BASE | INHERITED)
    fine_tune("runs/a+b", "runs/a", 80, INHERITED | {"data.train": os.path.abspath("pets/train")})
    write_table()


@pytest.mark.parametrize("taken", [None, start(100, 0, BASE) | {"saved": 100}], ids=["0.1.0", "recorded"])
def test_runs_stay_their_rows_own_when_only_speed_or_place_changes(taken, tmp_path_factory, monkeypatch):
    shutil.rmtree("runs/a+b")
    fine_tune("runs/a+b", "runs/a", 80, INHERITED | {"data.train": os.path.abspath("pets/train")}, first_weights=taken)
    write_table({"data.num_workers": 7})
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("copy") / "lab"))
    assert states() == [("finished", 50), ("finished", 80)]
    assert [line.comparison.warnings for line in lines()] == [[], []]
    shutil.move("pets", "fast/pets")
    write_table(tuned={"data.train": "fast/pets/train"})
    shutil.rmtree("runs/a")
    assert states("finished")[1] == ("finished", 80)
    assert "is taken to be the same as fast/pets/train" in lines()[1].comparison.warnings[0]
    shutil.rmtree("fast")  # as in a container that was not given the data
    assert states("finished")[1] == ("finished", 80)
    assert [lines(verdict=each)[1].state for each in ("failed", None)] == ["mismatch"] * 2  # before and after a retry


@pytest.mark.parametrize(
    ("name", "content", "state"),
    [("cat/1.jpg", "a", "finished"), ("cat/1.jpg", "b", "mismatch"), ("dog/1.jpg", "a", "mismatch")],
)
def test_data_of_the_same_name_has_moved_only_if_it_is_a_copy(name, content, state):
    for path, text in {"pets/train/cat/1.jpg": "a", f"other/pets/train/{name}": content}.items():
        Path(path).parent.mkdir(parents=True)
        Path(path).write_text(text)
        Path(path).parent.with_name("0.jpg").touch()
    write_table(tuned={"data.train": "other/pets/train"})
    assert states()[1][0] == state


def test_what_a_run_has_measured_is_what_its_row_left_to_measure():
    measured = {"data.value_range": [0.0, 4095.0], "data.mean": [0.1] * 5, "data.std": [0.2] * 5}
    shutil.rmtree("runs")
    run("runs/a", 50, BASE | INHERITED | measured)
    for own, state in (("auto", "finished"), ([0, 4095], "finished"), ([0, 255], "mismatch"), (None, "mismatch")):
        overrides = {key: value for key, value in (BASE | INHERITED).items() if key not in measured}
        row = {"name": "a", "overrides": overrides | {"data.value_range": own}}
        Path("t.yaml").write_text(json.dumps({"site": "local", "gpu_budget": 1, "folder": "runs", "runs": [row]}))
        assert lines()[0].state == state


def test_a_real_fine_tune_may_move_but_not_drop_what_it_set_over_its_weights(tiny_run, monkeypatch):
    shutil.copytree(tiny_run, "lab/w")
    monkeypatch.chdir("lab")
    own = {
        "data.mean": [0.1, 0.2, 0.3],
        "model.arch_kwargs.qkv_bias": True,
        "model.init_from": "w",
        "trainer.max_steps": 1,
    }
    config = str(ROOT / "tests/tiny.yaml")
    fit("runs/a", *(f"--{key}={each}" for key, each in own.items()))
    monkeypatch.chdir(shutil.move("../lab", "../moved"))
    for dropped in ("data.mean", "model.arch_kwargs.qkv_bias", None):
        row = {"name": "a", "gpus": 0, "config": config, "overrides": {key: own[key] for key in own if key != dropped}}
        Path("t.yaml").write_text(json.dumps({"site": "local", "gpu_budget": 1, "folder": "runs", "runs": [row]}))
        assert lines()[0].state == ("mismatch" if dropped else "finished")
    assert main(["campaign", "check", "t.yaml"]) == 0


@pytest.mark.parametrize("edit", [{"model.lr": 0.05}, {"seed_everything": 2}, {"trainer.limit_val_batches": 2}])
def test_another_runs_score_is_neither_the_rows_nor_its_fine_tunes(edit, capsys):
    write_table(edit)
    assert states() == [("mismatch", None)] * 2
    for action in ("check", "run"):
        assert main(["campaign", action, "t.yaml", "--quick"]) == 2
        ((key, value),) = edit.items()
        said = capsys.readouterr().err
        assert all(each in said for each in (key, f"(the row has {value})", "give it a new name"))


@pytest.mark.parametrize("edit", [{"data.train": "cars/train"}, {"data.image_size": 64}, {"model.init_from_ema": True}])
def test_an_edited_fine_tune_leaves_its_parent_alone(edit):
    Path("cars/train").mkdir(parents=True)
    write_table(tuned=edit)
    assert states() == [("finished", 50), ("mismatch", None)]


@pytest.mark.parametrize(("folds", "state"), [([1, 2], ("finished", 80)), ([0, 2], ("mismatch", None))])
def test_a_table_is_compared_by_its_place_and_its_rows(folds, state):
    shutil.rmtree("runs/a+b")
    stored = {"table": os.path.abspath("t.csv"), "root": os.path.abspath("pets"), "split_values": "1,2"}
    fine_tune("runs/a+b", "runs/a", 80, INHERITED | {"data.train": stored})
    write_table(tuned={"data.train": "t.csv", "data.train.root": "pets", "data.train.split_values": folds})
    assert states()[1] == state


def test_a_fine_tune_is_not_its_rows_once_its_parent_has_gone_on_or_was_redone():
    lengthened("runs/a", BASE | INHERITED)
    write_table({"trainer.max_steps": 150})
    parent, child = lines()
    assert (parent.state, parent.comparison.warnings) == (
        "finished",
        ["it was trained with max_steps none until step 100"],
    )
    assert "a (step 100), which has been trained on since" in child.incident
    shutil.rmtree("runs/a")
    run("runs/a", 60, BASE | INHERITED | {"trainer.max_steps": 150}, time=900)
    assert states() == [("finished", 60), ("mismatch", None)]


def test_an_unfinished_run_with_other_settings_goes_on_with_a_warning_and_no_score(capsys):
    shutil.rmtree("runs")
    run("runs/a", 50, BASE | INHERITED | {"model.lr": 0.5}, until=50, status="stopped")
    assert states() == [("ready", None), ("waiting", None)]
    assert main(["campaign", "check", "t.yaml", "--quick"]) == 0
    assert "; 1 warning\nwarning: t.yaml:1: a: its folder holds a run with model.lr 0.5" in capsys.readouterr().out
