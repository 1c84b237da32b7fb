"""The settings that decide a run's result, and which of them differ among runs."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from pretrain.recovery.changes import decides_result
from pretrain.runs.folder import Event
from pretrain.runs.scores import RANK, is_knn, is_over_classes, is_percent, metric_named
from pretrain.settings.keys import flat_values
from pretrain.settings.objective import DEFAULTS_OF
from pretrain.settings.schema import Settings
from pretrain.settings.trainer import PRECISION_NAMES, listed_classes

Recipe = dict[str, Any]
"""Runs with equal recipes, from the same weights, differ only by chance."""
Shown = str | float

_DEFAULTS = flat_values(Settings())
ALSO_SHOWN = (
    "trainer.precision",
    "trainer.limit_val_batches",
    "trainer.sync_batchnorm",
    "speed.tf32",
    "speed.gradient_compression",
)
_ELSEWHERE = ("seed_everything", "model.init_from", "model.init_from_step", "model.init_from_ema")
_OF_ONE_OBJECTIVE = ("objective.init_args", "objective.teacher_settings")
_PRECISIONS = {alias: name for name, aliases in PRECISION_NAMES.items() for alias in aliases}
_NO_NAME = re.compile(r"(train(ing)?|images|shards|data)([-_.].*)?|.*[*?{\[].*", re.IGNORECASE)


def recipe_in(start: Event) -> Recipe:
    settings = _DEFAULTS | start["settings"]  # a key that is newer than the run had its default
    settings |= start.get("in_effect") or {}
    recipe = {key: value for key, value in settings.items() if decides_result(key) or key in ALSO_SHOWN}
    recipe["trainer.precision"] = _PRECISIONS.get(str(recipe["trainer.precision"]), "auto")
    recipe["trainer.callbacks"] = _names_of(settings["trainer.callbacks"])
    recipe |= {f"data.{split}_fingerprint": start[f"{split}_fingerprint"] for split in ("train", "val")}
    recipe["objective.teacher_fingerprint"] = start.get("teacher_fingerprint")
    return {key: value for key, value in recipe.items() if key not in _ELSEWHERE}


def definition_of(score: str, settings: dict[str, Any]) -> Recipe:
    """The settings that say what a score of that name measures. Scores are alike only if these are equal."""
    if metric := metric_named(score, settings):
        return {"metric": metric}
    if not is_knn(score) and (is_percent(score) or is_over_classes(score) or score == RANK):
        return {}  # these mean the same under any loss
    section = "probe." if is_knn(score) else "objective."
    return {key: value for key, value in (_DEFAULTS | settings).items() if key.startswith(section)}


def frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, frozen(each)) for key, each in value.items())
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def differing_keys(recipes: Sequence[Recipe]) -> list[str]:
    """A recipe that lacks a key has no say in it."""
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    return [key for key in keys if len({frozen(recipe[key]) for recipe in recipes if key in recipe}) > 1]


def differences(recipes: Sequence[Recipe]) -> dict[str, list[Shown]]:
    """For each setting that differs, down to the entries of mappings, its value in each recipe.

    What only comes with an objective is left out: its defaults, and arguments that all its runs share.
    """
    keys = [key for key in differing_keys(recipes) if not all(_is_default(key, each) for each in recipes)]
    plain = [key for key in keys if "_fingerprint" not in key]
    if _count_distinct(recipes, plain) == _count_distinct(recipes, keys):  # else the data changed under its name
        keys = plain
    table = {}
    for key in keys:
        entries = [dict(_entries(key, recipe[key])) if key in recipe else None for recipe in recipes]
        peers: dict[Hashable, list] = defaultdict(list)
        for recipe, each in zip(recipes, entries, strict=True):
            peers[key in _OF_ONE_OBJECTIVE and _objective_of(recipe)] += [each] * (each is not None)
        for name in dict.fromkeys(name for each in entries for name in each or ()):
            if any(len({each.get(name) for each in alike}) > 1 for alike in peers.values()):
                table[name] = _without_common_folder([(each or {}).get(name, "") for each in entries])
    return table


def labels_of(recipes: Sequence[Recipe]) -> list[str]:
    """For each, what sets it apart from the others: `lr 0.01, mixup 0.8`."""
    unset: Recipe = {key: {} for recipe in recipes for key in recipe}
    shown = differences([unset | recipe for recipe in recipes])
    pairs = list(zip(short_names(shown), shown.values(), strict=True))
    return [", ".join(f"{name} {each[at]}" for name, each in pairs if each[at] != "") for at in range(len(recipes))]


def short_names(keys: Iterable[str]) -> list[str]:
    """lr for model.lr, where that is clear."""
    short = {key: re.sub(r"^(model|trainer|data\.augment|data(?!\.(train|val)\b))\.", "", key) for key in keys}
    return list(short.values() if len(set(short.values())) == len(short) else short)


def name_of_set(recipe: Recipe) -> str:
    """imagenet for /data/imagenet/train."""
    source = recipe["data.train"]
    if isinstance(source, dict) and "table" not in source:
        return str(source.get("class_path")).rpartition(".")[2]
    source = source["table"] if isinstance(source, dict) else source
    parts = PurePath(str(source)).parts
    return next((part for part in reversed(parts[1:]) if not _NO_NAME.fullmatch(part)), str(source))


def _names_of(callbacks: list[dict] | dict) -> str | None:
    """A callback can change a result. Its arguments are left out, since they often hold a run's own paths."""
    names = [str(each.get("class_path")).rpartition(".")[2] for each in listed_classes(callbacks)]
    return ", ".join(sorted(names)) or None


def _objective_of(recipe: Recipe) -> str:
    return str(recipe.get("objective.class_path") or recipe.get("objective.name"))


def _is_default(key: str, recipe: Recipe) -> bool:
    default = DEFAULTS_OF.get(_objective_of(recipe), {}).get(key, _DEFAULTS.get(key))
    return frozen(recipe.get(key, default)) == frozen(default)


def _count_distinct(recipes: Sequence[Recipe], keys: list[str]) -> int:
    return len({frozen([recipe.get(key) for key in keys]) for recipe in recipes})


def _entries(key: str, value: Any) -> Iterator[tuple[str, Shown]]:
    if isinstance(value, dict):
        for name, each in value.items():
            if name == "class_path":
                yield key, str(each).removeprefix("pretrain.formulas.")
            else:
                yield from _entries(key if name == "init_args" else f"{key}.{name}", each)
    elif type(value) in (str, int, float):
        yield key, value
    else:
        yield key, "none" if value is None else json.dumps(value, ensure_ascii=False)


def _without_common_folder(values: list[Shown]) -> list[Shown]:
    paths = {value for value in values if isinstance(value, str) and os.path.isabs(value)}
    if len(paths) < 2:
        return values
    common = os.path.commonpath([os.path.dirname(path) for path in paths])
    return [os.path.relpath(str(value), common) if value in paths else value for value in values]
