"""`pretrain tune`: check what needs no torch, join the other tuners of the launch, then lead or follow."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace

from pretrain.cli import train
from pretrain.cluster.job import Job
from pretrain.cluster.ranks import Rank, rank_from_launcher, ranks_of_this_node
from pretrain.cluster.resources import visible_gpus
from pretrain.errors import EXIT_FAILED, EXIT_FINISHED, InputError, RunError
from pretrain.output import protect_output
from pretrain.recovery.signals import StopSignals
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.tuning import split_tune_options
from pretrain.tuning.output import Output


def main(command: str, arguments: list[str]) -> int:
    started = time.time()
    options, arguments = split_tune_options(arguments)
    layers, launched = layers_from(arguments), rank_from_launcher()
    settings, output = resolve(layers).settings, Output(options.output, arguments)
    if settings.dry_run:
        return train.main("fit", arguments)
    if settings.detach:
        raise InputError("tune does not detach. Leave it out, or use nohup.")
    train.checked_folder(replace(settings, run_dir=None, dry_run=True))
    protect_output()
    layout, gpus = train.take_devices(settings, launched, _gpus_seen_by_a_fork)
    signals = StopSignals()
    signals.install()
    started = time.time() if settings.wait_for_gpus else started
    ranks = [launched] if launched else ranks_of_this_node(layout.local_size, layout.nodes)

    from torch.distributed import DistError

    from pretrain.tuning.study import Study
    from pretrain.tuning.team import Team, lost_contact
    from pretrain.tuning.tuner import Tuner

    # Forks share one import of torch, which would else be most of a trial. They cannot if it has woken CUDA.
    start_method = "fork" if not gpus or _gpus_seen_by_a_fork() else "spawn"
    deadline = min(started + options.budget_seconds, float(os.environ.get("PRETRAIN_DEADLINE") or "inf"))
    try:
        team = Team(Job("fit", layers, layout, Rank(), None), ranks, start_method, lambda: bool(signals.received))
        with signals.deferred():
            if not team.leads:
                return team.follow()
            status = EXIT_FAILED
            try:
                with closing(Study(options.study)) as study:
                    Tuner(options, deadline, team, study, output).tune()
                status = EXIT_FINISHED
            except RunError as error:
                status = error.exit_status
                raise
            finally:
                team.dismiss(status)
    except DistError as error:
        raise lost_contact(error) from None
    return status


def _gpus_seen_by_a_fork() -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(visible_gpus).result()
