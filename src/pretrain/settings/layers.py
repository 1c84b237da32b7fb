"""Turns a command line into layers of assignments: one for each config file, then one for all the flags."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.errors import InputError
from pretrain.settings.configs import configs_behind
from pretrain.settings.keys import KEYS, SECTIONS
from pretrain.settings.values import choices_of
from pretrain.settings.yaml_text import parse_yaml

COMMAND_LINE = "the command line"


class Assignment(NamedTuple):
    key: str
    value: Any
    origin: str


Layer = list[Assignment]


def layers_from(arguments: Sequence[str]) -> list[Layer]:
    """Flags win over every config, wherever they stand."""
    configs: list[Layer] = []
    flags: Layer = []
    for key, text in _pairs(arguments):
        if key == "config":
            if not text:
                raise InputError("--config is empty. Is a shell variable not set?")
            for path, content in configs_behind(text):
                configs.append([*_assignments(content, "", str(path)), *_own_folder(path)])
        else:
            flags += _assignments({key: _flag_value(key, text)}, "", COMMAND_LINE)
    return [*configs, flags]


def config_words(arguments: Sequence[str]) -> list[str]:
    return [text for key, text in _pairs(arguments) if key == "config"]


def _own_folder(config: Path) -> Layer:
    """A run's config.yaml means the folder that it lies in, also after that was copied or moved."""
    is_of_a_run = config.name == "config.yaml" and config.with_name("events.jsonl").exists()
    return [Assignment("run_dir", str(config.parent), str(config))] if is_of_a_run else []


def _pairs(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    rest = ["--config" if argument == "-c" else argument for argument in reversed(arguments)]
    while rest:
        argument = rest.pop()
        if not argument.startswith("--"):
            fix = f"Write --config {argument}." if argument.endswith((".yaml", ".yml")) else "Write --key value."
            raise InputError(f"'{argument}' follows no flag. {fix} Quote a list or a pattern of shards.")
        key, equals, text = argument[2:].partition("=")
        if not equals:
            if rest and not rest[-1].startswith("--"):
                text = rest.pop()
            elif key == "config" or (key in KEYS and bool not in choices_of(KEYS[key].hint)):
                raise InputError(f"--{key} needs a value.")
            else:
                text = "true"
        yield key, text


def _flag_value(key: str, text: str) -> Any:
    if key.rstrip("+") == "trainer.callbacks" and text[:1].isalpha():
        return {"class_path": text}
    if key == "trainer.devices" and "," in text and not text.startswith("["):
        text = f"[{text}]"  # Lightning's way to list GPUs
    takes = choices_of(KEYS[key].hint) if key in KEYS else ()
    # A path stays as typed, even one that YAML would read as a number or a mapping.
    is_mapping = dict in takes and text.startswith("{") and ":" in text
    if str in takes and text != "null" and not is_mapping:
        return text
    return parse_yaml(text, f"--{key}")


def _assignments(mapping: dict, prefix: str, source: str) -> Iterator[Assignment]:
    lines = getattr(mapping, "lines", {}) if source != COMMAND_LINE else {}
    for name, value in mapping.items():
        key = f"{prefix}{name}"
        if key in SECTIONS and isinstance(value, dict):
            yield from _assignments(value, f"{key}.", source)
        else:
            yield Assignment(key, value, f"{source}:{lines[name]}" if name in lines else source)
