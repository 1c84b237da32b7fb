"""`pretrain export`: a run's model, for timm and the Hugging Face hub."""

import argparse
import os
import sys
from pathlib import Path

from pretrain.errors import EXIT_FINISHED


def main(command: str, arguments: list[str]) -> int:
    return _export(parser_of(command).parse_args(arguments))


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"pretrain {command}", allow_abbrev=False)
    parser.add_argument("run_dir", metavar="RUN_DIR", help="a run folder, or one of its checkpoints")
    parser.add_argument("out_dir", metavar="OUT_DIR", help="gets model.safetensors, config.json and README.md")
    parser.add_argument("--step", type=_step, default="last", metavar="last|best|N", help="which checkpoint")
    parser.add_argument("--ema", action="store_true", help="the moving average, instead of the live weights")
    parser.add_argument("--overwrite", action="store_true", help="replace those three files if they exist")
    return parser


def _step(text: str) -> str | int:
    if not (text in ("last", "best") or text.isdecimal()):
        raise argparse.ArgumentTypeError(f"write last, best or a step's number, not {text}")
    return int(text) if text.isdecimal() else text


def _export(options: argparse.Namespace) -> int:
    from pretrain.models.card import model_card
    from pretrain.models.checkpoint import Checkpoint
    from pretrain.models.export import CARD, SAME_LOGITS, export

    run_dir, folder = (os.path.abspath(os.path.expanduser(path)) for path in (options.run_dir, options.out_dir))
    checkpoint = Checkpoint.find(run_dir, "RUN_DIR", options.step)
    weights = checkpoint.weights().averaged() if options.ema else checkpoint.weights()
    gap = export(weights, model_card(checkpoint, options.ema), Path(folder), options.overwrite)
    print(f"exported {weights.origin}")
    print(f"timm.create_model({f'local-dir:{folder}'!r}, pretrained=True) loads it; logits differ by {gap:.2g}")
    if own_class := weights.settings["model.class_path"]:
        print(f"warning: this is the timm model alone, without what {own_class} adds to it.", file=sys.stderr)
    if not gap <= SAME_LOGITS:
        print(f"warning: timm's model is not quite the run's. See Use in {folder}/{CARD}.", file=sys.stderr)
    return EXIT_FINISHED
