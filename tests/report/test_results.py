import csv
import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pretrain.cli.main import main
from pretrain.report.page import as_page
from pretrain.report.tables import as_csv, as_markdown
from tests.commands import PRETRAIN
from tests.report.folders import event, fine_tune, results_of, run, start, training, write


def cells(*paths):
    results = results_of(*paths)
    columns = [column for column in results.columns if not column.is_own]
    return {(row.name, column.heading): str(cell) for column in columns for row, cell in column.cells.items()}


def test_seeds_are_pooled_and_only_differing_settings_show():
    run("runs/a1")
    run("runs/a2", settings={"seed_everything": 2, "data.num_workers": 9})
    run("runs/b", settings={"model.lr": 0.004})
    fine_tune("runs/tuned/1", "runs/a1", 80)
    fine_tune("runs/tuned/2", "runs/a1", 82, {"seed_everything": 2})
    fine_tune("runs/tuned/3", "runs/a2", 84)
    fine_tune("runs/tuned/4", "runs/a2", 10, {"seed_everything": 2}, until=50, status="failed")
    fine_tune("runs/tuned/5", "runs/b", 10, until=50, status="stopped")
    run("runs/tuned/6", 70, {"data.train": "/sets/cifar/train"})
    assert cells("runs", "runs/b") == {
        ("a1, a2", "cifar"): "82.00 ± 2.00 (83.00 ± 2.00), n=3, 1 failed",
        ("b", "cifar"): "stopped at 50%",
        ("from scratch", "cifar"): "70.00 (71.00)",
    }
    results = results_of("runs")
    assert results.settings == {"model.lr": [0.001, 0.004, ""]}
    assert results.notes == ["tuned/4 failed: it diverged"]
    first = next(csv.DictReader(io.StringIO(as_csv(results))))
    assert [float(first[f"cifar: {each}"]) for each in ("last", "last sd", "best", "n")] == [82, 2, 83, 3]


def test_fine_tunes_that_differ_are_never_averaged():
    run("runs/a")
    run("runs/b")
    fine_tune("runs/slow", "runs/a", 80, {"model.lr": 0.01})
    fine_tune("runs/fast", "runs/a", 70, {"model.lr": 0.1})
    fine_tune("runs/other", "runs/b", 60, {"model.lr": 0.1, "model.drop_path": 0.2})
    fine_tune("runs/large", "runs/slow", 90, {"data.image_size": 384}, time=400)
    assert cells("runs") == {
        ("a", "cifar (lr 0.01)"): "80.00 (81.00)",
        ("a", "cifar (lr 0.1)"): "70.00 (71.00)",
        ("b", "cifar (lr 0.1)"): "60.00 (61.00)",
        ("a", "cifar → cifar at 384 px"): "90.00 (91.00)",
    }
    assert results_of("runs").notes == ["On cifar (lr 0.1), model.drop_path is 0.0 for a; 0.2 for b."]


def test_rounded_gradients_and_callbacks_make_another_row_and_an_early_end_does_not():
    run("runs/a", settings={"trainer.callbacks": [{"class_path": "lightning.EarlyStopping"}]}, until=50)
    run("runs/b", settings={"speed.gradient_compression": "bf16"})
    fine_tune("runs/tuned", "runs/a")
    Path("runs/tuned.study").mkdir()
    Path("runs/tuned.study/job.log").touch()
    results = results_of("runs")
    assert ([row.name for row in results.rows], results.notes) == (["a", "b"], [])
    assert results.settings == {
        "speed.gradient_compression": ["none", "bf16"],
        "trainer.callbacks": ["EarlyStopping", "none"],
    }


def test_sets_of_one_name_are_told_apart():
    fine_tune("runs/1", "hf-hub:x", 80, {"data.train": "/sets/old/pets"})
    fine_tune("runs/2", "hf-hub:y", 70, {"data.train": "/sets/new/pets"})
    assert set(cells("runs")) == {
        ("hf-hub:x", "pets (data.train old/pets)"),
        ("hf-hub:y", "pets (data.train new/pets)"),
    }


@pytest.mark.parametrize(
    ("parent", "options", "row"),
    [
        ("runs/a/checkpoints/last.ckpt", {}, "a"),
        ("runs/a/checkpoints/step-00000100.ckpt", {}, "a"),
        ("runs/a/checkpoints/milestone-00000050.ckpt", {}, "a (step 50)"),
        ("runs/a", {"time": 70}, "a (step 50)"),
        ("runs/a", {"settings": {"model.init_from_step": "best", "model.init_from_ema": True}}, "a (best, EMA)"),
        ("hf-hub:timm/vit", {}, "hf-hub:timm/vit"),
    ],
)
def test_a_row_names_the_weights_that_were_taken(parent, options, row):
    run("runs/a")
    fine_tune("runs/tuned", parent, **options)
    assert list(cells("runs")) == [(row, "cifar")]


