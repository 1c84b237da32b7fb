"""The settings as flat dotted keys, and the way back to the dataclasses."""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from pretrain.settings.schema import Settings


class Key(NamedTuple):
    name: str
    section: type
    hint: Any
    default: Any


def _keys(section: Any, prefix: str) -> Iterator[Key]:
    for field in fields(section):
        value = getattr(section, field.name)
        if is_dataclass(value):
            yield from _keys(value, f"{prefix}{field.name}.")
        else:
            yield Key(prefix + field.name, type(section), field.type, value)


KEYS = {key.name: key for key in _keys(Settings(), "")}
SECTIONS = {name.rpartition(".")[0] for name in KEYS} - {""}


def flat_values(settings: Settings) -> dict[str, Any]:
    """As plain JSON values, which compare equal after they were stored."""
    return json.loads(json.dumps({key.name: key.default for key in _keys(settings, "")}))


def nested(flat: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *sections, leaf = name.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = value
    return tree


def build(section: Any, tree: dict[str, Any]) -> Any:
    types = {field.name: field.type for field in fields(section)}
    return section(
        **{name: build(types[name], value) if is_dataclass(types[name]) else value for name, value in tree.items()}
    )
