"""`pretrain status` and `stop`: commands on run folders, which need no torch."""

import argparse
import json
import time
from dataclasses import asdict
from pathlib import Path

from pretrain.errors import EXIT_FINISHED, InputError, RunError
from pretrain.paths import user_path
from pretrain.report.status import find_runs, status_of
from pretrain.report.status_table import status_table
from pretrain.runs.folder import RunFolder
from pretrain.runs.inbox import leave_note
from pretrain.runs.lease import look_at_lease

_WAIT_SECONDS = 120


def main(command: str, arguments: list[str]) -> int:
    options = parser_of(command).parse_args(arguments)
    if command == "status":
        statuses = [status_of(run) for path in options.paths for run in find_runs(user_path(path))]
        print("\n".join(json.dumps(asdict(each)) for each in statuses) if options.json else status_table(statuses))
    else:
        _stop(user_path(options.run_dir), wait=not options.no_wait)
    return EXIT_FINISHED


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"pretrain {command}", allow_abbrev=False)
    if command == "status":
        parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a run_dir, or a folder of them")
        parser.add_argument("--json", action="store_true", help="a line of JSON for each run")
    else:
        parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="the run to save and stop, from any node")
        parser.add_argument("--no_wait", action="store_true", help="do not wait until it has stopped")
    return parser


def _stop(path: Path, wait: bool) -> None:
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
        return
    try:
        leave_note(folder.inbox, {"stop": True})
    except OSError as error:
        raise InputError(f"cannot write to {folder.inbox}: {error.strerror}. Ask its owner to stop the run.") from None
    if is_live:
        print(f"asked {path} to save and stop", flush=True)
        if wait:
            _await_end(folder)


def _await_end(folder: RunFolder) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while (lease := look_at_lease(folder.lease)) and lease.is_live():
        if time.monotonic() > deadline:
            raise RunError(f"it still runs after {_WAIT_SECONDS} s. The request stands; see `pretrain status`.")
        time.sleep(0.1)
    print(status_table([status_of(folder)]))
