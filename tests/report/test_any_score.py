"""Runs that monitor other scores than top-1, alone and among others."""

import csv
import io
import json
import os
from pathlib import Path

from pretrain.cli.main import main
from pretrain.report.page import as_page
from pretrain.report.tables import as_csv, as_markdown
from pretrain.runs.evaluations import Evaluation
from pretrain.runs.folder import RunFolder
from tests.report.folders import event, fine_tune, results_of, run, start, training, write

ROTATION = {"objective.class_path": "own.Rotation"}


def scored(name, monitor, halfway, last, settings=None, time=0, higher_is_better=False, **others):
    """It is validated at steps 50 and 100."""
    chosen = {"monitor": monitor, "higher_is_better": higher_is_better}
    events = [start(0, time, {"run_dir": os.path.abspath(name), **(settings or {})}, **chosen)]
    for step, value in ((50, halfway), (100, last)):
        events += training(step - 50, step, time + step - 50)
        events.append(event("validation", step, time + step, val_samples=9, **{monitor: value}, **others))
    best = (max if higher_is_better else min)(halfway, last or halfway)
    result = {monitor: last, f"best_{monitor}": best, "best_step": 50 if best == halfway else 100, **others}
    write(name, [*events, event("attempt_end", 100, time + 100, outcome="finished")], **chosen, **result)


def tuned_from(parent, **settings):
    return {"model.init_from": os.path.abspath(parent), "data.train": "/sets/cifar/train", **settings}


def cells():
    columns = results_of("runs").columns
    return {(row.name, each.heading): str(cell) for each in columns for row, cell in each.cells.items()}


def test_runs_without_top1_show_their_own_score_in_every_format(capsys):
    scored("runs/1", "val_loss", 0.25, 0.5, ROTATION)
    scored("runs/2", "val_loss", 0.75, 1.5, ROTATION | {"seed_everything": 2})
    scored("runs/3", "val_loss", 9, None, ROTATION | {"seed_everything": 3})
    assert cells() == {("1, 2, 3", "own val_loss"): "1 ± 0.70711 (0.5 ± 0.35355), n=2, 1 not finite"}
    results = results_of("runs")
    (row,) = csv.DictReader(io.StringIO(as_csv(results)))
    assert [float(row[f"own: val_loss: {each}"]) for each in ("last", "best", "n")] == [1, 0.5, 2]
    assert results.runs[0].curves["validation val_loss"].kept == [(50, 0.25), (100, 0.5)]
    assert "<figcaption>validation val_loss" in as_page(results)
    for text in (as_markdown(results), as_page(results)):
        assert ("Lower is better for val_loss" in text, "top-1" in text.lower()) == (True, False)
    assert main(["status", "runs/1", "--json"]) == main(["status", "runs/1"]) == 0
    line, headings, figures = capsys.readouterr().out.splitlines()
    wanted = {"monitor": "val_loss", "higher_is_better": False, "score": 0.5, "best_score": 0.25, "top1": None}
    assert json.loads(line).items() >= wanted.items()
    assert (headings.split()[4], figures.split()[4]) == ("val_loss", "0.5000")


def test_unlike_scores_never_share_a_column(capsys):
    run("runs/a")
    scored("runs/b", "val_loss", 1, 2, ROTATION)
    scored("runs/c", "val_loss", 3, 4, {"objective.class_path": "own.Jigsaw"})
    for seed, average in enumerate(("macro", "micro")):
        metrics = {"f1": {"class_path": "own.F1", "init_args": {"average": average}}}
        settings = tuned_from("runs/a", metrics=metrics, seed_everything=seed)
        scored(f"runs/{average}", "top1", 70, 80 + 2 * seed, settings, 200, True, f1=seed + 0.5, top5=99)
    assert cells() == {
        ("a", "own top-1"): "50.00 (51.00)",
        ("b", "own val_loss (objective.class_path own.Rotation)"): "2 (1)",
        ("c", "own val_loss (objective.class_path own.Jigsaw)"): "4 (3)",
        ("a", "cifar"): "81.00 ± 1.41 (81.00 ± 1.41), n=2",
        ("a", "cifar: f1 (metric.average macro)"): "0.5",
        ("a", "cifar: f1 (metric.average micro)"): "1.5",
    }
    assert results_of("runs").settings == {"objective.class_path": ["none", "own.Rotation", "own.Jigsaw"]}
    assert main(["status", "runs"]) == 0
    table = capsys.readouterr().out
    assert all(each in table for each in (" score ", "top-1 50.00%", "val_loss 2.0000"))


