"""The `pretrain` command."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from pretrain import __version__
from pretrain.errors import EXIT_FINISHED, InputError, RunError, suggest

# For each command: its module in this package, and its line in the help.
COMMANDS = {
    "fit": ("train", "Start a run, or continue it"),
    "validate": ("train", "Score weights on data.val"),
    "test": ("train", "Score weights on data.test"),
    "predict": ("train", "Write the likeliest classes, or features, of images as CSV"),
    "export": ("export", "Write a run's model for timm and the Hugging Face hub"),
    "tune": ("tune", "Find the fastest settings for a run on this hardware"),
    "status": ("runs", "Show how runs are doing"),
    "report": ("report", "Put runs' results in a table, or on a page with their curves"),
    "stop": ("runs", "Have a run save and stop"),
    "campaign": ("campaign", "Check, run, watch or cancel a table of runs"),
    "doctor": ("doctor", "Check this node, and say how to fix what fails"),
    "init": ("init", "Write configs/ and launch/ into a folder"),
    "job": ("job", "For the scripts in launch/"),
    "data": ("data", "Check, preview, index, shard or render a source"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command in ("-h", "--help", "--version"):
            print(f"pretrain {__version__}" if command == "--version" else _help())
            return EXIT_FINISHED
        if command not in COMMANDS:
            hint = suggest(command, COMMANDS) or f" Use one of: {', '.join(COMMANDS)}."
            raise InputError(f"there is no command {command}.{hint}")
        status = importlib.import_module(f"pretrain.cli.{COMMANDS[command][0]}").main(command, rest)
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    if arguments is None and command in ("fit", "tune"):
        _exit_at_once(status)
    return status


def _exit_at_once(status: int) -> None:
    """Unloading torch takes seconds of a scheduler's grace period, and the ranks have written everything."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def _help() -> str:
    commands = "\n".join(f"  {name:10}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: pretrain COMMAND [--config FILE ...] [--key value ...]\n\n"
        "Pre-train ViT and Swin models on formula-drawn images or photos, and fine-tune them.\n\n"
        f"{commands}\n\n`pretrain COMMAND --help` lists its settings."
    )
