"""`pretrain campaign`: a table of runs. On a cluster, launch/campaign.sh takes the same words."""

import argparse
import hashlib
import json
import math
import os
import shlex
import signal
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import asdict
from fnmatch import fnmatchcase

from pretrain.campaign.driver import AlreadyDrivenError, Driver, cannot_write
from pretrain.campaign.file_reader import sound_table
from pretrain.campaign.schedulers.shell import NotNowError, Shell
from pretrain.campaign.state import State, state_of
from pretrain.campaign.status import lines_of, status_text
from pretrain.campaign.table import CampaignPaths
from pretrain.campaign.tick import is_open
from pretrain.campaign.timing import timing_of
from pretrain.errors import EXIT_FAILED, EXIT_FINISHED, EXIT_STOPPED, InputError, RunError, counted, some_of, suggest
from pretrain.runs.inbox import leave_note
from pretrain.runs.lease import live_holder
from pretrain.settings.durations import clock_text

_WATCH_SECONDS = 5
_CANCEL_SECONDS = 300
_BEGIN_AGAIN_SECONDS = 30
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def main(command: str, arguments: list[str]) -> int:
    if len(arguments) > 2 and arguments[0] in ("needs", "job"):
        from pretrain.cli import campaign_scripts

        return campaign_scripts.main(*arguments)
    options = parser_of(command).parse_args(arguments or ["--help"])
    paths = CampaignPaths(options.file)
    if os.path.exists(image := os.environ.get("PRETRAIN_IMAGE", "")):
        os.environ["PRETRAIN_IMAGE"] = os.path.abspath(image)
    os.chdir(paths.home)
    shell = Shell(paths.home)
    match options.action:
        case "check":
            from pretrain.cli.campaign_check import check

            return check(paths, shell, options.quick, options.new_runs)
        case "run":
            before = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup, for its errands too
            try:
                return (_run_once if options.once else _run)(paths, shell, ["--quick"] * options.quick)
            finally:
                signal.signal(signal.SIGHUP, before)
        case "status":
            return _status(paths, shell, options.watch, options.json)
        case "cancel":
            return _cancel(paths, shell, options.runs, wait=not options.no_wait)
        case _:
            return _retry(paths, options.runs)


def parser_of(command: str) -> argparse.ArgumentParser:
    about = "Train a table of runs from one YAML file. With the container image, use launch/campaign.sh in its place."
    parser = argparse.ArgumentParser(prog=f"pretrain {command}", description=about)
    actions = parser.add_subparsers(dest="action", required=True)
    summaries = {
        "check": "list the problems of all runs, and say whether they fit before the campaign's end",
        "run": "submit the runs and watch them until all have ended; the same command resumes the campaign",
        "status": "show the state, step and score of each run",
        "cancel": "have runs save a checkpoint and stop, and do not submit them again",
        "retry": "submit failed and cancelled runs again; they resume from their checkpoints",
    }
    check, run, status, cancel, retry = (
        actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in summaries.items()
    )
    for each in (check, run, status, cancel, retry):
        each.add_argument("file", metavar="FILE", help="the campaign file, such as configs/campaigns/demo.yaml")
    for each in (check, run):
        each.add_argument(
            "--quick", action="store_true", help="check the settings and paths, but not the models or data"
        )
    check.add_argument("--new_runs", action="store_true", help="check only the runs that are new or edited")
    run.add_argument(
        "--once", action="store_true", help="poll the scheduler once, submit what is due, and exit; for cron"
    )
    status.add_argument("--watch", action="store_true", help=f"show it again every {_WATCH_SECONDS} seconds")
    status.add_argument("--json", action="store_true", help="print a line of JSON for each run, instead of a table")
    for each in (cancel, retry):
        each.add_argument("runs", metavar="RUN", nargs="*", help="run names, or patterns like 'bce*'; by default all")
    cancel.add_argument("--no_wait", action="store_true", help="do not wait until the jobs have left the queue")
    return parser


def _run_once(paths: CampaignPaths, shell: Shell, check_options: list[str]) -> int:
    with suppress(AlreadyDrivenError), closing(Driver(paths, shell, check_options)) as driver:
        driver.step()
    return EXIT_FINISHED


def _run(paths: CampaignPaths, shell: Shell, check_options: list[str]) -> int:
    with closing(_driver_when_it_can(paths, shell, check_options)) as driver:
        runs = counted(len(driver.state.table.runs), "run")
        print(f"managing {runs}. After Ctrl-C their jobs go on, and the same command takes them up again", flush=True)
        driver.step_when_it_can()
        while not driver.is_over:
            driver.rest()
            driver.step_when_it_can()
    state = driver.state
    lines = lines_of(paths, state)
    counts = Counter(line.state for line in lines)
    print(f"\n{status_text(state, lines, time.time(), None)}")
    if counts["failed"] or counts["cancelled"]:
        print(f"to start failed and cancelled runs again: campaign retry {shlex.quote(paths.given)}")
    print(f"results: pretrain report {shlex.quote(os.path.abspath(state.table.folder))}")
    if counts["failed"] or counts["mismatch"]:
        return EXIT_FAILED
    return EXIT_FINISHED if counts["finished"] == len(lines) else EXIT_STOPPED


