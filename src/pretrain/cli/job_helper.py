"""`pretrain job helper`: checks a node and stages its data, for the node's agent."""

import os
import socket
import sys
import tempfile
from multiprocessing.connection import wait
from pathlib import Path

from pretrain.cli.doctor import Examination, examine
from pretrain.errors import gist_of
from pretrain.jobs.paths import input_paths
from pretrain.jobs.staging import stage
from pretrain.jobs.wire import Channel, Message
from pretrain.scratch import scratch_folder
from pretrain.settings.schema import Settings

_LOG_LINES = 30


def serve(settings: Settings, asked_gpus: int) -> None:
    """Answers an agent on standard input. It lives apart, since a check may hang or crash, and holds GPU memory."""
    agent = Channel(socket.socket(fileno=os.dup(sys.stdin.fileno())))
    nccl_log = (scratch_folder() or Path(tempfile.gettempdir())) / f"nccl-{os.getpid()}.log"
    while agent.is_open:
        wait([agent])  # type: ignore[list-item]
        for order in agent.read():
            answer: Message = {}
            if order["do"] == "check":
                from pretrain.accelerator import log_transports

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

    from pretrain.accelerator import gpu_device, has_used_tcp
    from pretrain.health.links import time_all_reduces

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
