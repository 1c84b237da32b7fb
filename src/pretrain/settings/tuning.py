"""The flags of `pretrain tune`, and the settings that it may change."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pretrain.errors import InputError, suggest
from pretrain.settings.durations import EXAMPLES, seconds_in

WORKERS, THREADS, MICRO_BATCH, COMPILE = "data.num_workers", "speed.threads", "data.micro_batch_size", "model.compile"
MEMORY_FORMAT, BINDING, PREFETCH, BUCKET = "speed.memory_format", "speed.binding", "speed.prefetch", "speed.bucket_mb"
KNOBS = (WORKERS, THREADS, MICRO_BATCH, COMPILE, MEMORY_FORMAT, BINDING, PREFETCH, BUCKET)
"""The likelier to matter, the earlier."""


@dataclass(frozen=True)
class TuneOptions:
    budget_seconds: float
    output: Path
    knobs: tuple[str, ...]

    @property
    def study(self) -> Path:
        return self.output.with_suffix(".study")


def asks_to_tune(arguments: Sequence[str]) -> bool:
    """For a job script, whose arguments are otherwise those of `fit`."""
    return any(argument.partition("=")[0] == "--budget" for argument in arguments)


def tune_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pretrain tune",
        usage="%(prog)s --config FILE [--key value ...] [--budget 5m] [--output tuned.yaml] [--search KEY,KEY]",
        description="Find the fastest workers, threads, micro-batch size and compile mode for a run on this hardware, "
        "and write them as a config. It takes the configs and flags of `fit`, and tunes no hyperparameter.",
        allow_abbrev=False,
        exit_on_error=False,
    )
    add = parser.add_argument
    add("--budget", default="5m", help="the most time to spend on tuning, such as 90s or 1h; by default 5m")
    add("--output", default="tuned.yaml", help="the config file to write; by default tuned.yaml")
    add("--search", default=",".join(KNOBS), help=f"the settings to try, with commas; by default {', '.join(KNOBS)}")
    return parser


def split_tune_options(arguments: Sequence[str]) -> tuple[TuneOptions, list[str]]:
    """Also gives the arguments that are left for the settings."""
    try:
        given, rest = tune_parser().parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"{error.argument_name} needs a value.") from None
    try:
        seconds = seconds_in(given.budget)
    except ValueError:
        seconds = 0
    if seconds <= 0:
        raise InputError(f"--budget must be {EXAMPLES}, not {given.budget!r}.")
    if not given.output.endswith((".yaml", ".yml")):
        raise InputError(f"--output must name a config, such as tuned.yaml, not {given.output!r}.")
    knobs = tuple(name.strip() for name in given.search.split(","))
    for name in set(knobs) - set(KNOBS):
        hint = suggest(name, KNOBS) or f" Use some of: {', '.join(KNOBS)}."
        raise InputError(f"--search: {name!r} is not a setting that only changes speed.{hint}")
    return TuneOptions(seconds, Path(os.path.abspath(os.path.expanduser(given.output))), knobs), rest
