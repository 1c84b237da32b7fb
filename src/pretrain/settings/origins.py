"""Says where a name was written that turns out to be wrong only once its class or model is known."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pretrain.errors import InputError
from pretrain.settings.layers import Layer
from pretrain.settings.yaml_reader import Located


class UnknownNameError(InputError):
    def __init__(self, message: str, key: str = "", name: str = "") -> None:
        """`name` stands somewhere within the setting or the group that `key` names."""
        super().__init__(message)
        self.key, self.name = key, name


@contextmanager
def naming_origins(layers: Sequence[Layer]) -> Iterator[None]:
    try:
        yield
    except UnknownNameError as error:
        if origin := origin_of(layers, error.key, error.name):
            raise InputError(f"{origin}: {error}") from None
        raise


def origin_of(layers: Sequence[Layer], key: str, name: str) -> str | None:
    for layer in reversed(layers):
        for given, value, origin in reversed(layer):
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
