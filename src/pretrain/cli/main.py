"""The `pretrain` command."""

import importlib
import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple

from pretrain import __version__
from pretrain.errors import EXIT_FINISHED, InputError, RunError, suggest
from pretrain.host.process import exit_at_once

_OUTPUT_CLOSED = 128 + signal.SIGPIPE  # as by `| head`


class Command(NamedTuple):
    module: str
    """In this package. It has `main(command, arguments)`, and is imported only when it is called."""
    summary: str | None
    """None keeps it out of the help."""


COMMANDS = {
    "fit": Command("train", "Train or fine-tune a model, or resume a run"),
    "validate": Command("train", "Score a model on the validation set, data.val"),
    "test": Command("train", "Score a model on the test set, data.test"),
    "predict": Command("train", "Write the predicted classes, or the features, of images to a file"),
    "probe": Command("train", "Score a model's frozen features with k-NN and a linear classifier"),
    "export": Command("runs", "Write a run's model for timm, transformers and the Hugging Face hub"),
    "status": Command("runs", "Show the state, step, loss and score of runs"),
    "stop": Command("runs", "Have a run save a checkpoint and stop"),
    "report": Command("runs", "Compare runs in a table, or on an HTML page with their curves"),
    "campaign": Command("campaign", "Check, run, watch or cancel a table of runs, such as a grid search"),
    "data": Command("data", "Check, preview, list, index or repack a data set"),
    "tune": Command("train", "Find the fastest settings for a run on this hardware"),
    "doctor": Command("doctor", "Check this machine's GPUs, memory and disks, and say how to fix what fails"),
    "convert": Command("convert", "Turn an args.yaml or a command of timm's train.py into a config"),
    "init": Command("init", "Copy the shipped configs and job scripts into a folder"),
    "completion": Command("completion", "Print the script for Tab completion in bash or zsh"),
    "job": Command("job", None),  # for the scripts in launch/
}


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        try:
            status = _run(command, rest)
        finally:  # argparse leaves by SystemExit
            print(end="", flush=True)
    except BrokenPipeError:
        status = _OUTPUT_CLOSED
    if arguments is None and (command in ("fit", "tune") or status == _OUTPUT_CLOSED):
        exit_at_once(status)
    return status


def _run(command: str, arguments: list[str]) -> int:
    try:
        if command in ("-h", "--help", "--version"):
            print(f"pretrain {__version__}" if command == "--version" else _help())
            return EXIT_FINISHED
        if command not in COMMANDS:
            hint = suggest(command, COMMANDS) or " `pretrain --help` lists them."
            raise InputError(f"there is no command {command}.{hint}")
        return importlib.import_module(f"pretrain.cli.{COMMANDS[command].module}").main(command, arguments)
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _help() -> str:
    commands = "\n".join(f"  {name:12}{summary}" for name, (_, summary) in COMMANDS.items() if summary)
    return (
        "usage: pretrain COMMAND [--config FILE ...] [--key value ...]\n\n"
        "Pre-train ViT and Swin models on formulas or photos, with or without labels, and fine-tune them.\n\n"
        f"{commands}\n\n`pretrain COMMAND --help` lists its settings. To try it out: pretrain fit --config smoke"
    )
