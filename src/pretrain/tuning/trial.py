"""One trial of `pretrain tune` on one rank: a few timed steps of the real run, which write nothing."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import torch
from lightning.pytorch.callbacks import (
    Checkpoint,
    DeviceStatsMonitor,
    EarlyStopping,
    LearningRateMonitor,
    ThroughputMonitor,
    Timer,
)

from pretrain.cluster.job import Job
from pretrain.cluster.ranks import Rank
from pretrain.errors import EXIT_FINISHED, EXIT_STOPPED
from pretrain.host.collectives import from_all
from pretrain.host.paths import name_for
from pretrain.models.cost import Cost
from pretrain.optim.statistics import has_statistics
from pretrain.recovery.policy import Attempt
from pretrain.recovery.remedies import Remedies
from pretrain.settings import tuning
from pretrain.settings.keys import KEYS, flat_values
from pretrain.settings.layers import layer_of
from pretrain.settings.schema import Settings
from pretrain.settings.trainer import listed_classes
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.supervisor.signals import StopSignals
from pretrain.training.attempt import Parts, run_attempt
from pretrain.training.device.compilation import can_compile_for_gpu
from pretrain.training.device.hardware import Device, device_of, like_the_weakest, require_usable
from pretrain.training.distributed.rendezvous import connect, disconnect
from pretrain.training.distributed.roll_call import RollCall
from pretrain.training.logging.attempt_log import AttemptLog
from pretrain.training.run import Run
from pretrain.training.trainer import class_of, quiet_libraries
from pretrain.tuning.stopwatch import Measured, Stopwatch
from pretrain.tuning.study import Facts, Order

_ENDLESS_STEPS = 10**9
_WRITES_NOTHING = {
    "run_dir": None,
    "data.val": None,
    "data.held_out_instances": 0,
    "data.held_out_share": 0,
    "guard.enabled": False,  # a trial outruns its schedule, and what it learns does not count
    "trainer.fast_dev_run": False,
    "trainer.logger": False,
    "trainer.profiler": None,
    "trainer.enable_progress_bar": False,
}
_WRITE_OR_STOP = (Checkpoint, DeviceStatsMonitor, EarlyStopping, LearningRateMonitor, ThroughputMonitor, Timer)


def run_trial(job: Job, order: Order, said: Connection, rank: Rank, signals: StopSignals, heart: Heartbeat) -> int:
    """The first rank sends what it finds to `said`."""
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)  # a trial's ranks meet at a port of their own
    for stream in (1, 2):  # a failure comes back as a verdict
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    def report(name: str, value: Any) -> None:
        if rank.index == 0:
            said.send((name, value))

    job = _with(replace(job, rank=rank), _WRITES_NOTHING | _harmless_callbacks(job) | order.values)
    quiet_libraries()
    torch.set_num_threads(1)
    run, device = Run.open(job), device_of(job)
    parts = Parts.of(run)
    require_usable(device)
    connect(job.rank, device.torch_device, roll_call := RollCall(job.rank, heart))
    device = like_the_weakest(device, from_all(device))
    hardware = run.fitted_to(device, parts.cost, Remedies())
    report("facts", _facts(run, device, parts, min(from_all(hardware.cores))))
    run.require_shared_memory(hardware, parts.cost)
    endless = replace(run, probe=None, rank_source=None, steps=replace(run.steps, total=_ENDLESS_STEPS))
    with suppress(Measured):
        run_attempt(
            AttemptLog(endless, Attempt(), None), parts, hardware, signals, roll_call, [Stopwatch(order, report)]
        )
        return EXIT_STOPPED
    disconnect()
    return EXIT_FINISHED


def _with(job: Job, values: dict[str, Any]) -> Job:
    return replace(job, given=job.given.overridden(layer_of(values, "a trial")))


def _harmless_callbacks(job: Job) -> dict[str, Any]:
    """The others stay, since they take time too."""
    listed = listed_classes(job.given.settings.trainer.callbacks)
    return {
        "trainer.callbacks": [each for each in listed if not issubclass(class_of("callbacks", each), _WRITE_OR_STOP)]
    }


def _facts(run: Run, device: Device, parts: Parts, cores: int) -> Facts:
    settings, rank = run.settings, run.job.rank
    unset = _with(run.job, {key: KEYS[key].default for key in tuning.KNOBS}).given.settings
    data = replace(settings.data, num_workers=None, micro_batch_size=None)
    model = replace(settings.model, compile=unset.model.compile)
    automatic = replace(settings, data=data, model=model, speed=unset.speed)
    machine = (device.name, cores, rank.world_size, rank.local_size, torch.__version__)
    has_compiler = bool(shutil.which(os.environ.get("CXX") or "g++"))
    return Facts(
        identity=name_for(*machine, _recipe_of(settings)),
        device=device.name,
        on_gpu=device.is_gpu,
        can_compile=device.has_fast_fp16 and can_compile_for_gpu() if device.is_gpu else has_compiler,
        cores=cores,
        ranks=rank.world_size,
        local_ranks=rank.local_size,
        global_batch_size=settings.data.global_batch_size,
        has_batch_norm=any(map(has_statistics, parts.module.modules())),
        given=_knobs(run, device, parts.cost),
        automatic=_knobs(replace(run, settings=automatic), device, parts.cost),
    )


def _knobs(run: Run, device: Device, cost: Cost) -> dict[str, Any]:
    """With all that was left to the hardware filled in."""
    hardware, values = run.fitted_to(device, cost, Remedies()), flat_values(run.settings)
    return {key: values[key] for key in tuning.KNOBS} | {
        tuning.WORKERS: hardware.workers,
        tuning.THREADS: hardware.threads,
        tuning.MICRO_BATCH: run.shares(hardware).largest_micro_batch,
        tuning.COMPILE: hardware.compile,
        tuning.MEMORY_FORMAT: "channels_last" if hardware.channels_last else "contiguous",
    }


def _recipe_of(settings: Settings) -> dict[str, Any]:
    """All that bears on speed, and that no trial changes."""
    sections = ("model.", "objective.", "data.", "speed.", "trainer.")
    return {
        key: value
        for key, value in flat_values(settings).items()
        if key.startswith(sections) and key not in tuning.KNOBS
    }
