"""`pretrain job helper`: checks a node and stages its data, for the node's agent."""

import os
import socket
import sys
from multiprocessing.connection import wait

from pretrain.cli.doctor import Examination, examine
from pretrain.jobs.paths import input_paths
from pretrain.jobs.staging import stage
from pretrain.jobs.wire import Channel, Message
from pretrain.scratch import scratch_folder
from pretrain.settings.schema import Settings


def serve(settings: Settings, asked_gpus: int) -> None:
    """Answers an agent on standard input. It lives apart, since a check may hang or crash, and holds GPU memory."""
    agent = Channel(socket.socket(fileno=os.dup(sys.stdin.fileno())))
    while agent.is_open:
        wait([agent])  # type: ignore[list-item]
        for order in agent.read():
            answer: Message = {}
            if order["do"] == "check":
                answer = _as_answer(examine(settings, asked_gpus), settings)
            elif order["do"] == "meet":
                from pretrain.health.devices import problem_with_all_reduce

                answer["problem"] = problem_with_all_reduce(**order["meeting"])
            elif scratch := scratch_folder():
                for line in stage(settings, scratch):
                    print(f"job: {socket.gethostname()}: {line}", flush=True)
            agent.send(answer)


def _as_answer(examination: Examination, settings: Settings) -> Message:
    failed = [each for each in examination.findings if each.state == "failed"]
    return {
        "problem": " ".join(f"{each.topic}: {each.text}" for each in failed),
        "warning": " ".join(each.text for each in examination.findings if each.state == "warning"),
        "lacks_input": any(each.topic in input_paths(settings) for each in failed),
        "gpus": examination.gpus,
    }
