"""The functions against the command line, which is their reference."""

import csv
import io
import json
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import timm
import yaml

import pretrain
from pretrain import test
from pretrain.errors import DivergedError, InputError, RunError
from tests import commands
from tests.commands import TINY, events, printed_scores, reached, result, wait_for, weight_gap
from tests.extensions import NanGradient
from tests.faults import Crash
from tests.manual.lab import write_small_recipes
from tests.manual.pages import blocks
from tests.samples import numbered_images, write_folders

pytestmark = pytest.mark.usefixtures("forked")
CONFIG = TINY[1]


def test_the_import_loads_nothing_and_the_functions_load_no_torch(tiny_run):
    code = f"""if True:
        import sys, pretrain
        assert [name for name in sys.modules if name.startswith("pretrain.")] == []
        pretrain.status({str(tiny_run)!r}), pretrain.results({str(tiny_run)!r})
        assert not {{"torch", "numba"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_function_can_be_shadowed_by_a_module_or_taken_for_a_test():
    assert not {module.name for module in pkgutil.iter_modules(pretrain.__path__)} & set(pretrain.__all__)
    assert all(callable(getattr(pretrain, name)) for name in pretrain.__all__)
    assert test.__test__ is False


def test_fit_trains_as_the_command_does_and_returns_its_result_again_when_finished(tiny_run):
    Path("ema.yaml").write_text("{model: {ema_decay: 0.9}, run_dir: overridden}")
    call = {"overrides": {"run_dir": Path("run"), "trainer": {"max_steps": np.int64(12)}}}
    first = pretrain.fit(CONFIG, "ema.yaml", **call)
    assert (first, first["status"], weight_gap("run", tiny_run)) == (result("run"), "finished", 0)
    assert pretrain.fit(CONFIG, "ema.yaml", **call) == first
    assert len(events("run", "attempt_start")) == 1


def test_a_run_in_a_thread_can_be_watched_and_stopped():
    with ThreadPoolExecutor() as threads:
        run = threads.submit(pretrain.fit, CONFIG, overrides={"run_dir": "run", "trainer.max_steps": 10**5})
        wait_for(lambda: run.done() or reached("run", 2)())
        states = [pretrain.status("run")[0]["state"], pretrain.stop("run")["state"]]
    assert states == ["running", "stopped"]
    assert (run.result(), run.result()["status"]) == (result("run"), "stopped")


def test_scores_are_those_that_the_command_prints(tiny_run):
    scores = pretrain.validate(tiny_run / "config.yaml")
    assert scores == printed_scores(commands.pretrain("validate", "--config", tiny_run / "config.yaml"))
    assert test(CONFIG, overrides={"model.init_from": tiny_run, "trainer.fast_dev_run": 1})["val_samples"] > 0


def test_predictions_load_with_their_names_as_they_were(tiny_run):
    images, _ = numbered_images(3)
    write_folders(Path("images"), images, ["007", "3-4", "cat"])
    given = {"model.init_from": tiny_run, "predict": {"images": "images", "output": "p.npy"}}
    written = pretrain.predict(overrides=given)
    assert np.load(written["output"]).shape == (written["rows"], len(written["columns"])) == (3, 6)
    assert {row["label"] for row in pretrain.read_predictions(written["file_names"])} == {"007", "3-4", "cat"}
    with pytest.raises(InputError, match=r"use numpy\.load"):
        pretrain.read_predictions(written["output"])


@pytest.mark.parametrize(
    "content",
    [b"file,p\r\na.png,0.5\r\n", b'"file";"p"\r\n"a.png";0,5\r\n', '"file"\t"p"'.encode("utf-16"), b'"file","p"\n"a.p'],
)
def test_predictions_that_a_spreadsheet_saved_or_that_were_cut_are_refused(content):
    Path("p.csv").write_bytes(content)
    with pytest.raises(InputError, match="saved by a spreadsheet"):
        pretrain.read_predictions("p.csv")


def test_status_and_results_are_what_the_commands_print(tiny_run):
    assert pretrain.status(tiny_run) == [json.loads(commands.pretrain("status", tiny_run, "--json").output)]
    printed = commands.pretrain("report", tiny_run, "--format", "csv").output
    rows = csv.DictReader(io.StringIO(printed), quoting=csv.QUOTE_NONNUMERIC)
    assert pretrain.results(tiny_run) == [{k: None if v == "" else v for k, v in row.items()} for row in rows]


@pytest.mark.thorough
def test_tune_returns_the_config_that_it_wrote():
    tuned = pretrain.tune(CONFIG, overrides={"model.lr": 0.02}, budget=60, search=["speed.prefetch"])
    written = yaml.safe_load(Path(tuned["config"]).read_text())
    assert (written["extends"], written["model"]["lr"]) == ([str(CONFIG)], 0.02)
    assert written.get("speed", {}).get("prefetch") == tuned["settings"].get("speed.prefetch")
    assert tuned["images_per_second"] > 0


def test_bad_input_has_the_message_of_the_command():
    with pytest.raises(InputError) as raised:
        pretrain.fit(CONFIG, overrides={"run_dir": "run", "data.train": "visualatom-2k"})
    said = commands.refusal("fit", *TINY, "--run_dir", "run", "--data.train", "visualatom-2k")
    assert said == f"error: {raised.value}\n"


def test_divergence_and_crashes_have_their_own_types():
    nan = {"class_path": NanGradient, "init_args": {"steps": [1]}}
    with pytest.raises(DivergedError, match="not finite"):
        pretrain.fit(CONFIG, overrides={"run_dir": "a", "guard.enabled": False, "trainer.callbacks": [nan]})
    crash = {"class_path": Crash, "init_args": {"how": "exception", "step": 1}}
    with pytest.raises(RunError, match="a bit flipped") as raised:
        pretrain.fit(CONFIG, overrides={"trainer.fast_dev_run": 1, "trainer.callbacks": [crash]})
    assert type(raised.value) is RunError
    assert "in strike" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('fit("smoke", {"model.lr": 1})', "not a dict. Write fit"),
        ('fit("smoke", overrides=["--model.lr", 1])', "overrides is a mapping"),
        ('fit("smoke", overrides={"model.lrr": 1})', "Did you mean model.lr?"),
        ('fit("smoke", overrides={"detach": True})', "call this in a thread"),
        ('fit("smoke", overrides={"model.class_path": "__main__.Lockd"})', "Did you mean Locked?"),
        ('fit("smoke", overrides={"model.class_path": Locked})', "Locked cannot be copied"),
        ('tune("smoke", budget="soon")', "budget must be"),
        ('export("run", "out", step="first")', "last, best or"),
    ],
)
def test_a_wrong_call_is_refused_with_its_fix(call, message, notebook):
    notebook("import pretrain, threading\nlock = threading.Lock()\nclass Locked:\n  def f(self): return lock")
    with pytest.raises(InputError) as raised:
        notebook(f"pretrain.{call}")
    assert message in str(raised.value)


def test_a_file_that_starts_a_run_when_its_class_is_imported_is_refused():
    given = {"run_dir": "run", "model.class_path": "script.Own"}
    Path("script.py").write_text(f"import pretrain\npretrain.fit({str(CONFIG)!r}, overrides={given})")
    with pytest.raises(InputError, match="a run cannot start another"):
        pretrain.fit(CONFIG, overrides=given)


def test_the_examples_of_the_manual_work(notebook):
    write_small_recipes(".")
    write_folders(Path("new-photos"), *numbered_images(3))
    seen = notebook("\n".join(block.text for block in blocks("python")))
    assert seen["scores"]["top1"] == result(seen["run"])["top1"]
    assert len(seen["rows"]) == 2
    assert 0 < seen["row"]["probability_1"] <= 1
    assert timm.create_model(f"local-dir:{seen['folder']}", pretrained=True).num_classes == 16
    assert result("runs/own")["status"] == "finished"