def _driver_when_it_can(paths: CampaignPaths, shell: Shell, check_options: list[str]) -> Driver:
    while True:
        try:
            return Driver(paths, shell, check_options)
        except NotNowError as error:
            print(f"warning: {error}\ntrying again in {_BEGIN_AGAIN_SECONDS} s", flush=True)
        time.sleep(_BEGIN_AGAIN_SECONDS)


def _status(paths: CampaignPaths, shell: Shell, watch: bool, as_json: bool) -> int:
    while True:
        state = state_of(paths) or _not_begun(paths, shell)
        lines = lines_of(paths, state)
        if as_json:
            for line in lines:
                own: dict = {"name": line.run.name, "owner": line.run.owner, "job": line.job, "state": line.state}
                own |= {"incident": line.incident, "warnings": line.comparison.warnings}
                print(json.dumps(asdict(line.status) | own))
        else:
            is_over = all(line.state in ("finished", "failed", "cancelled", "blocked", "mismatch") for line in lines)
            text = status_text(state, lines, time.time(), None if is_over else _who_drives(paths, state))
            if _has_new_edit(paths, state):
                text += (
                    "\nthe file has an edit that is not shown here. `campaign check` says what `run` will make of it"
                )
            print(_CLEAR_SCREEN * (watch and sys.stdout.isatty()) + text, flush=True)
        if not watch:
            return EXIT_FINISHED
        time.sleep(_WATCH_SECONDS)


def _has_new_edit(paths: CampaignPaths, state: State) -> bool:
    with suppress(InputError):
        return not state.broken_edit and state.file_digest not in ("", hashlib.sha256(paths.read_file()).hexdigest())
    return False


def _not_begun(paths: CampaignPaths, shell: Shell) -> State:
    return State(sound_table(paths, paths.read_file(), shell.describe_site), time.time())


def _who_drives(paths: CampaignPaths, state: State) -> str:
    polled = f"; the queue was read {clock_text(max(0, time.time() - state.polled))} ago" if state.polled else ""
    if holder := live_holder(paths.lease):
        return f"`campaign run` is running as process {holder.pid} on {holder.host}{polled}"
    return f"`campaign run` is not running, so no run is submitted{polled}" if state.polled else "it has not begun"


def _cancel(paths: CampaignPaths, shell: Shell, words: list[str], wait: bool) -> int:
    state = _begun(paths)
    names = _chosen(state, words) if words else list(dict.fromkeys([*state.table.runs, *state.submissions]))
    _request(paths, {"cancel": names})
    deadline = time.monotonic() + _CANCEL_SECONDS
    while True:
        if not live_holder(paths.lease):
            with suppress(AlreadyDrivenError), closing(Driver(paths, shell, None)) as driver:
                driver.step()
        state = _begun(paths)
        left = [name for name in names if state.entry(name).submission or not state.entry(name).verdict]
        if not (left and wait):
            cancelled = counted(sum(state.entry(name).verdict == "cancelled" for name in names), "run")
            print(f"asked {some_of(left)} to stop" if left else f"{cancelled} cancelled, with no job left")
            return EXIT_FINISHED
        if time.monotonic() > deadline:
            why = state.silence or state.cancel_problem or "see `campaign status`"
            raise RunError(f"after {_CANCEL_SECONDS} s there are still jobs of {some_of(left)}: {why}")
        time.sleep(min(2, state.table.poll_every))


def _retry(paths: CampaignPaths, words: list[str]) -> int:
    state = _begun(paths)
    chosen, given_up = set(_chosen(state, words or ["*"])), ("failed", "cancelled", "missing")
    lines = [line for line in lines_of(paths, state) if line.run.name in chosen]
    names = [line.run.name for line in lines if line.state in given_up]
    # Only by name, since their fine-tunes are then made again.
    for line in (line for line in lines if words and line.state == "finished" and line.status.cut):
        now, earlier = max(time.time(), state.table.start or 0), line.status.finish_by or 0
        has_end = state.table.stops_at(state.began) < math.inf
        later = timing_of(state.table, line.run, state.began, now, earlier).finish_by if has_end else math.inf
        if not is_open(state, now) or later <= earlier:
            fix = "Set a later end in the campaign file, and use `campaign run` first."
            raise InputError(f"{line.run.name} was cut short by finish_by, and has no more time than before. {fix}")
        names.append(line.run.name)
    if not names:
        raise InputError("none of those runs has failed or was cancelled. See `campaign status`.")
    _request(paths, {"retry": names})
    print(f"{some_of(names)} will start again" + " at the next `campaign run`" * (not live_holder(paths.lease)))
    return EXIT_FINISHED


def _begun(paths: CampaignPaths) -> State:
    if not (state := state_of(paths)):
        raise InputError(f"{paths.given} has not been run, so it has no jobs.")
    return state


def _chosen(state: State, words: list[str]) -> list[str]:
    matches = {word: [name for name in state.table.runs if fnmatchcase(name, word)] for word in words}
    for word, names in matches.items():
        if not names:
            raise InputError(f"there is no run named {word}.{suggest(word, state.table.runs)}")
    return list(dict.fromkeys(name for names in matches.values() for name in names))


def _request(paths: CampaignPaths, note: dict[str, list[str]]) -> None:
    try:
        leave_note(paths.inbox, note)
    except OSError as error:
        raise cannot_write(paths.inbox, error) from None
