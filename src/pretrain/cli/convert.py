"""`pretrain convert`: prints a config for the arguments of timm's train.py."""

import argparse
import sys

from pretrain.errors import EXIT_FINISHED, InputError, some_of
from pretrain.from_timm.conversion import converted
from pretrain.settings.limits import MOST_BYTES


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"pretrain {command}",
        description="Print a config for a run of timm's train.py, and list what cannot be carried over.",
        epilog="For example: pretrain convert output/train/deit/args.yaml --gpus 8 > run.yaml",
        allow_abbrev=False,
    )
    parser.add_argument(
        "source",
        metavar="ARGS",
        nargs="?",
        default="-",
        help="timm's args.yaml or its folder, a train.py command in quotes, or a job script; by default standard input",
    )
    add = parser.add_argument
    add("--gpus", type=int, metavar="N", help="how many GPUs timm trained on in all; needed unless the command says")
    add("--images", type=int, metavar="N", help="the number of training images, if their folder is not on this machine")
    add("--timm", metavar="RELEASE", help="the timm version whose defaults apply, such as 0.6; by default 1.0")
    return parser


def main(command: str, arguments: list[str]) -> int:
    options, rest = parser_of(command).parse_known_args(arguments)
    if rest:
        raise InputError(
            f"convert does not take {some_of(rest)}. Put a command of train.py in quotes, as one argument."
        )
    if (source := options.source) == "-":
        if sys.stdin.isatty():
            print("Paste the command or the args.yaml, and then press Ctrl-D.", file=sys.stderr)
        if len(source := sys.stdin.buffer.read(MOST_BYTES + 1)) > MOST_BYTES:
            raise InputError(f"the input is larger than {MOST_BYTES >> 20} MiB. Is it the right one?")
    conversion = converted(source, options.gpus, options.images, options.timm)
    print(conversion.text, end="")
    if not (sys.stdout.isatty() and sys.stderr.isatty()):  # or they would stand there twice
        print(*conversion.remarks, sep="\n", file=sys.stderr)
    return EXIT_FINISHED
