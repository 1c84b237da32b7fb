"""`pretrain doctor`: the checks that a job runs on each of its nodes."""

import socket

from pretrain.errors import EXIT_FAILED, EXIT_FINISHED
from pretrain.health.doctor import examine
from pretrain.host.provenance import provenance
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve

_USAGE = """usage: pretrain doctor [--config FILE ...] [--key value ...]

Check this machine as a job checks each of its nodes: GPUs, arithmetic, shared memory and the scratch disk.
With the configs and flags of `fit`, it also checks that run's data and run_dir."""


def main(command: str, arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(_USAGE)
        return EXIT_FINISHED
    findings = examine(resolve(layers_from(arguments)).settings).findings
    print(f"{socket.gethostname()}: {', '.join(f'{name} {value}' for name, value in provenance().items() if value)}")
    for topic, state, text in findings:
        print(f"{state.upper() if state == 'failed' else state:9}{topic:17}{text}")
    return EXIT_FAILED if any(each.state == "failed" for each in findings) else EXIT_FINISHED
