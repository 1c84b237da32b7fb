"""finish_by: campaign."""

import json
from pathlib import Path

import pytest

from pretrain.campaign.table import Run, Table
from pretrain.campaign.timing import timing_of
from tests.commands import ROOT, events, pretrain, refusal, result
from tests.training.clocks import Clock

HOUR = 3600


def table_of(*runs, budget=4):
    return Table({run.name: run for run in runs}, budget, end=24 * HOUR, stop_before=0, poll_every=0)


def tune(name, hours=None, parent="a"):
    return Run(name, parent=parent, gpus=2, takes=hours and hours * HOUR)


@pytest.mark.parametrize(
    ("fine_tunes", "hours", "guessed"),
    [
        ([], 24, []),
        ([tune("b", 2), tune("c", 1)], 22, []),
        ([tune(name, 2) for name in "bcde"], 20, []),
        ([tune("b", 2), tune("c", 1, parent="b")], 21, []),
        ([tune("b")], 21.6, ["b"]),
        ([tune("b", 30)], 12, []),
    ],
    ids=["none", "side by side", "in two turns", "a chain", "unknown", "too long"],
)
def test_a_pre_training_leaves_time_for_its_fine_tunes(fine_tunes, hours, guessed):
    table = table_of(run := Run("a", gpus=4), *fine_tunes)
    assert timing_of(table, run, 0, 0, None) == (pytest.approx(hours * HOUR), guessed)


def test_a_later_job_keeps_the_moment_unless_that_has_passed():
    table = table_of(run := Run("a", gpus=4), tune("b", 4))
    assert timing_of(table, run, 0, 19 * HOUR, 20 * HOUR).finish_by == 20 * HOUR
    assert timing_of(table, run, 0, 21 * HOUR, 20 * HOUR).finish_by == 22.5 * HOUR


@pytest.mark.slow
def test_only_a_run_that_opts_in_is_cut_and_retry_takes_it_into_the_next_window():
    def run_campaign(end):
        clock = {"class_path": f"{Clock.__module__}.Clock"}
        timed = {"trainer.max_steps": 100, "finish_by": "campaign", "trainer.callbacks": [clock]}
        rows = [{"name": "a", "overrides": timed}, {"name": "b", "from": "a", "takes": "15m"}]
        defaults = {"gpus": 0, "config": str(ROOT / "tests/tiny.yaml"), "overrides": {"job.check_nodes": False}}
        table = {"site": "local", "gpu_budget": 1, "poll_every": "0.5s", "folder": "runs", "defaults": defaults}
        Path("t.yaml").write_text(json.dumps(table | {"end": end, "runs": rows}))
        env = {"PRETRAIN_IMAGE": "", "PYTHONPATH": f"{ROOT / 'src'}:{ROOT}"}
        return pretrain("campaign", "run", "t.yaml", "--quick", env=env).output

    output, last = run_campaign("1h"), result("runs/a")["step"]
    assert 30 < last < 38  # of the hour, stop_before takes 5 minutes, and the fine-tune with its start 17.5
    assert f"a: cut to {last} of 100 steps" in output
    assert "finish_by" not in result("runs/a+b")
    assert events("runs/a+b", "attempt_start")[0]["first_weights"]["step"] == last
    assert "finished (cut)" in run_campaign("5h")
    assert "none of those runs" in refusal("campaign", "retry", "t.yaml")
    pretrain("campaign", "retry", "t.yaml", "a")
    assert "cut" not in run_campaign("5h").rpartition("last incident")[2]
    assert (result("runs/a")["step"], events("runs/a+b", "attempt_start")[0]["first_weights"]["step"]) == (100, 100)
