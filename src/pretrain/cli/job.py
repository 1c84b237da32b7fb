"""`pretrain job`: what the scripts in launch/ ask of the container. Lists are printed with a NUL after each item."""

import argparse
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pretrain.api.start import checked_folder
from pretrain.cluster.gpus import keep_to_share
from pretrain.errors import EXIT_FINISHED, InputError, RunError
from pretrain.health.doctor import serve_agent
from pretrain.host.output import protect_output
from pretrain.host.paths import missing_path
from pretrain.jobs.agent import Agent
from pretrain.jobs.decisions import why_not_continue
from pretrain.jobs.lead import Lead
from pretrain.jobs.paths import input_paths, matches_of, paths_to_bind
from pretrain.jobs.records import begin_job, newest_step, past_jobs
from pretrain.report.status import find_runs
from pretrain.runs.folder import RunFolder
from pretrain.settings.durations import seconds_in
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings
from pretrain.settings.tuning import asks_to_tune, split_tune_options

WANTS_NEW_JOB = 100
"""Added to the lead's exit status."""
LEAD_IS_GONE = 69
"""An agent's exit status."""


def main(command: str, arguments: list[str]) -> int:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    options, training = _parser().parse_args(arguments[:cut]), arguments[cut + 1 :]
    if options.action == "leftovers":
        return print_list(_leftovers(options.folders))
    settings = _settings_of(training)
    if options.action in ("lead", "agent", "helper"):
        protect_output()
    match options.action:
        case "paths":
            return print_list([settings.run_dir or "", *paths_to_bind(settings), *_output_folder(training)])
        case "check":
            _run_folder(settings)
            for key, path in input_paths(settings).items():
                if not matches_of(path):
                    raise missing_path(f"{key}:", Path(path))
        case "log":
            return print_list([str(_run_folder(settings).make_log())])
        case "begin":
            return print_list([str(_begin(options, settings))])
        case "lead":
            outcome = Lead(options.folder, settings, options.address, options.deadline).lead()
            print(f"job: {outcome.why}")
            return outcome.status + WANTS_NEW_JOB * (outcome.what == "new_job")
        case "agent":
            if options.gpus and not _chooses_devices(settings):
                keep_to_share(options.gpus)
            patience = seconds_in(settings.job.join_within)
            if not Agent(options.folder, options.host, options.gpus, training, patience).run():
                return LEAD_IS_GONE
        case "bad_nodes":
            jobs = past_jobs(RunFolder(str(settings.run_dir)))
            return print_list(sorted({host for job in jobs for host in job.bad_nodes}))
        case "helper":
            serve_agent(settings, options.gpus)
    return EXIT_FINISHED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pretrain job", description=__doc__, epilog="The settings follow `--`.")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("paths", help="the run folder, then what else to bind")
    actions.add_parser("check", help="refuse what can be refused without torch")
    actions.add_parser("log", help="make the run folder and its log")
    begin = actions.add_parser("begin", help="record a job, and give its folder")
    for name in ("scheduler", "id", "submission"):
        begin.add_argument(name)
    begin.add_argument("hosts", nargs="+")
    lead = actions.add_parser("lead", help=f"lead the job; {WANTS_NEW_JOB} more in the exit status asks for another")
    agent = actions.add_parser("agent", help="work for the lead on this node")
    for each, name in ((lead, "address"), (agent, "host")):
        each.add_argument("folder", type=Path)
        each.add_argument(name)
    lead.add_argument("deadline", nargs="?", type=float)
    for each in (agent, actions.add_parser("helper", help="check and stage for an agent")):
        each.add_argument("gpus", type=int, help="how many the job asked for on each node; 0 if that is not known")
    actions.add_parser("bad_nodes", help="the nodes that have failed this run")
    leftovers = actions.add_parser("leftovers", help="each host and scratch folder that a job may have left")
    leftovers.add_argument("folders", nargs="+", type=Path)
    return parser


def _settings_of(training: list[str]) -> Settings:
    """A job that tunes keeps its log and its records with the study, and leaves the run's own folder alone."""
    if not asks_to_tune(training):
        return resolve(layers_from(training)).settings
    tuning, rest = split_tune_options(training)
    return replace(resolve(layers_from(rest)).settings, run_dir=str(tuning.study))


def _chooses_devices(settings: Settings) -> bool:
    return bool(settings.gpus) or settings.trainer.accelerator == "cpu" or isinstance(settings.trainer.devices, list)


def _output_folder(training: list[str]) -> list[str]:
    return [str(split_tune_options(training)[0].output.parent)] if asks_to_tune(training) else []


def _run_folder(settings: Settings) -> RunFolder:
    if settings.dry_run or (folder := checked_folder(settings)) is None:
        raise InputError("a job needs a run that writes its run_dir. Turn off dry_run and trainer.fast_dev_run.")
    return folder


def _begin(options: argparse.Namespace, settings: Settings) -> Path:
    run = _run_folder(settings)
    # A scheduler requeues a job whose first node died, without asking anyone.
    earlier = [job for job in past_jobs(run) if job.submission == options.submission]
    if why := why_not_continue(earlier, newest_step(run), settings.job):
        raise RunError(f"{why}. Submit it again to go on.")
    folder, _ = begin_job(run, options.scheduler, options.id, options.submission, options.hosts)
    return folder


def _leftovers(folders: list[Path]) -> Iterable[str]:
    jobs = [job for folder in folders for run in find_runs(folder) for job in past_jobs(run)]
    left = {pair: None for job in jobs for pair in job.scratch.items() if not job.ended or pair[0] in job.bad_nodes}
    return (word for pair in left for word in pair)


def print_list(words: Iterable[str]) -> int:
    sys.stdout.buffer.write(b"".join(os.fsencode(word) + b"\0" for word in words))
    return EXIT_FINISHED
