"""Merges layers of assignments into checked settings, and reports all their problems together."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from pretrain.errors import InputError, printable, suggest
from pretrain.settings.conflicts import conflicts_in
from pretrain.settings.durations import EXAMPLES, seconds_in
from pretrain.settings.keys import KEYS, build, nested
from pretrain.settings.layers import Assignment, Layer
from pretrain.settings.limits import DEEPEST_NESTING, LARGEST_COUNT, MOST_PROBLEMS
from pretrain.settings.origins import origin_of
from pretrain.settings.schema import Settings
from pretrain.settings.tables import has_table_options, like_training, table_in, with_options
from pretrain.settings.unknown_keys import SOURCES, strays_in, why_unknown
from pretrain.settings.values import choices_of, converted, describe, words_of
from pretrain.settings.weight_names import anchored_weights

_PATHS = ("run_dir", "ckpt_path", "model.class_names")
_DURATIONS = ("time_limit", "restart.hang_after", "job.join_within")
# A later layer that sets the first also withdraws what earlier layers said about the second.
OUTDATES = {"trainer.max_epochs": "trainer.max_steps", "model.warmup_epochs": "model.warmup_steps"}


class Resolved(NamedTuple):
    settings: Settings
    notes: list[str]


def resolve(layers: Sequence[Layer]) -> Resolved:
    merged: dict[str, Assignment] = {}
    notes: list[str] = []
    values: dict[str, Any] = {}

    def problems() -> Iterator[str]:
        for layer in layers:
            notes.extend(_withdraw_outdated(merged, layer))
            # A table comes before its options, wherever its flag stands.
            for assignment in sorted(layer, key=lambda each: each.key.rpartition(".")[0] in SOURCES):
                if problem := _merge(merged, assignment):
                    yield f"{assignment.origin}: {problem}"
        for key, value, origin in merged.values():
            if key in SOURCES[1:] and SOURCES[0] in merged:
                value = like_training(value, merged[SOURCES[0]].value)
            for name, problem in strays_in(key, value):
                yield f"{origin_of(layers, key, name) or origin}: {problem}"
            try:
                values[key] = _checked(key, value)
            except ValueError:
                yield f"{origin}: {_wrong_value(key, value)}"

    _refuse(problems())
    settings = build(Settings, nested(values))
    _refuse(conflicts_in(settings))
    return Resolved(settings, notes)


def _refuse(problems: Iterator[str]) -> None:
    if first := list(islice(problems, MOST_PROBLEMS)):
        raise InputError("\n".join(map(printable, first + ["and more"] * any(problems))))


def _withdraw_outdated(merged: dict[str, Assignment], layer: Layer) -> Iterator[str]:
    for key, value, origin in layer:
        outdated = OUTDATES.get(key)
        if key == "model.arch" and key in merged and merged[key].value != value:
            outdated = "model.arch_kwargs"
        if outdated in merged and value is not None:
            earlier = merged.pop(outdated)
            if earlier.value:
                yield f"{key} from {origin} sets aside {outdated} from {earlier.origin}"


def _merge(merged: dict[str, Assignment], assignment: Assignment) -> str | None:
    key, value, origin = assignment
    if key == "trainer.callbacks+":
        key = "trainer.callbacks"
        value = _as_list(merged[key].value if key in merged else None) + _as_list(value)
    if key.count(".") > DEEPEST_NESTING:
        return f"{key:.60}... is nested more than {DEEPEST_NESTING} deep."
    while key not in KEYS:
        key, _, inner = key.rpartition(".")
        value = {inner: value}
        if not key or (key in KEYS and dict not in choices_of(KEYS[key].hint)):
            return why_unknown(assignment.key, assignment.value)
    old = merged[key].value if key in merged else None
    if key in SOURCES and has_table_options(value):
        value = value if "table" in value and not has_table_options(old) else with_options(old, value)
    else:
        value = _deep_merged(old, value)
    merged[key] = Assignment(key, value, origin)
    return None


def _as_list(value: Any) -> list:
    return value if isinstance(value, list) else [value] if value else []


def _deep_merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if new.get("class_path", old.get("class_path")) != old.get("class_path"):
        return new
    return {**old, **{name: _deep_merged(old.get(name), value) for name, value in new.items()}}


def _checked(key: str, value: Any) -> Any:
    hint = KEYS[key].hint
    if value is None and (hint is dict or key == "trainer.callbacks"):
        return type(KEYS[key].default)()
    if key in SOURCES and has_table_options(value):
        value = table_in(value) or value
    value = _with_homes(converted(value, hint))
    if value == "":
        raise ValueError(value)
    if key in _PATHS and value:
        return os.path.abspath(value)
    if key == "model.init_from" and value:
        return anchored_weights(value)
    if key in _DURATIONS and value is not None and seconds_in(value) <= 0:
        raise ValueError(value)
    return value


def _with_homes(value: Any) -> Any:
    """Also in a class's arguments, since neither Lightning's classes nor a user's own can be relied on to expand ~."""
    if isinstance(value, dict):
        return {name: _with_homes(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_homes, value))
    return os.path.expanduser(value) if isinstance(value, str) else value


def _wrong_value(key: str, value: Any) -> str:
    hint = KEYS[key].hint
    if key in _DURATIONS:
        return f"{key} must be {EXAMPLES}, not {value!r:.100}."
    if value == "":
        return f"{key} is empty. Is a shell variable not set?"
    if key in SOURCES and isinstance(value, list):
        fix = " For several shards, name their folder, or a pattern such as 'train-{000..146}.tar'."
    elif str in choices_of(hint):
        fix = " Put it in quotes."
    elif isinstance(value, str) and value.isascii() and value.replace(".", "", 1).isdecimal():
        fix = " Remove the quotes."
    elif isinstance(value, int | float) and value > LARGEST_COUNT:
        fix = " That is too large."
    else:
        fix = suggest(f"{value!s:.100}", words_of(hint))
    return f"{key} must be {describe(hint)}, not {value!r:.100}.{fix}"
