"""The values that train.py would have had, from a file or a command. It remembers which of them were looked at."""

import json
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from pretrain.errors import InputError, nearest
from pretrain.from_timm.command import flag_of, read_command
from pretrain.host.paths import missing_path, user_path
from pretrain.settings.timm_flags import CURRENT, DEFAULTS_BEFORE, KNOWN
from pretrain.settings.yaml_text import bytes_of, decoded, dump_line, parse_yaml, read_config

_BEGINS_AS_YAML = re.compile(r"(?:\s|#.*\n)*+(?:---\s|\{|[\w-]+ *:\s)")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "a mapping"}
_LARGEST = 2**32


class Arguments:
    def __init__(self, given: Mapping[str, Any], gpus: int | None, release: tuple[int, int] | None) -> None:
        self.gpus = gpus
        """As the command's launcher says."""
        self.defaults = {name: None if _is_a_kind(default) else default for name, default in KNOWN.items()}
        for since, older in DEFAULTS_BEFORE.items():
            self.defaults |= older if release and release < since else {}
        self.given = {name: _typed(name, value) for name, value in given.items() if name in KNOWN}
        self.unknown = {name: value for name, value in given.items() if name not in KNOWN}
        self.is_before_0_5 = "validation_batch_size_multiplier" in given or bool(release and release < (0, 5))
        self.is_before_0_8 = "apex_amp" in given or bool(release and release < (0, 8))
        self._seen: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self._seen.add(name)
        return self._value(name)

    def _value(self, name: str) -> Any:
        value = self.given.get(name)
        # An empty value turns these off. With any other, train.py has its default or fails.
        may_be_off = name in self.given and name in ("color_jitter", "val_split", "train_split", "dist_bn", "lr")
        return value if may_be_off or value is not None else self.defaults[name]

    def changed(self, *names: str) -> list[str]:
        """Those that are not at their defaults, which counts as looking at them."""
        return [name for name in names if self[name] != self.defaults[name]]

    def unseen(self, names: Collection[str]) -> list[str]:
        """Those of them that were changed, and that nothing has looked at yet."""
        return self.changed(*[name for name in self.given if name in names and name not in self._seen])

    def shown(self, *names: str) -> str:
        values = {name: self.unknown[name] if name in self.unknown else self._value(name) for name in names}
        return " ".join(_shown(flag_of(name), value) for name, value in values.items())

    def hint_for(self, unknown: str) -> str:
        name = nearest(unknown.lstrip("-"), CURRENT)
        return f". Did you mean {flag_of(name)}?" if name else ""


def read_arguments(source: str | bytes, release: tuple[int, int] | None) -> Arguments:
    """Text is a path or a command. Bytes are what came through a pipe."""
    content, origin = source, "the input"
    if isinstance(content, str):
        if os.path.isdir(path := user_path(content)):
            path /= "args.yaml"
        if os.path.exists(path):
            content, origin = bytes_of(path, str(path)), str(path)
        elif not re.search(r"(^|\s)-|\.py\b|\.sh\s|:\s", content):
            raise missing_path("the file", path)
        else:
            content, origin = os.fsencode(content), "the command"
    if origin.endswith((".yaml", ".yml", ".json")) or _BEGINS_AS_YAML.match(decoded(content, origin)):
        return Arguments(_of_timm(parse_yaml(content, origin), origin), None, release)
    flags, gpus = read_command(decoded(content, origin), origin)
    if config := flags.pop("config", None):
        if not os.path.exists(path := user_path(config)):
            raise InputError(f"{missing_path('its config', path)} Convert it in the folder that train.py ran in.")
        flags = _of_timm(read_config(str(path)), config) | flags
    return Arguments(flags, gpus, release)


def _of_timm(values: Any, origin: str) -> dict[str, Any]:
    is_ours = isinstance(values, dict) and any(isinstance(values.get(name), dict) for name in ("model", "data"))
    if is_ours or not (isinstance(values, dict) and values.keys() & KNOWN.keys()):
        fix = "If it is a config of pretrain, give it to `pretrain fit --config`."
        raise InputError(f"{origin} holds no arguments of timm's train.py, such as `batch_size: 128`. {fix}")
    return dict(values)


def _is_a_kind(default: Any) -> bool:
    return isinstance(default[0] if isinstance(default, list) else default, type)


def _typed(name: str, value: Any) -> Any:
    default = KNOWN[name]
    example = default[0] if isinstance(default, list) else default
    kind = example if isinstance(example, type) else type(example)
    if value in (None, "", []):
        return None
    try:
        if isinstance(default, list) or (name == "color_jitter" and isinstance(value, list)):
            return [_as(kind, each) for each in (value if isinstance(value, list) else [value])]
        return _as(kind, value)
    except (ValueError, TypeError, OverflowError):
        fix = " Put in the value of that shell variable." if "$" in str(value) else ""
        raise InputError(f"{flag_of(name)} takes {_KINDS[kind]}, not {value!r:.100}.{fix}") from None


def _as(kind: type, value: Any) -> Any:
    if kind is dict and isinstance(value, dict):
        return json.loads(json.dumps(value))
    if kind is str and isinstance(value, str | int | float) and not isinstance(value, bool):
        return str(value)
    if kind is bool and value in (True, False):
        return bool(value)
    is_number = kind in (int, float) and not isinstance(value, bool) and abs(float(value)) < _LARGEST
    if is_number and (number := kind(float(value))) == float(value):
        return number
    raise ValueError(value)


def _shown(flag: str, value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}={each}" for name, each in value.items()]
    words = [] if value is True else value if isinstance(value, list) and value else [value]
    return " ".join([flag, *(each if isinstance(each, str) and each else dump_line(each) for each in words)])
