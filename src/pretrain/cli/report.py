"""`pretrain report`: the results of run folders, as a table or a page."""

import argparse
import codecs
import os
import sys
from pathlib import Path

from pretrain.errors import EXIT_FINISHED, InputError, printable, some_of
from pretrain.paths import OTHER_FORMATS, user_path
from pretrain.report.page import as_page
from pretrain.report.recorded import read_runs
from pretrain.report.results import Results
from pretrain.report.tables import as_csv, as_markdown
from pretrain.runs.files import make_folder, safe_write

_FORMATS = {"markdown": as_markdown, "csv": as_csv, "html": as_page}
_ENDINGS = {".md": "markdown", ".markdown": "markdown", ".csv": "csv", ".html": "html", ".htm": "html"}


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"pretrain {command}", allow_abbrev=False)
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a run_dir, or a folder of them")
    parser.add_argument("--format", choices=_FORMATS, help="by default what the output's ending says, or markdown")
    parser.add_argument("--output", metavar="FILE", type=Path, help="write or replace this file instead of printing")
    return parser


def main(command: str, arguments: list[str]) -> int:
    options = parser_of(command).parse_intermixed_args(arguments)
    output = options.output and user_path(options.output)
    if output and os.path.exists(output) and not os.path.isfile(output):
        raise InputError(f"--output {output} is not a file. Name one, such as report.html.")
    chosen = _format_of(output, options.format)

    runs, root = read_runs([user_path(path) for path in options.paths])
    if all(run.state == "unreadable" for run in runs):
        raise InputError(f"there is nothing to report. {printable(some_of(run.notes[0] for run in runs))}")
    results = Results.of(runs, root)
    content = _FORMATS[chosen](results).encode(errors="backslashreplace")
    if output:
        _write(output, codecs.BOM_UTF8 * (chosen == "csv") + content)  # or Excel takes the computer's own code page
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    for note in results.notes if output or chosen != "markdown" else ():
        print(f"note: {printable(note)}", file=sys.stderr)
    return EXIT_FINISHED


def _format_of(output: Path | None, asked: str | None) -> str:
    ending = output.suffix.lower() if output else ""
    if ending in OTHER_FORMATS:
        raise InputError(f"--output {output}: report writes no {ending}. End the name in .md, .csv or .html.")
    if output and not asked and ending not in _ENDINGS:
        raise InputError(f"the format of {output} is not clear. End its name in .md, .csv or .html, or add --format.")
    if asked and _ENDINGS.get(ending, asked) != asked:
        print(f"warning: {output} will hold {asked}, as --format says, whatever its ending.", file=sys.stderr)
    return asked or _ENDINGS.get(ending, "markdown")


def _write(output: Path, content: bytes) -> None:
    target = Path(os.path.realpath(output))  # a link stays one
    try:
        make_folder(target.parent)
        with safe_write(target) as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}. Choose another --output.") from None
