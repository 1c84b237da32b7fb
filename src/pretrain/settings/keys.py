"""The settings as flat dotted keys: their values, their help, and what to say about a key that is none of them."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from pretrain.errors import suggest
from pretrain.settings.schema import Settings
from pretrain.settings.tables import TABLE_OPTIONS
from pretrain.settings.trainer import REFUSED
from pretrain.settings.values import describe

# What other trainers call them. The nearest spelling would be a valid setting that means something else.
_OTHER_NAMES = {
    "data.global_batch_size": ("batch_size", "batch"),
    "model.lr": ("learning_rate", "base_lr"),
    "trainer.max_epochs": ("epochs", "num_epochs"),
    "trainer.max_steps": ("steps", "num_steps"),
    "seed_everything": ("seed",),
    "data.image_size": ("img_size", "input_size"),
    "data.num_workers": ("workers",),
    "run_dir": ("output", "output_dir", "resume"),
}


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


def replaced(section: Any, tree: dict[str, Any]) -> Any:
    groups = {name: replaced(group, tree[name]) for name in tree if is_dataclass(group := getattr(section, name))}
    return replace(section, **tree | groups)


def setting_of(key: str) -> str:
    """The setting that a dotted key is, or lies within. Empty if there is none."""
    while key and key not in KEYS:
        key = key.rpartition(".")[0]
    return key


def settings_help() -> str:
    # jsonargparse would add 0.2 s to the 0.3 s of `--help`, which has half a second.
    entries = []
    for key in KEYS.values():
        text = f"{_docstrings(key.section)[key.name.rpartition('.')[2]]} ({describe(key.hint)})"
        entries.append(f"  --{key.name} {json.dumps(key.default)}")
        entries += textwrap.wrap(" ".join(text.split()), 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        if key.name == "data.train":
            for name, text in TABLE_OPTIONS.items():
                entries += [f"  --{key.name}.{name} null", f"      For a table, in data.val and data.test too: {text}."]
    return "\n".join(entries)


@cache
def _docstrings(section: type) -> dict[str, str | None]:
    from docstring_parser import parse_from_object

    return {each.arg_name: each.description for each in parse_from_object(section).params}


def why_unknown(key: str, value: Any) -> str | None:
    """None if it is harmless."""
    section, _, name = key.rpartition(".")
    if key in SECTIONS:
        example = next(known for known in KEYS if known.startswith(f"{key}."))
        problem = f"{key} is a group of settings, such as {example}, and takes no value of its own."
        return None if value is None and key != "data.augment" else problem
    if section == "trainer" and name in REFUSED:
        harmless, instead = REFUSED[name]
        return None if value in (harmless, None) else f"{key} is not supported. {instead}"
    return _no_such_setting(key)


@cache  # the runs of a grid share their mistakes
def _no_such_setting(key: str) -> str:
    spelt = key.replace("-", "_")
    elsewhere = [known for known in KEYS if known.rpartition(".")[2] == spelt.rpartition(".")[2]]
    elsewhere = elsewhere or [known for known, names in _OTHER_NAMES.items() if spelt.rpartition(".")[2] in names]
    hint = f" Did you mean {elsewhere[0]}?" if elsewhere else suggest(spelt, [*KEYS, *SECTIONS, "config", "extends"])
    return f"there is no setting {key}.{hint or ' `pretrain fit --help` lists them all.'}"
