"""Writes docs/reference/ from the help in the code. `make reference` runs it."""

import argparse
import json
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pretrain.cli.completion import whole_parser
from pretrain.settings.keys import KEYS, _docstrings
from pretrain.settings.objective import DEFAULTS_OF
from pretrain.settings.tables import SOURCES, TABLE_OPTIONS
from pretrain.settings.values import describe

ROOT = Path(__file__).parent.parent
_NOTICE = "<!-- `make reference` writes this page from the help in the code. Edit the help, not the page. -->"
_SETTINGS = """# All settings

Give a setting as a flag, such as `--model.lr 1e-3`, or in [a config](../settings.md). These are the defaults before
any recipe changes them. `pretrain fit --config FILE --print_config` shows the values that a run would use."""
_COMMANDS = """# All commands

Each command explains itself with `--help`. Those that take [settings](settings.md) read them from each
`--config FILE` and from flags. A later config wins over an earlier one, and flags win over all."""

Row = tuple[str, ...]


def pages() -> dict[Path, str]:
    parts = {"settings": [_SETTINGS, *_settings()], "commands": [_COMMANDS, *_commands(whole_parser()), *_scripts()]}
    return {ROOT / f"docs/reference/{name}.md": "\n\n".join([_NOTICE, *parts[name]]) + "\n" for name in parts}


def _settings() -> Iterator[str]:
    sections: dict[str, list[Row]] = {}
    for key in KEYS.values():
        section, _, name = key.name.rpartition(".")
        takes = describe(key.hint).replace(" | ", ", ")
        meaning = f"{_plain(_docstrings(key.section)[name] or '')} *({takes})*"
        sections.setdefault(section or "General", []).append((_code(key.name), _value(key.default), meaning))
    for section, rows in sections.items():
        yield f"## {section}"
        yield _table(("Setting", "Default", "Meaning (and allowed values)"), rows)
    yield "## Options of a table"
    yield "These say how [a table](../tables.md) is read, as in `--data.train.root images`. They belong to any of"
    yield ", ".join(map(_code, SOURCES)) + "."
    yield _table(("Option", "Meaning"), ((_code(name), _plain(text)) for name, text in TABLE_OPTIONS.items()))
    yield "## Defaults that follow the objective"
    rows = [(_code(name), _code(key), _value(own[key])) for name, own in DEFAULTS_OF.items() for key in own]
    yield _table(("`objective.name`", "Setting", "Default"), rows)


def _commands(parent: argparse.ArgumentParser, shown: Iterable[Row] = (), level: int = 2) -> Iterator[str]:
    for parser, summary in _subcommands(parent):
        yield f"{'#' * level} {parser.prog}"
        yield _plain(summary[0].upper() + summary[1:].removesuffix(".")) + "."
        yield f"```text\n{_usage(parser)}\n```"
        # What all actions share stands once, under their command.
        first, *others = [_arguments(each) for each, _ in _subcommands(parser)] or [_arguments(parser)]
        rows = [row for row in first if row not in shown and all(row in each for each in others)]
        for heading in dict.fromkeys(row[0] for row in rows):
            title = heading or ("Argument of every action" if others else "Argument")
            yield _table((title, "Meaning"), (row[1:] for row in rows if row[0] == heading))
        yield from _commands(parser, rows, level + 1)


def _subcommands(parser: argparse.ArgumentParser) -> list[tuple[argparse.ArgumentParser, str]]:
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return [(group.choices[each.dest], each.help or "") for group in groups for each in group._choices_actions]


def _usage(parser: argparse.ArgumentParser) -> str:
    """argparse's own depends on the terminal's width and on Python's version."""
    words = [parser.prog]
    for action in parser._get_positional_actions():
        form = {"?": "[{}]", "*": "[{} ...]", "+": "{} ...", argparse.PARSER: "{} ..."}.get(str(action.nargs), "{}")
        words.append(form.format(_placeholder(action)))
    flags = parser._option_string_actions
    words += ["[--config FILE ...] [--SETTING VALUE ...]"] * ("--config" in flags)
    words += ["[--print_config]"] * ("--print_config" in flags)
    words += ["[FLAG ...]"] * any(row[1].startswith("`--") for row in _arguments(parser))
    return " ".join(words)


def _arguments(parser: argparse.ArgumentParser) -> list[Row]:
    """Each with its group's heading, if it has one. Settings have no help here, so they are left out."""
    rows: list[Row] = []
    for group in parser._action_groups:
        heading = "" if group in (parser._positionals, parser._optionals) else f"Argument, {group.title}"
        for action in group._group_actions:
            if action.help and action.dest != "help":
                words = [", ".join(action.option_strings), _placeholder(action) * (action.nargs != 0)]
                meaning = _plain(action.help)
                if action.default and "default" not in action.help and re.fullmatch(r"[\w.]+", str(action.default)):
                    meaning += f"; by default {action.default}"
                rows.append((heading, _code(" ".join(words).strip()), meaning))
    return rows


def _placeholder(action: argparse.Action) -> str:
    return str(action.metavar or "|".join(action.choices or ()) or action.dest.upper())


def _scripts() -> Iterator[str]:
    for name in ("launch/submit.sh", "launch/campaign.sh"):
        yield f"## {name}"
        yield f"```text\n{subprocess.check_output(['bash', ROOT / name, '--help'], text=True)}```"


def _table(headings: Row, rows: Iterable[Row]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ("---",) * len(headings), *rows))


def _plain(help_text: str) -> str:
    return re.sub(r"`[^`]*`|([*|<])", lambda m: f"&#{ord(m[1])};" if m[1] else m[0], " ".join(help_text.split()))


def _code(text: str) -> str:
    """GitHub and MkDocs disagree on a bar within a table's code, so it stands outside."""
    return r" \| ".join(f"`{part}`" for part in text.split("|"))


def _value(value: Any) -> str:
    return _code(value if isinstance(value, str) else json.dumps(value))


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
