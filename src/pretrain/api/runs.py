"""`status`, `stop`, `report` and `export`: the commands on run folders. Only `export` loads torch."""

import codecs
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pretrain.errors import EXIT_FINISHED, InputError, RunError, printable, some_of
from pretrain.host.paths import OTHER_FORMATS, PathLike, user_path
from pretrain.recovery.verdicts import Verdict
from pretrain.report.page import as_page
from pretrain.report.recorded import read_runs
from pretrain.report.results import Results
from pretrain.report.status import RunStatus, find_runs, status_of, status_table
from pretrain.report.tables import as_csv, as_markdown
from pretrain.runs.files import make_folder, safe_write
from pretrain.runs.folder import RunFolder
from pretrain.runs.inbox import leave_note
from pretrain.runs.lease import live_holder

FORMATS = {"markdown": as_markdown, "csv": as_csv, "html": as_page}
_ENDINGS = {".md": "markdown", ".markdown": "markdown", ".csv": "csv", ".html": "html", ".htm": "html"}
_WAIT_SECONDS = 120


def statuses(paths: Sequence[PathLike]) -> list[RunStatus]:
    return [status_of(run) for path in paths for run in find_runs(user_path(path))]


def stop(run_dir: PathLike, wait: bool) -> RunStatus:
    path = user_path(run_dir)
    folder = find_runs(path)[0]
    if folder.path != path:
        raise InputError(f"{path} is a folder of runs. Name one of them, such as {folder.path}.")
    status = status_of(folder)
    if status.state == "unreadable":
        raise InputError(f"cannot read {path}: {status.reason}")
    is_live, may_have_job = status.state in ("starting", "running"), folder.jobs.exists() and status.state != "finished"
    if not is_live:
        print(f"{path} is not running. Its state is: {status.state}.")
    if may_have_job and not is_live:
        print("A job that is checking its nodes will stop. One that is queued needs scancel or qdel.")
    elif not is_live:
        return status
    try:
        leave_note(folder.inbox, {"stop": True})
    except OSError as error:
        raise InputError(f"cannot write to {folder.inbox}: {error.strerror}. Ask its owner to stop the run.") from None
    if is_live:
        print(f"asked {path} to save and stop", flush=True)
        if wait:
            _await_end(folder)
    return status_of(folder)


def _await_end(folder: RunFolder) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while live_holder(folder.lease):
        if time.monotonic() > deadline:
            raise RunError(f"the run has not stopped after {_WAIT_SECONDS} s, but still may. See `pretrain status`.")
        time.sleep(0.1)
    print(status_table([status_of(folder)]))


def report(
    paths: Sequence[PathLike],
    output: PathLike | None,
    asked_format: str | None,
    scores: Sequence[str] = (),
    shows_pictures: bool = True,
) -> tuple[Results, bytes]:
    """Also gives the report in its format. That is written to `output`, if there is one."""
    file = None if output is None else user_path(output)
    if file and os.path.exists(file) and not os.path.isfile(file):
        raise InputError(f"--output {file} is not a file. Name one, such as report.html.")
    chosen = _format_of(file, asked_format)
    runs, root = read_runs([user_path(path) for path in paths])
    if all(run.state == "unreadable" for run in runs):
        raise InputError(f"there is nothing to report. {printable(some_of(run.notes[0] for run in runs))}")
    results = replace(Results.of(runs, root, scores), shows_pictures=shows_pictures)
    content = FORMATS[chosen](results).encode(errors="backslashreplace")
    if file:
        _write(file, codecs.BOM_UTF8 * (chosen == "csv") + content)  # or Excel takes the computer's own code page
    return results, content


def print_notes(results: Results) -> None:
    for note in results.notes:
        print(f"note: {printable(note)}", file=sys.stderr)


def _format_of(output: Path | None, asked: str | None) -> str:
    ending = output.suffix.lower() if output else ""
    if ending in OTHER_FORMATS:
        raise InputError(f"--output {output}: report writes no {ending}. End the name in .md, .csv or .html.")
    if output and not asked and ending not in _ENDINGS:
        raise InputError(f"the format of {output} is not clear. End its name in .md, .csv or .html, or add --format.")
    if asked and _ENDINGS.get(ending, asked) != asked:
        print(f"warning: {output} will hold {asked}, as --format says, whatever its ending.", file=sys.stderr)
    return asked or _ENDINGS.get(ending, "markdown")


def _write(output: Path, content: bytes) -> None:
    target = Path(os.path.realpath(output))  # a link stays one
    try:
        make_folder(target.parent)
        with safe_write(target) as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}. Choose another --output.") from None


def export(run_dir: PathLike, out_dir: PathLike, step: str | int, ema: bool, overwrite: bool) -> Verdict:
    if not (step in ("last", "best") or str(step).isdecimal()):
        raise InputError(f"--step: write last, best or a step's number, not {step}.")
    from pretrain.models.export import export_run

    run_dir, folder = (os.path.abspath(user_path(path)) for path in (run_dir, out_dir))
    done = export_run(run_dir, Path(folder), int(step) if str(step).isdecimal() else step, ema, overwrite)
    print(f"exported {done.origin}\n{done.how_to_load}")
    for warning in done.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    result = {"folder": folder, "origin": done.origin, "warnings": done.warnings}
    return Verdict("finished", EXIT_FINISHED, result=result)
