"""All the checks of a node, for `pretrain doctor` and for a job's agent. Only a check loads torch."""

import os
import socket
import sys
import tempfile
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

from pretrain.cluster.gpus import listed_gpus
from pretrain.errors import gist_of
from pretrain.health.node import Finding, check_readable, check_shared_memory, check_writable
from pretrain.host.paths import scratch_folder
from pretrain.jobs.channel import Channel, Message
from pretrain.jobs.paths import input_paths, matches_of
from pretrain.jobs.staging import stage
from pretrain.settings.schema import Settings

_ROOM_BYTES = 16 << 20
_LOG_LINES = 30


class Examination(NamedTuple):
    findings: list[Finding]
    gpus: list[tuple[str, float]]
    """The name and the TFLOP/s of each."""


def examine(settings: Settings, asked_gpus: int = 0) -> Examination:
    import torch

    from pretrain.health import devices
    from pretrain.host.accelerator import describe, gpu_count, gpu_device

    findings, gpus = [devices.check_gpus(settings.trainer.accelerator, len(listed_gpus() or ()), asked_gpus)], []
    uses_gpus = findings[0].state == "ok" and settings.trainer.accelerator != "cpu"
    count, chosen = gpu_count() * uses_gpus, settings.trainer.devices
    for index in [each for each in chosen if each < count] if isinstance(chosen, list) else range(count):
        finding, speed = devices.check_arithmetic(gpu_device(index))
        findings.append(finding)
        gpus.append((describe(gpu_device(index)).name, speed))
    if len(gpus) == count > 1:
        findings.append(devices.check_gpu_links(count))
    findings += [devices.check_arithmetic(torch.device("cpu"))[0], check_shared_memory(bool(gpus))]
    scratch = scratch_folder() or Path(tempfile.gettempdir())
    findings.append(check_writable("scratch", scratch, _ROOM_BYTES, "Ask for scratch space, or set TMPDIR."))
    findings += [check_readable(key, path, matches_of(path)) for key, path in input_paths(settings).items()]
    if settings.run_dir:
        existing = next(path for path in (Path(settings.run_dir), *Path(settings.run_dir).parents) if path.exists())
        findings.append(check_writable("run_dir", existing, _ROOM_BYTES, "Make room, get access, or choose another."))
    return Examination(findings, gpus)


def serve_agent(settings: Settings, asked_gpus: int) -> None:
    """Checks and stages as standard input asks. It lives apart: a check may hang or crash, and holds GPU memory."""
    agent = Channel(socket.socket(fileno=os.dup(sys.stdin.fileno())))
    nccl_log = (scratch_folder() or Path(tempfile.gettempdir())) / f"nccl-{os.getpid()}.log"
    while agent.is_open:
        wait([agent])  # type: ignore[list-item]
        for order in agent.read():
            answer: Message = {}
            if order["do"] == "check":
                from pretrain.host.accelerator import log_transports

                log_transports(nccl_log)
                answer = _as_answer(examine(settings, asked_gpus), settings)
            elif order["do"] == "meet":
                answer = _meet(order, settings, nccl_log)
            elif scratch := scratch_folder():
                for line in stage(settings, scratch):
                    print(f"job: {socket.gethostname()}: {line}", flush=True)
            agent.send(answer)


def _meet(order: Message, settings: Settings, nccl_log: Path) -> Message:
    import torch

    from pretrain.health.devices import time_all_reduces
    from pretrain.host.accelerator import gpu_device, has_used_tcp

    listed = settings.trainer.devices
    indices = (listed if isinstance(listed, list) else range(order["gpus"]))[: order["gpus"]]
    try:
        speeds = time_all_reduces(**order["meeting"], devices=[*map(gpu_device, indices)] or [torch.device("cpu")])
    except (RuntimeError, OSError) as error:
        if nccl_log.exists():  # it goes with the scratch folder
            print(*nccl_log.read_text(errors="replace").splitlines()[-_LOG_LINES:], sep="\n")
        return {"problem": gist_of(error)}
    return {"speeds": speeds, "tcp": has_used_tcp(nccl_log)}


def _as_answer(examination: Examination, settings: Settings) -> Message:
    failed = [each for each in examination.findings if each.state == "failed"]
    return {
        "problem": " ".join(f"{each.topic}: {each.text}" for each in failed),
        "warning": " ".join(each.text for each in examination.findings if each.state == "warning"),
        "lacks_input": any(each.topic in input_paths(settings) for each in failed),
        "links": next((each.text for each in examination.findings if each.topic == "GPU links"), ""),
        "gpus": examination.gpus,
    }
