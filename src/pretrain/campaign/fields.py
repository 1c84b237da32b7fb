"""The keys of a campaign file, and what each accepts. A reader's ValueError says what the value must be."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pretrain.campaign.table import Override
from pretrain.errors import printable, suggest
from pretrain.settings.durations import END_EXAMPLES, EXAMPLES, end_in, moment_in, seconds_in
from pretrain.settings.keys import KEYS, SECTIONS
from pretrain.settings.layers import flag_text, settings_in
from pretrain.settings.limits import MOST_NODES, MOST_PROCESSES
from pretrain.settings.yaml_text import Numeral

Reader = Callable[[Any], Any]
Complain = Callable[[int, str], None]
"""Takes a line of the file and what is wrong there."""

_OTHER_NAMES = {"time": "walltime", "set": "overrides", "init_from": "from", "after": "from", "parent": "from"}
_OTHER_NAMES |= {"budget": "gpu_budget", "end_time": "end", "partition": "queue", "run_dir": "folder"}
_OTHER_NAMES |= {"memory": "memory_gb", "mem": "memory_gb"}


def _whole(value: Any, least: int, most: int = 10**9) -> int:
    if type(value) not in (int, Numeral) or not least <= value <= most:
        raise ValueError(f"a whole number from {least:,} to {most:,}")
    return int(value)


def _text(value: Any) -> str:
    if type(value) not in (str, int, Numeral) or value == "" or printable(str(value)) != str(value):
        raise ValueError("one line of text, in quotes if it looks like something else")
    return str(value)


def _texts(value: Any) -> list[str]:
    with suppress(ValueError):
        if value != []:
            return [_text(each) for each in (value if isinstance(value, list) else [value])]
    raise ValueError("a name, or a list of names")


def _name(value: Any) -> str:
    if not re.fullmatch(r"[^\W_][\w.=+-]*", name := _text(value)):
        raise ValueError("letters, digits and . _ - = +, with a letter or digit first")
    return name


def _duration(value: Any, least: float = 0.1) -> float:
    with suppress(ValueError):
        # A bare number is minutes to Slurm, seconds to PBS and hours to a person.
        if (seconds := seconds_in(value, needs_unit=True)) >= least:
            return seconds
    raise ValueError(EXAMPLES + f", and at least {least}s" * (least > 1))


def _moment(value: Any) -> float:
    with suppress(ValueError):
        return moment_in(str(value))
    raise ValueError("a date and a time, like 2031-03-09 08:00 or 2031-03-09 08:00+09:00")


def _end(value: Any) -> dict[str, float]:
    with suppress(ValueError):
        end = end_in(str(value))
        return {"lasts" if end.is_length else "end": end.seconds}
    raise ValueError(END_EXAMPLES)


def _command(value: Any) -> list[str]:
    with suppress(ValueError):
        return _texts(value if isinstance(value, list) else shlex.split(_text(value)))
    raise ValueError("a command with matching quotes, or a list of its words")


def _mapping(value: Any) -> dict:
    if not isinstance(value, dict):
        raise ValueError("a mapping, such as {key: value}")
    return value


def _rows(value: Any) -> list:
    if not (isinstance(value, list) and value and all(isinstance(row, dict) and row for row in value)):
        raise ValueError("a list of runs, each like `- {name: first, config: smoke}`")
    return value


RUN_KEYS: dict[str, Reader] = {
    "config": _texts,
    "overrides": _mapping,
    "nodes": partial(_whole, least=1, most=MOST_NODES),
    "gpus": partial(_whole, least=0, most=MOST_PROCESSES),
    "cores": partial(_whole, least=1, most=100_000),
    "memory_gb": partial(_whole, least=1, most=100_000),
    "walltime": partial(_duration, least=20),
    "priority": partial(_whole, least=-(10**9)),
    "owner": _text,
    "takes": _duration,
}
ROW_KEYS: dict[str, Reader] = {"name": _name, "from": _texts, "grid": _mapping, **RUN_KEYS}
CAMPAIGN_KEYS: dict[str, Reader] = {
    **dict.fromkeys(("site", "folder", "account", "queue", "reservation"), _text),
    **dict.fromkeys(("stop_before", "poll_every", "scheduler_timeout", "stuck_after"), _duration),
    "gpu_budget": partial(_whole, least=1),
    "max_resubmits": partial(_whole, least=0),
    "start": _moment,
    "end": _end,
    "hook": _command,
    "defaults": _mapping,
    "runs": _rows,
}


def line_of(mapping: dict, key: Any = None) -> int:
    lines = getattr(mapping, "lines", {})
    return lines.get(key) or min(lines.values(), default=1)


def read_keys(mapping: dict, readers: dict[str, Reader], complain: Complain) -> dict[str, Any]:
    values = {}
    for key, value in mapping.items():
        if key not in readers:
            complain(line_of(mapping, key), f"there is no key {key} here.{_where_instead(key, readers)}")
        elif value is not None:
            try:
                values[key] = readers[key](value)
            except ValueError as error:
                complain(line_of(mapping, key), f"{key} must be {error}, not {value!r:.60}.")
    return values


def _where_instead(key: str, readers: dict[str, Reader]) -> str:
    if _OTHER_NAMES.get(key) in readers:
        return f" Did you mean {_OTHER_NAMES[key]}?"
    if key in ROW_KEYS or key in CAMPAIGN_KEYS:
        return " It belongs " + ("in a run." if key in ROW_KEYS else "at the top of the file.")
    if key in KEYS or key in SECTIONS:
        return " A setting of training belongs under a run's overrides."
    return suggest(key, readers) or f" Use: {', '.join(readers)}."


def overrides_in(mapping: dict, line: int = 0) -> list[Override]:
    """`line` is for a mapping that did not stand in the file as such."""
    return [Override(key, flag_text(key, value), own or line) for key, value, own in settings_in(mapping)]
