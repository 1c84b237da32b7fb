"""The files that a run needs from outside its container."""

import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from pretrain.data.files.braces import expand_braces
from pretrain.host.paths import glob_matches
from pretrain.settings.keys import flat_values
from pretrain.settings.schema import Settings
from pretrain.settings.tables import TABLE_ENDINGS, table_in
from pretrain.settings.weight_names import HUB

_HUB_CACHE_VARIABLES = ("HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME")


def input_paths(settings: Settings) -> dict[str, str]:
    """By setting: a file, a folder or a pattern. Without torch, a formula is told from a path by its looks."""
    data = settings.data
    named = {"data.train": data.train, "data.val": data.val, "objective.teacher": settings.objective.teacher}
    named |= {"probe.train": settings.probe.train, "probe.val": settings.probe.val}
    if not (settings.run_dir and any(Path(settings.run_dir, "checkpoints").glob("step-*"))):
        named |= {"model.init_from": settings.model.init_from, "ckpt_path": settings.ckpt_path}
        named["model.class_names"] = settings.model.class_names
    for key in ("data.train", "data.val"):
        if (table := (table_in(named[key]) or {}).get("table")) and not table.lower().endswith(TABLE_ENDINGS):
            named[key] = table  # a Parquet set with options
    return {
        key: os.path.abspath(os.path.expanduser(value))
        for key, value in named.items()
        if isinstance(value, str)
        and not value.startswith(HUB)
        and (os.sep in value or "." in value or os.path.lexists(value))
    }


def paths_to_bind(settings: Settings) -> list[str]:
    """Any text in a mapping or a list, such as init_args, may be one. The shell passes over those that are not."""
    data, probe = settings.data, settings.probe
    # The usual cache of the hub is at home, which is bound anyway.
    cache = next(filter(None, map(os.environ.get, _HUB_CACHE_VARIABLES)), None)
    named = filter(None, (settings.model.init_from, settings.objective.teacher))
    weights = [cache if each.startswith(HUB) else each for each in named]
    sources = (data.train, data.val, data.test, probe.train, probe.val)
    values = (*sources, *weights, settings.ckpt_path, settings.model.class_names)
    texts = _texts([*values, *(each for each in flat_values(settings).values() if isinstance(each, dict | list))])
    return list(dict.fromkeys(_before_any_pattern(os.path.abspath(os.path.expanduser(text))) for text in texts))


def matches_of(path: str) -> list[str]:
    """What a source's path or pattern names. Empty if any part of it is missing."""
    if os.path.exists(path):
        return [path]
    found = [glob_matches(name) for name in expand_braces(path)]
    return [each for matches in found for each in matches] if all(found) else []


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def _before_any_pattern(path: str) -> str:
    return str(Path(*takewhile(lambda part: not set(part) & set("*?{"), Path(path).parts)))
