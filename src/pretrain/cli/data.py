"""`pretrain data`: commands that work on a source."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path

from pretrain.data.limits import MOST_CLASSES
from pretrain.host.paths import user_path
from pretrain.host.process import usable_cores
from pretrain.runs.folder import RunFolder
from pretrain.settings.data import DataSettings
from pretrain.settings.tables import TABLE_OPTIONS

_SOURCE = "as in data.train; or a config or a run's folder, for the sources that it names"
_SPLIT = "train, val or test; or trained or held_out, the parts of data.train. It also names packed shards"
_SUMMARIES = {
    "check": "read every image; report counts, classes, sizes and each bad file or shard",
    "preview": "draw a sheet of samples, plain or augmented",
    "list": "write a CSV of the images and their labels, which can serve as a table",
    "index": "index shards, list folders, find fractal classes or download, ahead of a run",
    "shard": "pack into shuffled WebDataset shards",
    "render": "write the images as files, a folder for each class if it has any",
}


def main(command: str, arguments: list[str]) -> int:
    parser = parser_of(command)
    options, settings = parser.parse_known_args(arguments)
    run_folder = RunFolder(user_path(options.source))
    if options.source and os.path.isfile(run_folder.config) and os.path.isfile(run_folder.events):
        options.source = str(run_folder.config)
    if settings and options.action != "preview" and not options.source.endswith((".yaml", ".yml")):
        parser.error(f"unrecognized arguments: {' '.join(settings)}")
    from pretrain.cli.data_actions import run

    return run(options, settings)


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"pretrain {command}", allow_abbrev=False)
    actions = parser.add_subparsers(dest="action", required=True)
    for name, summary in _SUMMARIES.items():
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add = action.add_argument
        add("source", metavar="SOURCE", help=_SOURCE)
        add("--split", type=_word, help=_SPLIT)
        add("--held_out_share", type=_within(float, 0, 0.99), metavar="SHARE", help="cut it as a run with this does")
        add("--workers", type=_within(int, 1, 4096), default=usable_cores(), metavar="N", help="by default, all cores")
        add("--no_labels", action="store_true", help="take every image, as pre-training without labels does")
        if name != "index":
            add("--classes", type=_within(int, 1, MOST_CLASSES), metavar="N", help="the first N classes")
            add("--instances", "--images_per_class", type=_within(int, 1, 10**12), metavar="N", help="N of each class")
            add("--seed", type=int, metavar="N", help="choose those at random, and shuffle with this seed")
        if name in ("shard", "render"):
            add("out", metavar="OUT_DIR", type=Path, help="a new folder; the same command continues a killed one")
            add("--resize", type=_within(int, 1, 10**5), metavar="PX", help="shrink the short side to this")
            share = DataSettings.max_unreadable
            add("--max_unreadable", type=_within(float, 0, 1), default=share, metavar="SHARE", help="may be left out")
        if name == "shard":
            add("--samples_per_shard", type=_within(int, 1, 10**9), metavar="N", help="by default, about 256 MB")
        if name == "list":
            add("out", metavar="OUT.csv", type=Path)
        if name == "preview":
            add("out", metavar="OUT.png", type=Path)
            add("--count", type=_within(int, 1, 1024), default=32, metavar="N", help="how many images")
            add("--augment", action="store_true", help="as training sees them; --config and --data.* flags say how")
        table = action.add_argument_group("a table or Parquet files as SOURCE")
        for option, text in TABLE_OPTIONS.items():
            table.add_argument(f"--{option}", help=text)
    return parser


def _within(kind: type, least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least:,} to {most:,}, not {text}")
        return value

    return number


def _word(text: str) -> str:
    if not re.fullmatch(r"\w{1,50}", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"must be a word of letters and digits, not {text!r}")
    return text
