"""The `pretrain` command."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from pretrain import __version__
from pretrain.cli.commands import COMMANDS
from pretrain.errors import EXIT_FINISHED, InputError, RunError, suggest

_OUTPUT_CLOSED = 128 + signal.SIGPIPE  # as by `| head`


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
        _exit_at_once(status)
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


def _exit_at_once(status: int) -> None:
    """Unloading torch takes seconds of a scheduler's grace period, and the ranks have written everything."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def _help() -> str:
    commands = "\n".join(f"  {name:12}{summary}" for name, (_, summary) in COMMANDS.items() if summary)
    return (
        "usage: pretrain COMMAND [--config FILE ...] [--key value ...]\n\n"
        "Pre-train ViT and Swin models on formula-drawn images or photos, and fine-tune them.\n\n"
        f"{commands}\n\n`pretrain COMMAND --help` lists its settings. To try it out: pretrain fit --config smoke"
    )
