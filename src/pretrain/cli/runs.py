"""`pretrain status`, `stop`, `report` and `export`: the commands on run folders."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from pretrain.api import runs
from pretrain.cli.main import COMMANDS
from pretrain.errors import EXIT_FINISHED
from pretrain.report.status import status_table


def parser_of(command: str) -> argparse.ArgumentParser:
    summary = f"{COMMANDS[command].summary}."
    parser = argparse.ArgumentParser(prog=f"pretrain {command}", description=summary, allow_abbrev=False)
    add = parser.add_argument
    match command:
        case "status":
            add("paths", metavar="PATH", nargs="+", type=Path, help="a run's folder, or a folder that holds runs")
            add("--json", action="store_true", help="print a line of JSON for each run, instead of a table")
        case "stop":
            add("run_dir", metavar="RUN_DIR", type=Path, help="the run's folder; the run may be on another node")
            add("--no_wait", action="store_true", help="do not wait until the run has stopped")
        case "report":
            add("paths", metavar="PATH", nargs="+", type=Path, help="a run's folder, or a folder that holds runs")
            add("--format", choices=runs.FORMATS, help="the format; by default that of --output's name, or markdown")
            add("--output", metavar="FILE", type=Path, help="write or replace this file instead of printing")
            add("--scores", metavar="A,B", default="", help="more scores for the table, such as balanced_top1,macro_f1")
            add("--no_pictures", action="store_true", help="leave images from your data out of the HTML page")
        case "export":
            add("run_dir", metavar="RUN_DIR", help="a run's folder, or one of its checkpoints")
            add("out_dir", metavar="OUT_DIR", help="the folder for model.safetensors, config.json and README.md")
            add("--step", default="last", metavar="last|best|N", help="the checkpoint to export; by default the last")
            add("--ema", action="store_true", help="export the exponential moving average (EMA) of the weights")
            add("--overwrite", action="store_true", help="replace the files in OUT_DIR if they exist")
    return parser


def main(command: str, arguments: list[str]) -> int:
    options = parser_of(command).parse_intermixed_args(arguments)
    match command:
        case "status":
            found = runs.statuses(options.paths)
            print("\n".join(json.dumps(asdict(each)) for each in found) if options.json else status_table(found))
        case "stop":
            runs.stop(options.run_dir, wait=not options.no_wait)
        case "report":
            scores = options.scores.replace(",", " ").split()
            results, content = runs.report(
                options.paths, options.output, options.format, scores, not options.no_pictures
            )
            if not options.output:
                sys.stdout.buffer.write(content)
                sys.stdout.flush()
            if options.output or options.format in ("csv", "html"):  # printed Markdown shows them itself
                runs.print_notes(results)
        case "export":
            runs.export(options.run_dir, options.out_dir, options.step, options.ema, options.overwrite)
    return EXIT_FINISHED
