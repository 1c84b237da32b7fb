"""`pretrain completion`: a script for the shell's Tab key. It holds every word, so that Tab starts no container."""

import argparse
import importlib
from collections.abc import Iterator
from itertools import product

import shtab

from pretrain.cli.main import COMMANDS
from pretrain.errors import EXIT_FINISHED
from pretrain.settings.configs import SHIPPED_CONFIGS, names_in
from pretrain.settings.keys import KEYS
from pretrain.settings.tables import SOURCES, TABLE_OPTIONS
from pretrain.settings.tuning import tune_parser
from pretrain.settings.values import choices_of, words_of

_TAKE_SETTINGS = ("train", "doctor")


def main(command: str, arguments: list[str]) -> int:
    shell = parser_of(command).parse_args(arguments).shell
    print(shtab.complete(whole_parser(), shell))
    return EXIT_FINISHED


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"pretrain {command}",
        description='Print the script for Tab completion. Put this in ~/.bashrc: eval "$(pretrain completion bash)"',
    )
    parser.add_argument("shell", choices=("bash", "zsh"), help="the shell that you use")
    return parser


def whole_parser() -> argparse.ArgumentParser:
    """Describes every command that users type. It parses nothing: each command does that itself."""
    parser = argparse.ArgumentParser(prog="pretrain")
    parser.add_argument("--version", action="store_true")
    commands = parser.add_subparsers()
    for name, (module, summary) in COMMANDS.items():
        if summary:
            commands.add_parser(name, help=summary, parents=[_own_parser(name, module)], add_help=False)
    for action in _actions(parser):
        if action.nargs != 0 and not action.choices and not hasattr(action, "complete"):
            action.complete = shtab.FILE  # type: ignore[attr-defined]
    return parser


def _own_parser(name: str, module: str) -> argparse.ArgumentParser:
    if module not in _TAKE_SETTINGS:
        return importlib.import_module(f"pretrain.cli.{module}").parser_of(name)
    parser = tune_parser() if name == "tune" else argparse.ArgumentParser()
    parser.add_argument("--config", action="append").complete = _configs()  # type: ignore[attr-defined]
    if name not in ("tune", "doctor"):
        parser.add_argument("--print_config", action="store_true")
    for key in KEYS.values():
        if key.default is False and key.hint is bool:
            parser.add_argument(f"--{key.name}", action="store_true")
        else:
            words = [*dict.fromkeys(words_of(key.hint)), *["true", "false"] * (bool in choices_of(key.hint))]
            parser.add_argument(f"--{key.name}", choices=words or None)
    for source, option in product(SOURCES, TABLE_OPTIONS):
        parser.add_argument(f"--{source}.{option}")
    return parser


def _configs() -> shtab.CompleteType:
    names = " ".join(name for name in names_in(SHIPPED_CONFIGS) if not name.startswith("campaigns/"))
    return {
        "bash": "_pretrain_files_and_configs",
        "zsh": "_pretrain_files_and_configs",
        "preamble": {
            "bash": f'_pretrain_files_and_configs() {{ compgen -f -W "{names}" -- "$1"; }}',
            "zsh": f"_pretrain_files_and_configs() {{ compadd {names}; _files; }}",
        },
    }


def _actions(parser: argparse.ArgumentParser) -> Iterator[argparse.Action]:
    for action in parser._actions:
        yield action
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from _actions(subparser)