def test_a_parent_is_found_outside_the_paths_and_after_a_move_but_not_in_a_folder_used_again():
    run("runs/a")
    fine_tune("runs/tuned/1", "runs/a")
    assert list(cells("runs/tuned")) == [("../a", "cifar")]
    assert "not among the paths" in results_of("runs/tuned").notes[0]
    shutil.move("runs", "moved")
    run("runs/a", time=1000)
    assert list(cells("moved")) == [("a", "cifar")]
    assert list(cells("moved/tuned")) == [(str(Path("runs/a").absolute()), "cifar")]


def test_a_repeated_seed_and_a_changed_setting_are_noted():
    fine_tune("runs/1", "hf-hub:x")
    fine_tune("runs/2", "hf-hub:x")
    events = [start(0, 0), *training(0, 50, 0), start(50, 60, {"model.lr": 0.5}), *training(50, 100, 60)]
    write("runs/a", [*events, event("attempt_end", 100, 110, outcome="finished")])
    changed, repeated = results_of("runs").notes
    assert changed == "a changed model.lr from 0.001 to 0.5 at step 50."
    assert repeated.startswith("1, 2 repeat")


def test_damaged_folders_are_named():
    for name in ("cut", "lines", "lost", "newer", "result"):
        run(f"runs/{name}")
    whole = Path("runs/cut/events.jsonl").read_text()
    Path("runs/cut/events.jsonl").write_text(whole + '{"event": "met')
    Path("runs/lines/events.jsonl").write_text(whole.replace("\n", "\n\0\0\n[1]\n", 1))
    Path("runs/lost/events.jsonl").unlink()
    Path("runs/newer/result.json").write_text('{"format": 99}')
    Path("runs/result/result.json").write_text("{")
    Path("runs/queued").mkdir()
    Path("runs/queued/job.log").touch()
    results = results_of("runs")
    assert [each.state for each in results.runs] == [*["finished"] * 2, *["unreadable"] * 2, "not begun", "unreadable"]
    assert [note.split()[0].rstrip(":") for note in results.notes] == ["lines", "lost", "newer", "queued", "result"]
    assert "2 damaged lines (2, 3)" in results.notes[0]
    for text in (as_csv(results), as_markdown(results), as_page(results)):
        assert text.count("unreadable") >= 3
    assert "has not begun" in as_page(results_of("runs/queued"))


def test_names_stay_text_in_markdown_and_csv():
    names = ["=1+1", "# a|b *c* _d_ <i> [e](f) `g` &amp; \\|", "line\nbreak\udcff"]
    for name in names:
        run(f"runs/{name}", status="failed")
    results = results_of("runs")
    tokens = MarkdownIt().enable("table").parse(as_markdown(results))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "softbreak"}
    shown = {*names[:2], "line\\nbreak\\udcff"}
    assert shown | {f"{name} failed: it diverged" for name in shown} <= {child.content for child in inline}
    assert {row[0] for row in csv.reader(io.StringIO(as_csv(results)))} == {"pre-training", "'=1+1", *shown} - {"=1+1"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["rnus"], "Did you mean runs?"),
        (["runs", "--output", "runs"], "is not a file"),
        (["runs", "--output", "table.out"], "add --format"),
        (["runs", "--output", "table.XLSX", "--format", "csv"], "writes no .xlsx"),
        (["runs", "--output", "runs/a/result.json/a.md"], "Choose another --output"),
        (["broken"], "nothing to report"),
    ],
)
def test_bad_input_is_refused(arguments, advice, capsys):
    run("runs/a")
    write("broken", [])
    assert main(["report", *arguments]) == 2
    assert advice in capsys.readouterr().err


def test_the_command_writes_the_format_of_its_output_without_torch():
    run("runs/猫")
    command = [sys.executable, "-X", "importtime", *PRETRAIN[1:], "report", "runs", "--output", "new/table.csv"]
    assert "torch" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert Path("new/table.csv").read_text().startswith('\ufeff"pre-training"')
    assert '"猫",1,' in Path("new/table.csv").read_text()


def test_an_empty_mapping_of_callbacks_is_none():
    run("runs/a")
    run("runs/b", settings={"seed_everything": 2, "trainer.callbacks": {}})
    assert [row.name for row in results_of("runs").rows] == ["a, b"]
