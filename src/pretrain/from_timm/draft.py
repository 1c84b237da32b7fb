"""The config that is being written, and what its reader must be told."""

from typing import Any

from pretrain.from_timm.arguments import Arguments
from pretrain.settings.keys import KEYS
from pretrain.settings.values import converted, describe
from pretrain.settings.yaml_text import dump_line


class Draft:
    def __init__(self, args: Arguments, gpus: int) -> None:
        self.args, self.gpus = args, gpus
        self.values: dict[str, Any] = {}
        self.losses: list[str] = []
        """What timm would have done, and this run will not."""
        self.notes: list[str] = []

    def put(self, key: str, value: Any, *names: str) -> None:
        """`names` are the arguments that it comes from, in case that the setting cannot take the value."""
        try:
            converted(value, KEYS[key].hint)
            self.values[key] = value
        except ValueError:
            why = f"{key} takes {describe(KEYS[key].hint)}, so it is {dump_line(KEYS[key].default)}"
            self.losses.append(f"{self.args.shown(*names) or dump_line(value)}: {why}")

    def carry(self, name: str, key: str) -> None:
        if self.args[name] is not None:
            self.put(key, self.args[name], name)

    def carry_changed(self, name: str, key: str) -> None:
        """Of one that does not decide the result, so that our own default may stay."""
        if self.args.changed(name):
            self.carry(name, key)

    def lose(self, names: str, why: str) -> None:
        """Says nothing of arguments that are at their defaults."""
        if changed := self.args.changed(*names.split()):
            self.losses.append(f"{self.args.shown(*changed)}: {why}")

    def pass_over(self, names: str, why: str) -> None:
        """For arguments that do not change what this run learns."""
        if changed := self.args.changed(*names.split()):
            self.notes.append(f"{self.args.shown(*changed)}: {why}")