def test_the_lowest_leads_where_lower_is_better_and_bests_by_different_scores_are_not_pooled():
    run("runs/a")
    run("runs/b", settings={"model.lr": 0.5})
    scored("runs/a1", "val_loss", 1, 2, tuned_from("runs/a"), 200, top1=60)
    scored("runs/b1", "val_loss", 1, 3, tuned_from("runs/b"), 200, top1=70)
    fine_tune("runs/b2", "runs/b", 72, {"seed_everything": 2})
    leaders = {each.heading: each.leading_mean for each in results_of("runs").columns}
    assert leaders == {"own top-1": None, "cifar: val_loss": 2, "cifar": 71}
    assert cells()["b", "cifar"] == "71.00 ± 1.41, n=2"


def test_the_best_checkpoint_and_test_scores_follow_the_monitored_score():
    scored("runs/a", "val_loss", 1, 2, ROTATION | {"metrics": {"error": "own.Error"}})
    fine_tune("runs/tuned", "runs/a", settings={"model.init_from_step": "best"})
    scores = {"val_loss": 1.25, "error": 3e-6, "val_samples": 9}
    Evaluation("/sets/x/test", "f", None, "best", 50, 50, False, {}, scores, 900).keep_in(RunFolder("runs/a"))
    assert cells() == {
        ("a", "own val_loss"): "2 (1)",
        ("a (best val_loss)", "cifar"): "80.00 (81.00)",
        ("a", "own: test on x/test (best val_loss): error"): "3e-06",
        ("a", "own: test on x/test (best val_loss): val_loss"): "1.25",
    }
    row = next(csv.DictReader(io.StringIO(as_csv(results_of("runs")))))
    assert float(row["own: test on x/test (best val_loss): error: mean"]) == 3e-6


def test_settings_that_name_classes_are_shown_down_to_their_arguments():
    for name, width in (("a", 8), ("b", 16)):
        run(f"runs/{name}", settings={"model.arch": {"class_path": "own.Net", "init_args": {"width": width}}})
    run("runs/c", settings={"model.optimizer": {"class_path": "torch.optim.RAdam"}})
    fine_tune("runs/tuned", "runs/a", settings={"model.arch": {"class_path": "own.Net", "init_args": {"width": 8}}})
    results = results_of("runs")
    assert results.settings == {
        "model.arch": ["own.Net", "own.Net", "vit"],
        "model.arch.width": [8, 16, ""],
        "model.optimizer": ["adamw", "adamw", "torch.optim.RAdam"],
    }
    assert "own.Net" in as_page(results)


def test_a_campaign_tells_the_monitored_score(capsys):
    own = {"model.arch": "vit", "data.train": "visualatom-1k", "seed_everything": 1, "checkpoint.monitor": "val_loss"}
    scored("runs/a", "val_loss", 0.25, 0.5, own)
    table = {"site": "local", "gpu_budget": 1, "folder": "runs", "runs": [{"name": "a", "overrides": own}]}
    Path("t.yaml").write_text(json.dumps(table))
    assert main(["campaign", "run", "t.yaml", "--quick"]) == 0
    said = capsys.readouterr().out
    assert ("finished with val_loss 0.5000" in said, "top-1" in said) == (True, False)
