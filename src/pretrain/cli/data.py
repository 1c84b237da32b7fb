"""`pretrain data`: commands that work on a source."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path

from pretrain.cli.main import COMMANDS
from pretrain.data.limits import MOST_CLASSES
from pretrain.host.paths import user_path
from pretrain.host.process import usable_cores
from pretrain.runs.folder import RunFolder
from pretrain.settings.data import DataSettings
from pretrain.settings.tables import TABLE_OPTIONS

_SOURCE = "a data set, given like data.train; or a config or a run's folder, for the data sets that it names"
_SPLIT = (
    "the split to take: train, val or test; or trained or held_out, the two parts that data.held_out_share makes. "
    "New shards are named after it"
)
_HELD_OUT = "split this share off each class, as data.held_out_share does; choose the part with --split"
_SUMMARIES = {
    "check": "read every image, and report the counts, classes, sizes and each corrupt file or shard",
    "preview": "draw a sheet of sample images, with or without augmentation",
    "list": "write a CSV table of the images and their labels, which data.train can read",
    "index": "do a run's one-time work in advance: download, index shards, list folders or find fractal classes",
    "shard": "pack a data set into shuffled WebDataset shards",
    "render": "write a data set as image files, with a folder for each class",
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
    about = f"{COMMANDS[command].summary}."
    parser = argparse.ArgumentParser(prog=f"pretrain {command}", description=about, allow_abbrev=False)
    actions = parser.add_subparsers(dest="action", required=True)
    for name, summary in _SUMMARIES.items():
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add = action.add_argument
        add("source", metavar="SOURCE", help=_SOURCE)
        add("--split", type=_word, help=_SPLIT)
        add("--held_out_share", type=_within(float, 0, 0.99), metavar="SHARE", help=_HELD_OUT)
        text = "how many processes read the images; by default one for each core"
        add("--workers", type=_within(int, 1, 4096), default=usable_cores(), metavar="N", help=text)
        add("--no_labels", action="store_true", help="take every image and no labels, as self-supervised training does")
        if name != "index":
            add("--classes", type=_within(int, 1, MOST_CLASSES), metavar="N", help="take only the first N classes")
            text = "take only N images of each class"
            add("--instances", "--images_per_class", type=_within(int, 1, 10**12), metavar="N", help=text)
            add("--seed", type=int, metavar="N", help="choose those images at random, and shuffle, with this seed")
        if name in ("shard", "render"):
            add("out", metavar="OUT_DIR", type=Path, help="a new folder; if interrupted, the same command continues")
            text = "shrink images so that their short side is at most this many pixels"
            add("--resize", type=_within(int, 1, 10**5), metavar="PX", help=text)
            share = DataSettings.max_unreadable
            text = f"the share of the images that may be unreadable, and left out; by default {share}"
            add("--max_unreadable", type=_within(float, 0, 1), default=share, metavar="SHARE", help=text)
        if name == "shard":
            text = "images in each shard; by default as many as make about 256 MB, and at most 5,000"
            add("--samples_per_shard", type=_within(int, 1, 10**9), metavar="N", help=text)
        if name == "list":
            add("out", metavar="OUT.csv", type=Path, help="the table to write")
        if name == "preview":
            add("out", metavar="OUT.png", type=Path, help="the picture to write, as .png or .jpg")
            add("--count", type=_within(int, 1, 1024), default=32, metavar="N", help="images to show; by default 32")
            add("--augment", action="store_true", help="augment them as training does, by --config and --data.* flags")
        table = action.add_argument_group("if SOURCE is a table or Parquet files")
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
