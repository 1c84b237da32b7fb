"""The commands as functions, which `import pretrain` offers. docs/python.md describes what they return."""

import csv
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from pretrain.api import runs, start
from pretrain.api.process import call_in_child, is_within_a_call
from pretrain.errors import EXIT_FINISHED, InputError, StoppedError, error_with
from pretrain.from_timm.conversion import converted
from pretrain.host.paths import PathLike, user_path
from pretrain.recovery.verdicts import Verdict
from pretrain.report.tables import figure_table
from pretrain.runs.folder import RunFolder
from pretrain.settings.layers import layer_of, layers_from
from pretrain.settings.resolve import Resolved, resolve
from pretrain.settings.tuning import KNOBS, split_tune_options

Overrides = Mapping[str, Any] | None
Result = dict[str, Any]


def fit(*configs: PathLike, overrides: Overrides = None) -> Result:
    """Start a run, or continue it, and return what its result.json holds. The status is finished or stopped.

    A config is a file or a shipped config's name. A later one wins, and `overrides`, such as {"model.lr": 1e-3}, win
    over all. An interrupt saves a checkpoint, and then raises KeyboardInterrupt.
    """
    given = _resolved(configs, overrides)
    try:
        _run("fit", given)
        ending = "finished"
    except StoppedError:
        ending = "stopped"
    settings = given.settings
    if settings.dry_run or settings.trainer.fast_dev_run or not settings.run_dir:
        return {}
    return RunFolder(settings.run_dir).read_result() | {"status": ending}  # a stop in start-up writes nothing


def validate(*configs: PathLike, overrides: Overrides = None) -> Result:
    """Score weights on data.val, and return the scores. The arguments are those of `fit`."""
    return _run("validate", _resolved(configs, overrides))


def test(*configs: PathLike, overrides: Overrides = None) -> Result:  # noqa: PT028
    """Score weights on data.test, and return the scores. The arguments are those of `fit`."""
    return _run("test", _resolved(configs, overrides))


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it wherever it is imported


def predict(*configs: PathLike, overrides: Overrides = None) -> Result:
    """Write the classes or features of predict.images, and return the file's path, its columns and its length."""
    return _run("predict", _resolved(configs, overrides))


def probe(*configs: PathLike, overrides: Overrides = None) -> Result:
    """Score frozen features on probe.train and probe.val, and return knn_top1 and linear_top1."""
    return _run("probe", _resolved(configs, overrides))


def read_predictions(path: PathLike) -> list[Result]:
    """The rows of a CSV file that `predict` wrote: numbers as floats, and names without their marks for Excel."""
    try:
        with open(user_path(path), encoding="utf-8-sig", newline="") as file:
            names, *rows = filter(None, csv.reader(file, quoting=csv.QUOTE_NONNUMERIC, strict=True))
        unmarked = ([cell.removeprefix("'") if isinstance(cell, str) else cell for cell in row] for row in rows)
        return [dict(zip(names, row, strict=True)) for row in unmarked]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, csv.Error):
        fix = "If it was cut short or saved by a spreadsheet, predict again. For a .npy, use numpy.load."
        raise InputError(f"{path} is not a CSV file as predict writes it. {fix}") from None


def tune(
    *configs: PathLike,
    overrides: Overrides = None,
    budget: str | float = "5m",
    output: PathLike = "tuned.yaml",
    search: Iterable[str] = KNOBS,
) -> Result:
    """Find the fastest settings for a run on this hardware, write them as a config, and return its path and them."""
    knobs = search if isinstance(search, str) else ",".join(search)
    options, _ = split_tune_options([f"--budget={budget}", f"--output={os.fspath(output)}", f"--search={knobs}"])
    given = _resolved(configs, overrides)
    names = [os.fspath(config) for config in configs]
    return _result_of(partial(start.tune, options, names, given, time.time()), _own_classes(given))


def export(
    run_dir: PathLike, out_dir: PathLike, *, step: str | int = "last", ema: bool = False, overwrite: bool = False
) -> Result:
    """Write a run's model for timm and the Hugging Face hub. `step` is last, best or a number."""
    return _result_of(partial(runs.export, os.fspath(run_dir), os.fspath(out_dir), step, ema, overwrite))


def status(path: PathLike, *more_paths: PathLike) -> list[Result]:
    """How each run in these folders is doing, as `pretrain status --json` prints it."""
    return [asdict(each) for each in runs.statuses([path, *more_paths])]


def stop(run_dir: PathLike, *, wait: bool = True) -> Result:
    """Have a run save and stop, from any thread, process or node, and return its status."""
    return asdict(runs.stop(run_dir, wait))


def results(
    path: PathLike, *more_paths: PathLike, output: PathLike | None = None, scores: Sequence[str] = ()
) -> list[Result]:
    """The rows of `pretrain report --format csv`. `output` also gets the report, as .md, .csv or .html."""
    found, _ = runs.report([path, *more_paths], output, None, scores)
    runs.print_notes(found)
    headings, *rows = figure_table(found)
    return [{str(name): None if cell == "" else cell for name, cell in zip(headings, row, strict=True)} for row in rows]


def convert(source: PathLike, *, gpus: int | None = None, images: int | None = None, timm: str | None = None) -> str:
    """A config's text, for an args.yaml or a command of timm's train.py. Its comments list what is not carried over."""
    return converted(os.fspath(source), gpus, images, timm).text


def _resolved(configs: Sequence[PathLike], overrides: Overrides) -> Resolved:
    if is_within_a_call():
        raise InputError(
            "a run cannot start another. If a class_path names the script that calls pretrain, give the class itself, "
            'or put the call under `if __name__ == "__main__":`.'
        )
    for config in configs:
        if not isinstance(config, str | os.PathLike):
            raise InputError(
                f"a config is a name or a path, not a {type(config).__name__}. "
                'Write fit("smoke", "mine.yaml", overrides={"model.lr": 1e-3}).'
            )
    if not isinstance(overrides, Mapping | None):
        raise InputError(f'overrides is a mapping, such as {{"model.lr": 1e-3}}, not a {type(overrides).__name__}.')
    *of_configs, _ = layers_from([f"--config={os.fspath(config)}" for config in configs])
    given = resolve([*of_configs, layer_of(overrides or {}, "overrides")])
    if given.settings.detach:
        raise InputError("detach is for the command line. Leave it out; to go on meanwhile, call this in a thread.")
    return given


def _own_classes(given: Resolved) -> list[str]:
    """Those of the script or notebook that the settings name, at any depth."""
    return re.findall(r"'__main__\.(\w+)'", repr(given.settings))


def _run(command: str, given: Resolved) -> Result:
    return _result_of(partial(start.run, command, given, time.time()), _own_classes(given))


def _result_of(work: Callable[[], Verdict], class_names: Iterable[str] = ()) -> Result:
    verdict = call_in_child(work, class_names)
    if verdict.status == EXIT_FINISHED:
        return verdict.result or {}
    unexplained = "a signal stopped it." if verdict.kind == "stopped" else "it failed; the output of rank 0 says why."
    error = error_with(verdict.status, verdict.summary or unexplained)
    if verdict.details:
        error.add_note(verdict.details)
    raise error
