"""`pretrain doctor`: the checks that a job runs on each of its nodes."""

import socket
import tempfile
from pathlib import Path
from typing import NamedTuple

from pretrain.cluster.gpus import listed_gpus
from pretrain.errors import EXIT_FAILED, EXIT_FINISHED
from pretrain.health.node import Finding, check_readable, check_shared_memory, check_writable
from pretrain.jobs.paths import input_paths, matches_of
from pretrain.provenance import provenance
from pretrain.scratch import scratch_folder
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings

_USAGE = """usage: pretrain doctor [--config FILE ...] [--key value ...]

Checks this node as a job does: GPUs, arithmetic, shared memory, scratch, and the config's data and run_dir."""
_ROOM_BYTES = 16 << 20


class Examination(NamedTuple):
    findings: list[Finding]
    gpus: list[tuple[str, float]]
    """The name and the TFLOP/s of each."""


def main(command: str, arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(_USAGE)
        return EXIT_FINISHED
    findings = examine(resolve(layers_from(arguments)).settings).findings
    print(f"{socket.gethostname()}: {', '.join(f'{name} {value}' for name, value in provenance().items() if value)}")
    for topic, state, text in findings:
        print(f"{state.upper() if state == 'failed' else state:9}{topic:17}{text}")
    return EXIT_FAILED if any(each.state == "failed" for each in findings) else EXIT_FINISHED


def examine(settings: Settings, asked_gpus: int = 0) -> Examination:
    import torch

    from pretrain.accelerator import describe, gpu_count, gpu_device
    from pretrain.health import devices, links

    findings, gpus = [devices.check_gpus(settings.trainer.accelerator, len(listed_gpus() or ()), asked_gpus)], []
    uses_gpus = findings[0].state == "ok" and settings.trainer.accelerator != "cpu"
    count, chosen = gpu_count() * uses_gpus, settings.trainer.devices
    for index in [each for each in chosen if each < count] if isinstance(chosen, list) else range(count):
        finding, speed = devices.check_arithmetic(gpu_device(index))
        findings.append(finding)
        gpus.append((describe(gpu_device(index)).name, speed))
    if len(gpus) == count > 1:
        findings.append(links.check_gpu_links(count))
    findings += [devices.check_arithmetic(torch.device("cpu"))[0], check_shared_memory(bool(gpus))]
    scratch = scratch_folder() or Path(tempfile.gettempdir())
    findings.append(check_writable("scratch", scratch, _ROOM_BYTES, "Ask for scratch space, or set TMPDIR."))
    findings += [check_readable(key, path, matches_of(path)) for key, path in input_paths(settings).items()]
    if settings.run_dir:
        existing = next(path for path in (Path(settings.run_dir), *Path(settings.run_dir).parents) if path.exists())
        findings.append(check_writable("run_dir", existing, _ROOM_BYTES, "Make room, get access, or choose another."))
    return Examination(findings, gpus)
