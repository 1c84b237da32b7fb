"""What the user wrote, and where: a layer of assignments for each config file, then one for the flags or overrides."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.errors import InputError
from pretrain.settings.configs import configs_behind
from pretrain.settings.keys import KEYS, SECTIONS
from pretrain.settings.limits import DEEPEST_NESTING
from pretrain.settings.tables import SOURCES, TABLE_OPTIONS
from pretrain.settings.timm_flags import refuse_timms
from pretrain.settings.values import choices_of
from pretrain.settings.yaml_text import Located, Numeral, dump_line, meaning_of, parse_yaml

COMMAND_LINE = "the command line"
_LONGEST_KEY = 200  # or each of many leaves would repeat a long prefix


class Assignment(NamedTuple):
    key: str
    value: Any
    origin: str
    is_of_a_config: bool = False


Layer = list[Assignment]


class Written(NamedTuple):
    key: str
    value: Any
    line: int
    """0 if it is not from a file."""


class UnknownNameError(InputError):
    def __init__(self, message: str, key: str = "", name: str = "") -> None:
        """`name` stands somewhere within the setting or the group that `key` names."""
        super().__init__(message)
        self.key, self.name = key, name


def layers_from(arguments: Sequence[str]) -> list[Layer]:
    """Flags win over every config, wherever they stand."""
    configs: list[Layer] = []
    flags: Layer = []
    typed = [argument.partition("=")[0] for argument in arguments if argument.startswith("-")]
    refuse_timms(typed, "here are flags of timm's train.py ({})", "'train.py FLAGS'")
    for key, text in _pairs(arguments):
        if key == "config":
            if not text:
                raise InputError("--config is empty. Is a shell variable not set?")
            for path, content in configs_behind(text):
                refuse_timms(content, f"{path} holds arguments of timm's train.py ({{}})", shlex.quote(str(path)))
                own = [Assignment(key, value, f"{path}:{line}", True) for key, value, line in settings_in(content)]
                configs.append(own + _own_folder(path))
        else:
            given = settings_in({key: _flag_value(key, text)})
            flags += [Assignment(name, value, COMMAND_LINE) for name, value, _ in given]
    return [*configs, flags]


def layer_of(mapping: Mapping[str, Any], origin: str) -> Layer:
    """Overrides from Python, with dotted or nested keys. They count as flags. A class stands for its class_path."""
    try:
        layer = [Assignment(key, value, origin) for key, value, _ in settings_in(_plain(mapping, ()))]
    except ValueError as error:
        raise InputError(f"{origin}: {error}.") from None
    if twice := [key for key, times in Counter(each.key for each in layer).items() if times > 1]:
        raise InputError(f"{origin}: {twice[0]} is set twice, dotted and nested; keep one of the two.")
    return layer


def _plain(value: Any, path: tuple[str, ...]) -> Any:
    """As a config could hold it, since the run stores it in one."""
    key = ".".join(path)
    if len(path) > DEEPEST_NESTING:
        raise ValueError(f"{key:.60}... is nested more than {DEEPEST_NESTING} deep")
    if isinstance(value, type):
        module, own_name = value.__module__, value.__qualname__
        if getattr(sys.modules.get(module), own_name, None) is not value:
            raise ValueError(f"{key}: {own_name} cannot be imported. Define it at the top level of a file")
        name = f"{module}.{own_name}"
        is_a_name = {"class_path", "init_args", "dict_kwargs", "arch_kwargs"} & set(key.split("."))
        return name if is_a_name else {"class_path": name}
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(each, (*path, str(name))) for name, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each, (*path, str(at))) for at, each in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"{key} cannot be a {type(value).__name__} object. Give plain values, or class_path and init_args")


def config_words(arguments: Sequence[str]) -> list[str]:
    return [text for key, text in _pairs(arguments) if key == "config"]


def _own_folder(config: Path) -> Layer:
    """A run's config.yaml means the folder that it lies in, also after that was copied or moved."""
    is_of_a_run = config.name == "config.yaml" and config.with_name("events.jsonl").exists()
    return [Assignment("run_dir", str(config.parent), str(config), True)] if is_of_a_run else []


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


def settings_in(mapping: dict) -> list[Written]:
    """As dotted keys. `model: {lr: 1}` and `model.lr: 1` are the same, so a file cannot have both."""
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


@contextmanager
def naming_origins(layers: Sequence[Layer]) -> Iterator[None]:
    """Says where a name was written that turns out to be wrong only once its class or model is known."""
    try:
        yield
    except UnknownNameError as error:
        if origin := origin_of(layers, error.key, error.name):
            raise InputError(f"{origin}: {error}") from None
        raise


def origin_of(layers: Sequence[Layer], key: str, name: str) -> str | None:
    for layer in reversed(layers):
        for given, value, origin, _ in reversed(layer):
            if f"{given.rstrip('+')}.".startswith(f"{key}."):
                found = [origin] if name in given.removeprefix(key).split(".") else _origins_in(value, name, origin)
                if first := next(iter(found), None):
                    return first
    return None


def _origins_in(value: Any, name: str, origin: str) -> Iterator[str]:
    """The outermost first."""
    if isinstance(value, dict) and name in value:
        yield f"{value.file}:{value.lines[name]}" if isinstance(value, Located) and value.file else origin
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _origins_in(each, name, origin)
