"""With the real clients of W&B and MLflow, offline, and read back from what they stored."""

import csv
import json
import shutil
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from pretrain.cluster.ranks import Rank
from pretrain.errors import InputError
from pretrain.runs.folder import RunWriter
from pretrain.settings.schema import Settings
from pretrain.training.logging.loggers import Loggers
from tests.commands import actions, events, fit, pretrain
from tests.faults import fault
from tests.manual.pages import blocks
from tests.training.board import accumulated


@pytest.fixture
def mlflow_runs(monkeypatch):
    """Oldest first. MLflow keeps a store for each URI, so this one is absolute."""

    def read(experiment="lightning_logs"):
        from mlflow import MlflowClient

        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        read.client = MlflowClient(f"file:{Path('mlruns').absolute()}")
        found = read.client.get_experiment_by_name(experiment)
        return read.client.search_runs([found.experiment_id], order_by=["start_time"])

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # Lightning sets it
    return read


def wandb_parts():
    """The records of each offline file, oldest first. The files have the format of LevelDB's log."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(Path().glob("wandb/offline-run-*/*.wandb")):
        data, at, whole, records = path.read_bytes(), 7, b"", {}
        while (at := at + (left if (left := -at % 32768) < 7 else 0)) + 7 <= len(data):
            _, length, kind = struct.unpack_from("<IHB", data, at)
            whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
            if kind in (1, 4) and at <= len(data):  # a whole record, or the end of one
                record, whole = Record.FromString(whole), b""
                records.setdefault(name := record.WhichOneof("record_type"), []).append(getattr(record, name))
        yield records


def values_of(items):
    return {each.key or ".".join(each.nested_key): json.loads(each.value_json) for each in items}


def rows_of(folder):
    with Path(folder, "metrics.csv").open(newline="") as file:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


@pytest.mark.slow
def test_a_run_is_one_run_to_each_logger_through_a_stop_a_kill_a_reload_and_a_lengthening(mlflow_runs):
    (example,) = (each for each in blocks("extending") if each.file_name() == "loggers.yaml")
    Path("loggers.yaml").write_text(example.text.replace("extends: smoke", ""))
    flags = ["--config", "loggers.yaml", "--checkpoint.every_steps", 4, "--trainer.log_every_n_steps", 1]
    flags += ["--trainer.callbacks+", "{class_path: LearningRateMonitor, init_args: {logging_interval: step}}"]

    fit("run", *flags, *fault("Crash", how="SIGTERM", step=2), expect=75)
    assert [each.info.status for each in mlflow_runs()] == ["KILLED"]

    trouble = [
        *fault("Crash", how="SIGKILL", step=8, rank=0, times=1),
        *fault("SpoilWeights", step=10, rank=1, times=1),
    ]
    output = fit("run", *flags, "--trainer.devices", 2, *trouble).output
    assert (actions("run"), "arning:" in output) == (["restart", "reload"], False), output
    assert [each.info.status for each in mlflow_runs()] == ["FINISHED"]
    rows = rows_of("logs/lightning_logs/version_0")
    assert [row["step"] for row in rows] == sorted(row["step"] for row in rows)
    logged = {each["step"]: each["loss"] for each in events("run", "metrics")}  # of each step, the last
    assert [(row["step"], row["train/loss"]) for row in rows if "train/loss" in row] == sorted(logged.items())
    assert [row["step"] for row in rows if any(key.startswith("lr-") for key in row)] == list(range(1, 13))

    pretrain("validate", "--config", "run/config.yaml", "--model.init_from", "run")
    flags += ["--trainer.max_steps", 16, "--model.lr", 0.25, "--restart.max_times", 0]
    fit("run", *flags, *fault("Crash", how="exception", step=14), expect=1)

    assert [path.name for path in Path("logs/lightning_logs").iterdir()] == ["version_0"]
    assert rows_of("logs/lightning_logs/version_0")[: len(rows)] == rows
    for folder in ("run/tensorboard", "logs/lightning_logs/version_0"):
        hparams = yaml.safe_load(Path(folder, "hparams.yaml").read_text())
        assert (hparams["model.lr"], hparams["data.image_size"], "trainer.logger" in hparams) == (0.25, 14, False)

    (run,) = mlflow_runs()
    assert (run.info.status, run.data.params["trainer.max_steps"]) == ("FAILED", "12")
    assert (run.data.tags["changed.trainer.max_steps"], run.data.tags["changed.model.lr"]) == ("16", "0.25")
    assert "changed.model.arch" not in run.data.tags
    history = mlflow_runs.client.get_metric_history(run.info.run_id, "train/loss")
    assert {each.step: each.value for each in history if each.step <= 12} == logged

    parts = [part for part in wandb_parts() if "exit" in part]  # the kill may have left nothing
    assert len({path.name for path in Path().glob("wandb/offline-run-*/*.wandb")}) == 1
    ends = [(part["exit"][0].exit_code, "preempting" in part) for part in parts]
    assert (ends[0], ends[-2:]) == ((75, True), [(0, False), (1, False)])
    assert values_of(parts[-1]["config"][-1].update)["model"]["lr"] == 0.25
    history = [values_of(each.item) for each in parts[-2]["history"]]
    assert [row["attempt"] for row in history if "attempt" in row] == [3, 4]
    assert [row["trainer/global_step"] for row in history if "train/loss" in row][-1] == 12


def attempt(loggers, steps, run_dir="run", number=2, outcome="finished", **settings):
    """What `fit` does with the loggers, with `steps[0]` as the checkpoint's step."""
    writer, loggers = RunWriter(run_dir), Loggers(list(loggers))
    recipe, job = SimpleNamespace(settings=settings), SimpleNamespace(rank=Rank())
    run = SimpleNamespace(folder=writer, recipe=recipe, job=job, settings=Settings())
    at = SimpleNamespace(number=number, first_step=steps[0])
    log = SimpleNamespace(run=run, attempt=at, writer=writer, outcome=outcome)
    try:
        with loggers.closing(log):
            loggers.open(log)
            for logger in loggers.given:
                for step in steps[1:]:
                    logger.log_metrics({"since": steps[0]}, step)
                logger.finalize("failed")  # as Lightning does after any exception
    finally:
        writer.close()


