"""`pretrain fit`, `validate`, `test`, `predict`, `probe` and `tune`: they take settings and start ranks."""

import shlex
import sys
import time

from pretrain.api import start
from pretrain.cli.main import COMMANDS
from pretrain.cluster.ranks import Rank, rank_from_launcher
from pretrain.errors import EXIT_FINISHED, InputError, RunError
from pretrain.recovery.verdicts import Verdict
from pretrain.settings.keys import flat_values, nested, settings_help
from pretrain.settings.layers import config_words, layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.tuning import split_tune_options
from pretrain.settings.yaml_text import dump_yaml

_USAGE = """usage: pretrain {command} [--config FILE ...] [--key value ...] [--print_config]

{summary}.

  --config FILE     a YAML file of settings, or the name of a shipped config, such as smoke; it can be repeated
  --print_config    print the merged settings, and stop

A later config overrides an earlier one, and flags override all configs. Mappings merge, and null clears one.
The settings, with their defaults:
"""
_LET_FIRST_RANK_SPEAK_SECONDS = 2


def main(command: str, arguments: list[str]) -> int:
    started = time.time()
    if command == "tune":
        options, rest = split_tune_options(arguments)
        return _told(start.tune(options, config_words(rest), resolve(layers_from(rest)), started))
    if {"-h", "--help"} & set(arguments):
        print(_USAGE.format(command=command, summary=COMMANDS[command].summary), settings_help(), sep="\n")
        return EXIT_FINISHED
    launched = rank_from_launcher()
    try:
        verdict = _run(command, arguments, started)
    except RunError as error:
        verdict = Verdict("refusal", error.exit_status, str(error))
    return _told(verdict, launched)


def _told(verdict: Verdict, launched: Rank | None = None) -> int:
    if verdict.summary:
        whose = f"rank {launched.index}: " if launched and launched.index else ""
        if whose:  # torchrun then ends the others before they repeat the message
            time.sleep(_LET_FIRST_RANK_SPEAK_SECONDS)
        print(f"{verdict.details}\n{whose}error: {verdict.summary}".lstrip(), file=sys.stderr)
    return verdict.status


def _run(command: str, arguments: list[str], started: float) -> Verdict:
    if command != "fit" and arguments and not arguments[0].startswith("-"):
        raise InputError(f"{command} takes its weights after a flag: --model.init_from {shlex.quote(arguments[0])}.")
    given = resolve(layers_from([argument for argument in arguments if argument != "--print_config"]))
    if "--print_config" in arguments:
        print(dump_yaml(nested(flat_values(given.settings))), end="")
        return Verdict("finished", EXIT_FINISHED)
    return start.run(command, given, started)
