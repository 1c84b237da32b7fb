"""Makes the user's loggers follow the run: one W&B run, one MLflow run and one CSV across all of its attempts.

The run has one id, in its folder. W&B takes it as its own, MLflow as a tag, and a logger's folder as a file's name.
Lightning's loggers cannot be told these things once they are made, so this file sets their private fields.
"""

import csv
import io
import json
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.logger import _flatten_dict
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from lightning.pytorch.loggers.csv_logs import ExperimentWriter
from lightning.pytorch.utilities import rank_zero_only

from pretrain.errors import EXIT_FAILED, EXIT_FINISHED, EXIT_STOPPED, InputError, gist_of, refuse_newer
from pretrain.runs.files import Appender, create, make_folder, patiently, safe_write, share_file, share_folder
from pretrain.runs.folder import RunWriter
from pretrain.settings.keys import nested
from pretrain.training.logging.attempt_log import AttemptLog
from pretrain.training.logging.tensorboard import RunBoard

LOGGERS_FORMAT = 1
_ID_TAG = "pretrain.run_id"


class Loggers:
    """Those of one attempt. A failed write does not end the run."""

    def __init__(self, given: list[Logger]) -> None:
        self.given = given
        self._opened: list[_Link] = []

    def open(self, log: AttemptLog) -> list[Logger]:
        """Before the Trainer is made. Returns the run's own loggers."""
        run, attempt = log.run, log.attempt
        # Until there is a Trainer, Lightning guesses the rank from variables.
        rank_zero_only.rank = run.job.rank.index  # type: ignore[attr-defined]
        settings = {key: value for key, value in run.recipe.settings.items() if key != "trainer.logger"}  # API keys
        if self.given and run.job.rank.index == 0:
            run_id = _stored_id(log.writer) if log.writer else _new_id()
            for logger in list(self.given):
                link = next(kind for base, kind in _LINKS.items() if isinstance(logger, base))(logger)
                self._open(link, run_id, log, settings)
        if not run.folder or run.settings.trainer.logger is False:
            return []
        board = RunBoard(run.folder.tensorboard, attempt.first_step)
        if log.writer:
            board.open()
            board.log_hyperparams(settings)
        return [board]

    @contextmanager
    def closing(self, log: AttemptLog) -> Iterator[None]:
        """Around an attempt. An upload may outlast a grace period, so the run folder hears of the end first."""
        try:
            yield
        finally:
            for link in self._opened:
                link.close(log.outcome or "failed")

    def _open(self, link: "_Link", run_id: str, log: AttemptLog, settings: dict[str, Any]) -> None:
        try:
            link.open(run_id, log.attempt.first_step)
        except Exception as error:  # each client has errors of its own
            problem = f"{type(link.logger).__name__} cannot be opened: {gist_of(error)}."
            if log.attempt.number == 1:
                raise InputError(f"trainer.logger: {problem} Correct its init_args, or leave it out.") from None
            print(f"warning: {problem} This attempt goes on without it.", file=sys.stderr)
            self.given.remove(link.logger)
        else:
            link.forgive_errors()
            link.describe(settings, log.attempt.number, log.attempt.first_step)
            self._opened.append(link)


class _Link:
    """Ties a logger to the run. This one knows only Lightning's interface."""

    def __init__(self, logger: Any) -> None:
        self.logger, self.finalize, self._has_warned = logger, logger.finalize, False
        # To Lightning, a stop and a rollback are failures. `close` knows better.
        logger.finalize = lambda status: logger.save()

    def open(self, run_id: str, first_step: int) -> None:
        """Has the logger go on where the run's earlier attempts wrote."""

    def describe(self, settings: dict[str, Any], attempt: int, first_step: int) -> None:
        self.logger.log_hyperparams(settings)

    def close(self, outcome: str) -> None:
        self.finalize("success" if outcome == "finished" else outcome)

    def forgive_errors(self) -> None:
        """One warning takes their place."""
        for owner, names in ((self.logger, ("log_metrics", "log_hyperparams", "save")), (self, ("describe", "close"))):
            for name in names:
                setattr(owner, name, self._forgiving(getattr(owner, name)))

    def _forgiving(self, write: Callable[..., None]) -> Callable[..., None]:
        @wraps(write)
        def forgiven(*arguments: Any, **options: Any) -> None:
            try:
                write(*arguments, **options)
            except Exception as error:  # they wrap a full disk or a lost network in errors of their own
                if not self._has_warned:
                    cause = gist_of(error.__cause__ if isinstance(error.__cause__, OSError) else error)
                    print(f"warning: {type(self.logger).__name__} failed, and may have gaps: {cause}", file=sys.stderr)
                self._has_warned = True

        return forgiven


