"""The config that `tune` writes: the given configs, the given flags, and the settings that won."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pretrain.errors import InputError, some_of
from pretrain.runs.files import safe_write
from pretrain.settings.configs import EXTENDS, configs_behind
from pretrain.settings.keys import KEYS, flat_values, nested
from pretrain.settings.layers import Assignment
from pretrain.settings.resolve import Resolved, resolve
from pretrain.settings.yaml_text import dump_yaml

_MARK = "# Written by pretrain tune."


class Output:
    def __init__(self, path: Path, configs: Sequence[str], given: Resolved) -> None:
        """Refuses at once what it could not write at the end."""
        self.path = path
        chains = [configs_behind(word) for word in configs]
        if any(os.path.realpath(config.path) == os.path.realpath(path) for chain in chains for config in chain):
            raise InputError(f"{path} is one of the configs to tune. Choose another --output.")
        if path.exists() and not (path.is_file() and path.read_bytes().startswith(_MARK.encode())):
            raise InputError(f"{path} exists, and `tune` did not write it. Choose another --output.")
        self._parents = [os.path.abspath(chain[-1].path) for chain in chains]
        layers = given.layers
        values, named = flat_values(given.settings), [f"{each.key.rstrip('+')}." for each in layers[-1]]
        flagged = (key for key in KEYS if any(name.startswith(f"{key}.") for name in named))
        # An empty mapping would be merged with the configs', and null clears it.
        self._flags = {key: None if values[key] == {} else values[key] for key in flagged}
        written = flat_values(resolve([*layers[:-1], [Assignment(*each, "") for each in self._flags.items()]]).settings)
        if lost := [key for key in values if written[key] != values[key]]:
            raise InputError(f"one config cannot both clear and set {some_of(lost)}. Clear it in a config of its own.")
        self._flags.pop("trainer.num_nodes", None)  # it belongs to a launch

    def write(self, values: dict[str, Any], comments: Sequence[str]) -> None:
        content = ({EXTENDS: self._parents} if self._parents else {}) | nested(self._flags | values)
        with safe_write(self.path) as file:
            file.write("\n".join([_MARK, *(f"# {line}" for line in comments), dump_yaml(content)]).encode())
