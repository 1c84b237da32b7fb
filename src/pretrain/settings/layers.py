"""Turns a command line into layers of assignments: one for each config file, then one for all the flags."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.errors import InputError
from pretrain.settings.configs import configs_behind
from pretrain.settings.dotted import settings_in
from pretrain.settings.keys import KEYS, SECTIONS
from pretrain.settings.tables import TABLE_OPTIONS
from pretrain.settings.unknown_keys import SOURCES
from pretrain.settings.values import choices_of
from pretrain.settings.yaml_reader import Located
from pretrain.settings.yaml_text import dump_line, parse_yaml
from pretrain.settings.yaml_words import Numeral, meaning_of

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
                configs.append([*_of_config(content, str(path)), *_own_folder(path)])
        else:
            given = settings_in({key: _flag_value(key, text)})
            flags += [Assignment(name, value, COMMAND_LINE) for name, value, _ in given]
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
            elif key == "config" or _is_table_option(key) or (key in KEYS and bool not in choices_of(KEYS[key].hint)):
                raise InputError(f"--{key} needs a value.")
            else:
                text = "true"
        yield key, text


def flag_text(key: str, value: Any) -> str:
    """What to give that flag for this value."""
    is_taken_as_typed = isinstance(value, str | Numeral) and key in KEYS and str in choices_of(KEYS[key].hint)
    return str(value) if is_taken_as_typed else dump_line(value)


def _flag_value(key: str, text: str) -> Any:
    if text in ("", "null"):
        return None if text else text  # an unset shell variable must not pass for null
    if key.rstrip("+") == "trainer.callbacks" and text[0].isalpha():
        return {"class_path": text}
    if key == "trainer.devices" and "," in text and not text.startswith("["):
        text = f"[{text}]"  # Lightning's way to list GPUs
    takes = choices_of(KEYS[key].hint) if key in KEYS else ()
    # A path stays as typed, even one that YAML would read as a number or a mapping.
    is_mapping = text.startswith("{") and (":" in text or text == "{}")
    if str in takes and not (dict in takes and is_mapping):
        return text
    # So does one among a class's arguments, unless it is a number: `a #1` has no comment.
    is_argument = key.rstrip("+") not in (*KEYS, *SECTIONS)
    if _is_table_option(key) and text[0] not in "[\"'":
        return text
    if is_argument and not is_mapping and text[0] not in "[\"'":
        with suppress(ValueError):
            return meaning_of(text)
    return parse_yaml(text, f"--{key}")


def _is_table_option(key: str) -> bool:
    source, _, name = key.rpartition(".")
    return source in SOURCES and name in TABLE_OPTIONS


def _of_config(content: Located, file: str) -> Layer:
    return [Assignment(key, value, f"{file}:{line}") for key, value, line in settings_in(content)]