class _Wandb(_Link):
    def open(self, run_id: str, first_step: int) -> None:
        import wandb

        options = self.logger._wandb_init
        options["id"] = options["id"] or os.environ.get("WANDB_RUN_ID") or run_id
        if wandb.run and wandb.run.id == options["id"]:  # a healed attempt has left it open
            self.logger._experiment = wandb.run
        _ = self.logger.experiment

    def describe(self, settings: dict[str, Any], attempt: int, first_step: int) -> None:
        self.logger.log_hyperparams(nested(settings))  # its filters take a dot for a level
        self.logger.log_metrics({"attempt": attempt}, first_step)

    def close(self, outcome: str) -> None:
        if outcome == "healed":
            return
        try:
            super().close(outcome)
            if outcome == "stopped":
                self.logger.experiment.mark_preempting()
        finally:  # Lightning leaves this to `atexit`, which a rank never reaches
            self.logger.experiment.finish(
                {"finished": EXIT_FINISHED, "stopped": EXIT_STOPPED}.get(outcome, EXIT_FAILED)
            )


class _MLflow(_Link):
    def open(self, run_id: str, first_step: int) -> None:
        logger, client = self.logger, self.logger._mlflow_client
        if not logger._run_id and (experiment := client.get_experiment_by_name(logger._experiment_name)):
            found = client.search_runs([experiment.experiment_id], f"tags.`{_ID_TAG}` = '{run_id}'", max_results=1)
            logger._run_id = found[0].info.run_id if found else None
        logger.tags = {**(logger.tags or {}), _ID_TAG: run_id}
        client.update_run(logger.run_id, "RUNNING")

    def describe(self, settings: dict[str, Any], attempt: int, first_step: int) -> None:
        """MLflow refuses to change a parameter, so a setting's later value is a tag."""
        logger, values = self.logger, _flatten_dict(settings)
        stored = logger.experiment.get_run(logger.run_id).data
        logger.log_hyperparams({key: value for key, value in values.items() if key not in stored.params})
        for key in values.keys() & stored.params.keys():
            if str(values[key])[:250] != stored.params[key]:  # where Lightning cuts it
                logger.experiment.set_tag(logger.run_id, f"changed.{key}", str(values[key])[:250])
            elif f"changed.{key}" in stored.tags:
                logger.experiment.delete_tag(logger.run_id, f"changed.{key}")
        logger.log_metrics({"attempt": attempt}, first_step)

    def close(self, outcome: str) -> None:
        if outcome != "healed":
            super().close("KILLED" if outcome == "stopped" else outcome)


class _Versioned(_Link):
    """Writes to a folder version_N. One in a bucket is left to Lightning."""

    def open(self, run_id: str, first_step: int) -> None:
        logger, is_csv = self.logger, isinstance(self.logger, CSVLogger)
        if "://" in logger.root_dir:
            return
        if logger._version is None:
            root = logger.root_dir if is_csv else os.path.expandvars(logger.root_dir)  # as each does itself
            logger._version = _version_in(Path(root).expanduser(), run_id, logger._get_next_version())
        if is_csv:
            logger._experiment = _CsvWriter(os.path.expanduser(logger.log_dir), first_step)
            logger._flush_logs_every_n_steps = 1  # or a kill would lose rows from before the checkpoint
        else:
            logger._kwargs.setdefault("purge_step", first_step + 1)
            Path(logger.log_dir, logger.NAME_HPARAMS_FILE).unlink(missing_ok=True)  # it would keep the old one


