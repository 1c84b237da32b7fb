import json
import os
import shutil
from pathlib import Path

import pytest

from pretrain.campaign.checks import Checker
from pretrain.campaign.file_reader import sound_table
from pretrain.campaign.mismatches import Comparison
from pretrain.campaign.state import State
from pretrain.campaign.status import lines_of, status_text
from pretrain.campaign.table import CampaignPaths, Site
from tests.report.folders import COLLAPSED, DEFAULTS, run, unlabelled

PATHS = {"objective.teacher": "big", "probe.train": "pets/train", "probe.val": "pets/val"}
STUDENT = DEFAULTS | {"objective.name": "distill", "data.augment.mix_prob": 0.0} | PATHS


def table_of(**rows):
    runs = [{"name": name, "overrides": overrides} for name, overrides in rows.items()]
    Path("t.yaml").write_text(json.dumps({"site": "local", "gpu_budget": 1, "folder": "runs", "runs": runs}))
    paths = CampaignPaths("t.yaml")
    return paths, sound_table(paths, paths.read_file(), lambda _: Site())


def finished_student(**options):
    for path in (*PATHS.values(), "other", "cars"):
        Path(path).mkdir(parents=True)
    unlabelled("runs/a", STUDENT | {key: os.path.abspath(path) for key, path in PATHS.items()}, **options)


def line_with(changes):
    paths, table = table_of(a=STUDENT | changes)
    return lines_of(paths, State(table, 0))[0]


def test_teacher_and_probe_may_move_with_the_campaign_or_alone(tmp_path_factory, monkeypatch):
    finished_student()
    monkeypatch.chdir(shutil.move(os.getcwd(), tmp_path_factory.mktemp("moved")))
    assert line_with({}).comparison == Comparison(is_finished=True)
    shutil.move("big", "large")
    shutil.move("pets", "fast/pets")
    line = line_with({"objective.teacher": "large", "probe.train": "fast/pets/train", "probe.val": "fast/pets/val"})
    assert (line.state, len(line.comparison.warnings)) == ("finished", 3)


@pytest.mark.parametrize("changes", [{"objective.teacher": "other"}, {"probe.val": "cars"}, {"probe.neighbours": 5}])
def test_another_teacher_or_probe_is_a_mismatch(changes):
    finished_student()
    line = line_with(changes)
    assert (line.state, line.status.score) == ("mismatch", None)
    assert f"holds a run with {next(iter(changes))}" in line.incident


def test_a_probe_that_is_added_to_a_finished_run_is_only_a_warning():
    run("runs/a")
    paths, table = table_of(a=DEFAULTS | {"probe.train": "pets", "probe.neighbours": 5})
    (line,) = lines_of(paths, State(table, 0))
    assert line.state == "finished"
    assert line.comparison.warnings == ['it was trained with probe.train null (the row has "pets")']


@pytest.mark.parametrize("teacher", ["runs/big", "runs/big/config.yaml"])
def test_a_teacher_that_is_another_row_must_have_finished(teacher):
    paths, table = table_of(big=DEFAULTS, a=DEFAULTS | {"objective.name": "distill", "objective.teacher": teacher})
    (problem,) = Checker(paths, table).of_run(table.runs["a"])
    assert problem.endswith("Add this row once big has finished.")
    run("runs/big")
    assert list(Checker(paths, table).of_run(table.runs["a"])) == []


def test_status_names_a_collapse():
    finished_student(collapse=COLLAPSED)
    paths, table = table_of(a=STUDENT)
    text = status_text(state := State(table, 0), lines_of(paths, state), 0, None)
    assert (text.count("finished (collapsed)"), f"a: {COLLAPSED}" in text) == (2, True)
