"""Runs `fit`, `validate`, `test`, `predict`, `probe` and `tune`: checks what needs no torch, and starts the ranks.

These take over their process: its signals, its output and its environment. The command line calls them directly, and
the functions for Python call them in a child process.
"""

import json
import multiprocessing
import os
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from pretrain.cluster.gpus import claim_idle_gpus, visible_gpus
from pretrain.cluster.job import Job
from pretrain.cluster.layout import Layout, PlannedJob, choose_layout, planned_layout
from pretrain.cluster.ranks import Rank, rank_from_launcher, ranks_of_this_node
from pretrain.errors import EXIT_FINISHED, InputError
from pretrain.host.imports import import_quickly
from pretrain.host.memory import SharedFile
from pretrain.host.output import protect_output
from pretrain.host.provenance import provenance
from pretrain.recovery.verdicts import ACCOUNT_VARIABLE, Verdict, verdict_of
from pretrain.runs.folder import RunFolder
from pretrain.settings.durations import seconds_in
from pretrain.settings.resolve import Resolved
from pretrain.settings.schema import Settings
from pretrain.settings.tuning import TuneOptions
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.supervisor.signals import StopSignals
from pretrain.supervisor.supervisor import Supervisor
from pretrain.tuning.output import Output


def run(command: str, given: Resolved, started: float) -> Verdict:
    """`started` is when the user gave the command, from which time_limit counts."""
    settings, launched = given.settings, rank_from_launcher()
    folder = checked_folder(settings) if command == "fit" else None
    if settings.detach and not settings.dry_run:
        _detach(folder, launched)
    if command == "fit" and not settings.dry_run:
        protect_output()
    layout, gpus = _take_devices(settings, launched, visible_gpus)
    started = time.time() if settings.gpus else started
    job = Job(command, given, layout, Rank(), _deadline(settings, started), started)
    work = partial(_run_rank, replace(job, shared_file=SharedFile.new()))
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


def tune(options: TuneOptions, configs: Sequence[str], given: Resolved, started: float) -> Verdict:
    """Checks what needs no torch before it becomes one of the launch's tuners."""
    settings, launched, output = given.settings, rank_from_launcher(), Output(options.output, configs, given)
    if settings.dry_run:
        return run("fit", given, started)
    if settings.detach:
        raise InputError("tune does not detach. Leave it out, or use nohup.")
    checked_folder(replace(settings, run_dir=None, dry_run=True))
    protect_output()
    layout, gpus = _take_devices(settings, launched, _gpus_seen_by_a_fork)
    signals = StopSignals()
    signals.install()
    started = time.time() if settings.wait_for_gpus else started
    ranks = [launched] if launched else ranks_of_this_node(layout.local_size, layout.nodes)

    from pretrain.tuning import team, tuner

    # Forks share one import of torch, which would else be most of a trial. They cannot if it has woken CUDA.
    start_method = "fork" if not gpus or _gpus_seen_by_a_fork() else "spawn"
    deadline = min(started + options.budget_seconds, float(os.environ.get("PRETRAIN_DEADLINE") or "inf"))
    join = partial(team.Team, Job("fit", given, layout, Rank(), None), ranks, start_method, signals)
    return tuner.tune(options, deadline, join, output)


def _gpus_seen_by_a_fork() -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(visible_gpus).result()


def _take_devices(settings: Settings, launched: Rank | None, count_gpus: Callable[[], int]) -> tuple[Layout, int]:
    """Also gives the number of GPUs that this process sees."""
    trainer = settings.trainer
    if settings.dry_run and (job := os.environ.get("PRETRAIN_PLAN_FOR")):
        return planned_layout(trainer, PlannedJob.of(job), settings.job.spare_nodes), 0
    if settings.gpus and launched:
        raise InputError(f"--gpus free:N cannot choose GPUs under {launched.launcher}. Leave it out.")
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
        raise InputError("--detach does not work inside a container. Use launch/local.sh --detach.")
    if launched or folder is None:
        raise InputError("--detach needs `fit` with a run_dir, and no srun, mpirun or torchrun. Leave it out.")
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


def _run_rank(job: Job, rank: Rank, signals: StopSignals, heart: Heartbeat) -> int | Verdict:
    _import_training()
    from pretrain.api.rank import run_command

    return run_command(replace(job, rank=rank), signals, heart)


def _import_training() -> None:
    import_quickly("pretrain.api.rank")
    from pretrain.host.jit import compile_kernels

    compile_kernels()