_LINKS: dict[Any, type[_Link]] = {
    WandbLogger: _Wandb,
    MLFlowLogger: _MLflow,
    (CSVLogger, TensorBoardLogger): _Versioned,
    Logger: _Link,
}


def _version_in(root: Path, run_id: str, next_version: int) -> str:
    """The folder that this run has marked, or else the next that no other run takes first."""
    mark = f".{_ID_TAG}.{run_id}"
    make_folder(root)
    while not (marks := sorted(root.glob(f"version_*/{mark}"))):
        with suppress(FileExistsError):
            (folder := root / f"version_{next_version}").mkdir()
            share_folder(folder)
            create(folder / mark).close()
        next_version += 1
    return marks[0].parent.name


class _CsvWriter(ExperimentWriter):
    """Lightning's erases the file when it starts, and a kill or a full disk can damage what it writes."""

    def __init__(self, log_dir: str, first_step: int) -> None:
        make_folder(Path(log_dir))
        super().__init__(log_dir)
        self.path, self.first_step = Path(self.metrics_file_path), first_step
        kept = [row for row in self._stored_rows() if first_step and int(row["step"]) <= first_step]
        self._at_first_step = {key for row in kept if int(row["step"]) == first_step for key in row if row[key]}
        self._rewrite(kept)

    def log_metrics(self, metrics_dict: dict[str, float], step: int | None = None) -> None:
        # Such a row comes after that step's checkpoint, so each attempt from there brings it again.
        if step != self.first_step or not metrics_dict.keys() <= self._at_first_step:
            super().log_metrics(metrics_dict, step)

    def log_hparams(self, params: dict[str, Any]) -> None:
        super().log_hparams(params)
        share_file(self.path.with_name(self.NAME_HPARAMS_FILE))

    def save(self) -> None:
        if set().union(*self.metrics) - set(self.metrics_keys):
            self._rewrite([*self._stored_rows(), *self.metrics])
        else:
            file = Appender(self.path)
            file.write(_csv_lines(self.metrics_keys, self.metrics))
            file.flush()
        self.metrics = []

    def _check_log_dir_exists(self) -> None:
        """It would remove the file."""

    def _stored_rows(self) -> list[dict[str, Any]]:
        whole_lines = self.path.read_bytes().rpartition(b"\n")[0] if self.path.exists() else b""
        return list(csv.DictReader(io.StringIO(whole_lines.decode(), newline="")))

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        keys = sorted({"step"}.union(*rows))
        with safe_write(self.path) as file:
            file.write(_csv_lines(keys, [dict(zip(keys, keys, strict=True)), *rows]))
        self.metrics_keys = keys


def _csv_lines(keys: list[str], rows: list[dict[str, Any]]) -> bytes:
    csv.DictWriter(text := io.StringIO(), keys).writerows(rows)
    return text.getvalue().encode()


def _new_id() -> str:
    return secrets.token_hex(8)


def _stored_id(folder: RunWriter) -> str:
    """A folder that was moved keeps its id. A copy gets its own, since both may go on."""
    stored, here = _read_record(folder.loggers), os.path.realpath(folder.path)
    if stored.get("run_dir") == here:
        return stored["id"]
    with suppress(KeyError, OSError):
        original = Path(stored["run_dir"], folder.loggers.name)
        if not original.samefile(folder.loggers) and original.read_bytes() == folder.loggers.read_bytes():
            stored = {}
    record: dict[str, Any] = {"format": LOGGERS_FORMAT, "id": stored.get("id") or _new_id(), "run_dir": here}
    patiently(partial(folder.write_text, folder.loggers, json.dumps(record) + "\n"))
    return record["id"]


def _read_record(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
        refuse_newer(path, stored["format"], LOGGERS_FORMAT)
        return {"id": stored["id"], "run_dir": stored["run_dir"]}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} cannot be read. Restore it, or remove it to start new runs in the loggers.") from None
