"""`pretrain data`: commands that work on a source."""

import argparse
import sys
from pathlib import Path

from pretrain.errors import EXIT_FINISHED, InputError, suggest


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"pretrain {command}", allow_abbrev=False)
    actions = parser.add_subparsers(dest="action", required=True)
    render = actions.add_parser("render", help="write a formula's images as PNGs, a folder for each class")
    render.add_argument("source", metavar="SOURCE", help="a formula's name, such as visualatom-1k")
    render.add_argument("out_dir", metavar="OUT_DIR", type=Path, help="a new or empty folder")
    render.add_argument("--classes", type=int, metavar="N", help="the first N classes")
    render.add_argument("--instances", type=int, metavar="N", help="the first N images of each")
    return _render(parser.parse_args(arguments))


def _render(options: argparse.Namespace) -> int:
    from rich.progress import Progress

    from pretrain.cores import usable_cores
    from pretrain.data.render import render
    from pretrain.formulas import NAMED_FORMULAS

    if options.source not in NAMED_FORMULAS:
        hint = suggest(options.source, NAMED_FORMULAS) or f" Use one of: {', '.join(NAMED_FORMULAS)}."
        raise InputError(f"there is no formula {options.source}.{hint}")
    sizes = {name: getattr(options, name) for name in ("classes", "instances") if getattr(options, name) is not None}
    formula = NAMED_FORMULAS[options.source](**sizes)
    folder, images = options.out_dir.expanduser(), formula.classes * formula.instances
    description = f"{options.source}, {formula.classes:,} classes of {formula.instances:,} images"
    print(f"drawing {description}", flush=True)
    try:
        with Progress(disable=not sys.stdout.isatty(), transient=True) as progress:
            task = progress.add_task("drawing", total=images)
            for done in render(formula, description, folder, usable_cores()):
                progress.advance(task, done)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. The same command continues.") from None
    print(f"wrote {images:,} images to {folder}")
    return EXIT_FINISHED
