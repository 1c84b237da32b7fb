"""`pretrain fit`, `validate`, `test` and `predict`: check what needs no torch, then start the ranks."""

import gc
import importlib
import json
import os
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from pretrain.cluster.gpus import claim_idle_gpus
from pretrain.cluster.job import Job
from pretrain.cluster.layout import Layout, PlannedJob, choose_layout, planned_layout
from pretrain.cluster.ranks import Rank, rank_from_launcher, ranks_of_this_node
from pretrain.cluster.resources import visible_gpus
from pretrain.errors import EXIT_FINISHED, InputError, RunError
from pretrain.health.heartbeat import Heartbeat
from pretrain.output import protect_output
from pretrain.provenance import provenance
from pretrain.recovery.signals import StopSignals
from pretrain.recovery.supervisor import Supervisor
from pretrain.recovery.verdicts import ACCOUNT_VARIABLE, Verdict, verdict_of
from pretrain.runs.folder import RunFolder
from pretrain.settings.durations import seconds_in
from pretrain.settings.help import settings_help
from pretrain.settings.keys import flat_values, nested
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings
from pretrain.settings.yaml_text import dump_yaml

_USAGE = """usage: pretrain {command} [--config FILE ...] [--key value ...] [--print_config]

A later config wins over an earlier one, and flags win over all. Mappings merge, and null clears one.
The settings, with their defaults:
"""
_LET_FIRST_RANK_SPEAK_SECONDS = 2


def main(command: str, arguments: list[str]) -> int:
    started = time.time()
    if {"-h", "--help"} & set(arguments):
        print(_USAGE.format(command=command), settings_help(), sep="\n")
        return EXIT_FINISHED
    launched = rank_from_launcher()
    try:
        verdict = _run(command, arguments, launched, started)
    except RunError as error:
        verdict = Verdict("refusal", error.exit_status, str(error))
    if verdict.summary:
        whose = f"rank {launched.index}: " if launched and launched.index else ""
        if whose:  # torchrun then ends the others before they repeat the message
            time.sleep(_LET_FIRST_RANK_SPEAK_SECONDS)
        print(f"{verdict.details}\n{whose}error: {verdict.summary}".lstrip(), file=sys.stderr)
    return verdict.status


def _run(command: str, arguments: list[str], launched: Rank | None, started: float) -> Verdict:
    if command != "fit" and arguments and not arguments[0].startswith("-"):
        raise InputError(f"{command} takes its weights after a flag: --model.init_from {shlex.quote(arguments[0])}.")
    layers = layers_from([argument for argument in arguments if argument != "--print_config"])
    settings = resolve(layers).settings
    if "--print_config" in arguments:
        print(dump_yaml(nested(flat_values(settings))), end="")
        return Verdict("finished", EXIT_FINISHED)
    folder = checked_folder(settings) if command == "fit" else None
    if settings.detach and not settings.dry_run:
        _detach(folder, launched)
    if command == "fit" and not settings.dry_run:
        protect_output()
    layout, gpus = take_devices(settings, launched, visible_gpus)
    started = time.time() if settings.gpus else started
    work = partial(_run_rank, Job(command, layers, layout, Rank(), _deadline(settings, started), started))
    if settings.dry_run:
        everyone = Rank(world_size=layout.local_size * layout.nodes, local_size=layout.local_size)
        return verdict_of(partial(work, launched or everyone, StopSignals(), Heartbeat()), "the dry run")

    def ranks() -> list[Rank]:
        return [launched] if launched else ranks_of_this_node(layout.local_size, layout.nodes)

    supervisor = Supervisor(work, "spawn" if gpus else "fork", ranks, folder, settings.restart)
    StopSignals().install()
    if not gpus:  # forks share one import, which takes seconds; CUDA does not survive a fork
        _import_training()
    verdict = supervisor.run()
    if for_the_job := os.environ.get(ACCOUNT_VARIABLE):
        with suppress(OSError):
            Path(for_the_job).write_text(json.dumps(asdict(supervisor.account)))
    return verdict


def take_devices(settings: Settings, launched: Rank | None, count_gpus: Callable[[], int]) -> tuple[Layout, int]:
    """Also gives the number of GPUs that this process sees."""
    trainer = settings.trainer
    if settings.dry_run and (job := os.environ.get("PRETRAIN_PLAN_FOR")):
        return planned_layout(trainer, PlannedJob.of(job), settings.job.spare_nodes), 0
    if settings.gpus and launched:
        raise InputError(
            f"gpus is for a server without a launcher, and {launched.launcher} started this. Leave it out."
        )
    if settings.gpus:
        StopSignals().install()
        claimed = claim_idle_gpus(
            int(settings.gpus.removeprefix("free:")), settings.wait_for_gpus and not settings.dry_run
        )
        print(f"{'gpus':11}{', '.join(f'{gpu.number} ({gpu.uuid})' for gpu in claimed)}", flush=True)
        accelerator = "cpu" if trainer.accelerator == "cpu" else "gpu"  # never the CPU in silence
        trainer = replace(trainer, accelerator=accelerator, devices=len(claimed))  # type: ignore[arg-type]
    gpus = 0 if trainer.accelerator == "cpu" else count_gpus()
    return choose_layout(trainer, launched, gpus, settings.dry_run), gpus


def _deadline(settings: Settings, started: float) -> float | None:
    deadlines = [started + seconds_in(settings.time_limit)] if settings.time_limit else []
    if of_the_job := os.environ.get("PRETRAIN_DEADLINE"):
        deadlines.append(float(of_the_job))
    return min(deadlines, default=None)


def _detach(folder: RunFolder | None, launched: Rank | None) -> None:
    """Returns in a new session, which outlives the terminal."""
    if provenance()["image"]:
        raise InputError("a container ends with its first process. Use launch/local.sh --detach.")
    if launched or folder is None:
        raise InputError("detach is for `fit` with a run_dir and without a launcher. Leave it out.")
    log = folder.make_log()
    if pid := os.fork():
        print(f"process {pid} runs it. Follow it with: tail -f {shlex.quote(str(log))}", flush=True)
        os._exit(EXIT_FINISHED)
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)


def checked_folder(settings: Settings) -> RunFolder | None:
    needed = {
        "data.train, such as visualatom-1k": settings.data.train,
        "model.init_from, or a model.arch such as deit_tiny_patch16_224": settings.model.arch
        or settings.model.init_from,
        "run_dir, such as runs/first": settings.run_dir or settings.dry_run or settings.trainer.fast_dev_run,
    }
    if missing := [name for name, given in needed.items() if not given]:
        fix = "Give that run's config.yaml too" if settings.ckpt_path else "`--config smoke` is a complete example"
        raise InputError(f"fit needs {'; '.join(missing)}. {fix}.")
    if not settings.run_dir or settings.trainer.fast_dev_run:
        return None
    folder = RunFolder(settings.run_dir)
    folder.check_usable()
    return folder


def _run_rank(job: Job, rank: Rank, signals: StopSignals, heart: Heartbeat) -> int:
    _import_training()
    from pretrain.training.commands import run_command

    return run_command(replace(job, rank=rank), signals, heart)


def _import_training() -> None:
    """What torch makes on import lives for ever. Searching it for garbage takes a fifth of the import's time."""
    gc.disable()
    try:
        importlib.import_module("pretrain.training.commands")
        gc.freeze()
    finally:
        gc.enable()
