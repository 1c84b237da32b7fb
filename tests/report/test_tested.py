import csv
import io
from pathlib import Path

from pretrain.report.page import as_page
from pretrain.report.tables import as_csv, as_markdown
from pretrain.runs.evaluations import Evaluation
from pretrain.runs.folder import RunFolder
from tests.report.folders import event, fine_tune, results_of, run, start, training, write


def keep(name, top1, saved=300, step=100, data="/sets/cifar/test", fingerprint="f", checkpoint="last", **scores):
    test = Evaluation(data, fingerprint, None, checkpoint, step, saved, False, {}, {"top1": top1, **scores}, 1000)
    return test.keep_in(RunFolder(name))


def shown(*paths):
    results = results_of(*paths)
    return {column.heading: str(column.cell(results.rows[0])) for column in results.columns if column.test}


def test_test_scores_are_pooled_over_seeds_and_never_over_sets():
    run("runs/a")
    for seed in (1, 2, 3):
        fine_tune(f"runs/{seed}", "runs/a", settings={"seed_everything": seed})
    keep("runs/1", 10)
    keep("runs/1", 71)
    keep("runs/2", 73)
    keep("runs/1", 40, data="/sets/cifar/fog")
    keep("runs/1", 41, data="/sets/cifar/fog", fingerprint="g")
    keep("runs/a", 5, saved=100, data="/sets/old/c/1")
    keep("runs/a", 6, saved=100, data="/sets/new/c/1")
    assert shown("runs") == {
        "own: test on new/c/1": "6.00",
        "own: test on old/c/1": "5.00",
        "cifar: test on cifar/fog, fingerprint f": "40.00, n=1, 2 not tested",
        "cifar: test on cifar/fog, fingerprint g": "41.00, n=1, 2 not tested",
        "cifar: test on cifar/test": "72.00 ± 1.41, n=2, 1 not tested",
    }
    results = results_of("runs")
    assert all(
        "72.00 ± 1.41" in text and "test on cifar/test" in text for text in (as_markdown(results), as_page(results))
    )
    (row,) = csv.DictReader(io.StringIO(as_csv(results)))
    assert [float(row[f"cifar: test on cifar/test: {each}"]) for each in ("top-1", "sd", "n")] == [72, 1.4142, 2]


def test_a_test_score_never_passes_for_that_of_other_weights():
    first = [start(0, 0), *training(0, 100, 0), event("attempt_end", 100, 100, outcome="finished")]
    lost = [start(100, 200, {"model.lr": 0.5}), *training(100, 150, 200)]
    again = [
        start(100, 300, {"model.lr": 0.5}),
        *training(100, 200, 300),
        event("attempt_end", 200, 400, outcome="finished"),
    ]
    write("runs/a", [*first, *lost, *again], best_step=150)
    keep("runs/a", 1, saved=100, checkpoint="best")
    keep("runs/a", 2, saved=250, step=150, checkpoint="best")
    keep("runs/a", 3, saved=350, step=150, checkpoint="best")
    keep("runs/a", 4, saved=400, step=200)
    keep("runs/a", 5, saved=400, step=200, val_unreadable=10)
    Path("runs/a/evaluations/x.json").write_text('{"format": 2}')
    Path("runs/a/evaluations/y.json").write_text("[")
    assert shown("runs") == {
        "own: test on cifar/test": "4.00",
        "own: test on cifar/test (without 10 unreadable)": "5.00",
        "own: test on cifar/test (best)": "3.00",
        "own: test on cifar/test (step 100, lr 0.001)": "1.00",
    }
    _, rolled_back, newer, damaged = results_of("runs").notes
    assert ("step 150" in rolled_back, "Upgrade" in newer, "unreadable" in damaged) == (True, True, True)