def mlflow_logger(**options):
    return MLFlowLogger(save_dir=str(Path("mlruns").absolute()), **options)


def test_a_moved_folder_is_the_same_run_and_a_copy_or_another_folder_is_not(mlflow_runs, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")

    def go(run_dir, *steps, **settings):
        attempt([CSVLogger("logs", ""), TensorBoardLogger("boards", ""), mlflow_logger()], steps, run_dir, **settings)

    go("a", 0, 1, 2, 3, lr=1)
    go(shutil.copytree("a", "copy"), 2, 3)
    go("other", 0, 1)
    go(shutil.move("a", "moved"), 1, 2, lr=2)
    go("moved", 2, 3, lr=1)
    curves = [[(1, 0), (2, 1), (3, 2)], [(3, 2)], [(1, 0)]]
    assert [[(row["step"], row["since"]) for row in rows_of(each)] for each in sorted(Path("logs").iterdir())] == curves
    boards = [accumulated(each).Scalars("since") for each in sorted(Path("boards").iterdir())]
    assert [[(point.step, point.value) for point in each] for each in boards] == curves
    assert [each.data.metrics["since"] for each in mlflow_runs()] == [2, 2, 0]
    assert "changed.lr" not in mlflow_runs()[0].data.tags


def test_the_users_own_ids_are_kept_and_a_torn_row_is_dropped(mlflow_runs, monkeypatch):
    import wandb

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mine = mlflow_logger().run_id
    try:
        attempt([CSVLogger("logs", "", "mine"), mlflow_logger(run_id=mine), WandbLogger(id="mine")], [0, 1, 2])
    finally:
        wandb.teardown()
    with Path("logs/mine/metrics.csv").open("a") as file:
        file.write("0,1")
    attempt([CSVLogger("logs", "", "mine")], [2, 3])
    assert [row["step"] for row in rows_of("logs/mine")] == [1, 2, 3]
    assert [(each.info.run_id, each.data.metrics["since"]) for each in mlflow_runs()] == [(mine, 0)]
    assert [part["run"][0].run_id for part in wandb_parts()] == ["mine"]


@pytest.mark.parametrize(
    ("outcome", "status"), [("finished", "success"), ("stopped", "stopped"), ("healed", "healed"), (None, "failed")]
)
def test_any_other_logger_gets_the_settings_and_one_true_status(outcome, status):
    heard = []

    class Own(Logger):
        name = version = None
        log_hyperparams = finalize = staticmethod(heard.append)

        def log_metrics(self, metrics, step):
            pass

    attempt([Own()], [0], outcome=outcome, lr=1)
    assert heard == [{"lr": 1}, status]


def test_a_logger_that_cannot_be_opened_is_refused_at_first_but_ends_no_run_later(capsys):
    Path("file").touch()
    with pytest.raises(InputError, match=r"trainer\.logger: CSVLogger cannot be opened: .*file"):
        attempt([CSVLogger("file")], [0, 1], number=1)
    attempt([CSVLogger("file")], [1, 2])
    assert "goes on without it" in capsys.readouterr().err


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "newer pretrain"), ("[", "remove it")])
def test_a_record_that_cannot_be_used_is_refused_and_left_as_it_is(text, message):
    Path("run").mkdir()
    Path("run/loggers.json").write_text(text)
    with pytest.raises(InputError, match=rf"run/loggers\.json .*{message}"):
        attempt([CSVLogger("logs")], [0])
    assert Path("run/loggers.json").read_text() == text
