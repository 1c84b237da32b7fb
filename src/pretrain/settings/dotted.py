"""A mapping of settings as dotted keys. `model: {lr: 1}` and `model.lr: 1` are the same."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pretrain.errors import InputError
from pretrain.settings.keys import SECTIONS
from pretrain.settings.yaml_reader import Located

_LONGEST_KEY = 200  # or each of many leaves would repeat a long prefix


class Written(NamedTuple):
    key: str
    value: Any
    line: int
    """0 if it is not from a file."""


def settings_in(mapping: dict) -> list[Written]:
    """Refuses a setting that a file has in both spellings."""
    if isinstance(mapping, Located) and mapping.file:
        lines: dict[str, int] = {}
        for key, _, line in _flattened(mapping, "", to_the_leaves=True):
            if key in lines:
                first, second = sorted((lines[key], line))
                raise InputError(f"{mapping.file}:{second}: {key} is already set on line {first}; keep one of the two.")
            lines[key] = line
    return list(_flattened(mapping, "", to_the_leaves=False))


def _flattened(mapping: dict, prefix: str, to_the_leaves: bool) -> Iterator[Written]:
    lines = mapping.lines if isinstance(mapping, Located) else {}
    for name, value in mapping.items():
        key = prefix + name
        if isinstance(value, dict) and (key in SECTIONS or (to_the_leaves and len(key) < _LONGEST_KEY)):
            yield from _flattened(value, f"{key}.", to_the_leaves)
        else:
            yield Written(key, value, lines.get(name, 0))
