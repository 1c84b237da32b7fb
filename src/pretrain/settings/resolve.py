"""Merges layers of assignments into checked settings, and reports all their problems together."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pretrain.errors import InputError, printable, suggest
from pretrain.settings.conflicts import conflicts_in
from pretrain.settings.data import AUTO
from pretrain.settings.durations import BY_CAMPAIGN, END_EXAMPLES, EXAMPLES, end_in, seconds_in
from pretrain.settings.keys import KEYS, flat_values, nested, replaced, setting_of, why_unknown
from pretrain.settings.layers import Assignment, Layer, origin_of
from pretrain.settings.limits import DEEPEST_NESTING, LARGEST_COUNT, MOST_PROBLEMS
from pretrain.settings.objective import DEFAULTS_OF
from pretrain.settings.schema import Settings
from pretrain.settings.tables import (
    SOURCES,
    TABLE_OPTIONS,
    has_table_options,
    like_training,
    problems_of,
    table_in,
    with_options,
)
from pretrain.settings.values import choices_of, converted, describe, words_of
from pretrain.settings.weight_names import anchored_weights

_PATHS = ("run_dir", "ckpt_path", "model.class_names")
_DURATIONS = ("time_limit", "restart.hang_after", "job.join_within")
# A later layer that sets the first also withdraws what earlier layers said about the second.
OUTDATES = {"trainer.max_epochs": "trainer.max_steps", "model.warmup_epochs": "model.warmup_steps"}
# Likewise, if it makes another choice.
_ARGUMENTS_OF = {
    "model.arch": ("model.arch_kwargs",),
    "objective.name": ("objective.init_args", "objective.teacher", "objective.teacher_settings"),
}


@dataclass(frozen=True)
class Resolved:
    settings: Settings
    notes: list[str] = field(default_factory=list)
    layers: Sequence[Layer] = ()
    """What the user wrote, and where."""

    def chosen(self, in_configs: bool = True) -> set[str]:
        """The settings that the user gave a value, and each entry of their mappings."""
        given = [each for layer in self.layers for each in layer if in_configs or not each.is_of_a_config]
        keys = {setting_of(each.key) for each in given if each.value is not None}
        return keys | {f"model.arch_kwargs.{name}" for name in self.settings.model.arch_kwargs}

    def overridden(self, layer: Layer) -> "Resolved":
        return resolve([*self.layers, layer])

    def inheriting(self, values: dict[str, Any], origin: str) -> Settings:
        """With `values` beneath what the user wrote: they replace defaults, and fill the gaps in mappings."""
        own, chosen, taken = flat_values(self.settings), self.chosen(), {}
        cleared = {each.key for layer in self.layers for each in layer if each.value is None} - {"model.arch"}
        for key in values.keys() - cleared:
            value = _deep_merged(values[key], own[key]) if key in chosen and own[key] is not None else values[key]
            try:
                taken[key] = _checked(key, value)
            except ValueError:
                raise InputError(printable(f"{origin}: {_wrong_value(key, value)}")) from None
        settings = replaced(self.settings, nested(taken))
        _refuse(conflicts_in(settings))
        return settings


def resolve(layers: Sequence[Layer]) -> Resolved:
    merged: dict[str, Assignment] = {}
    notes: list[str] = []
    values: dict[str, Any] = {}

    def problems() -> Iterator[str]:
        for layer in layers:
            notes.extend(_withdraw_outdated(merged, layer))
            for assignment in _in_order(layer):
                if problem := _merge(merged, assignment):
                    yield f"{assignment.origin}: {problem}"
        for key, value, origin, _ in merged.values():
            if key in SOURCES and key != (first := "probe.train" if key.startswith("probe.") else "data.train"):
                value = like_training(value, merged[first].value) if first in merged else value
            for name, problem in _strays_in(key, value):
                yield f"{origin_of(layers, key, name) or origin}: {problem}"
            try:
                values[key] = _checked(key, value)
            except ValueError:
                yield f"{origin}: {_wrong_value(key, value)}"

    _refuse(problems())
    defaults = DEFAULTS_OF.get(values.get("objective.class_path") or values.get("objective.name", ""), {})
    if values.get("data.value_range") and values.keys() & {"data.mean", "data.std"}:
        defaults = defaults | {"data.mean": AUTO, "data.std": AUTO}  # the other one is for three channels
    settings = replaced(Settings(), nested(defaults | values))
    _refuse(conflicts_in(settings))
    if settings.model.optimizer == "muon" and (other := _optimizer_of_the_rate(layers)) in ("sgd", "lamb"):
        notes.append(f"model.lr was chosen for {other}, but muon needs a learning rate like AdamW's, such as 1e-3")
    return Resolved(settings, notes, layers)


def _optimizer_of_the_rate(layers: Sequence[Layer]) -> Any:
    """The one that was in effect in the last layer to set model.lr."""
    optimizer = of_the_rate = None
    for layer in layers:
        given = {each.key: each.value for each in layer}
        optimizer = given.get("model.optimizer", optimizer)
        of_the_rate = optimizer if "model.lr" in given else of_the_rate
    return of_the_rate


def _refuse(problems: Iterator[str]) -> None:
    if first := list(islice(problems, MOST_PROBLEMS)):
        raise InputError("\n".join(map(printable, first + ["and more"] * any(problems))))


def _withdraw_outdated(merged: dict[str, Assignment], layer: Layer) -> Iterator[str]:
    for key, value, origin, _ in layer:
        choice = "model.arch" if key == "model.arch.class_path" else key
        is_another = choice in _ARGUMENTS_OF and choice in merged and merged[choice].value != value
        for outdated in _ARGUMENTS_OF[choice] if is_another else [OUTDATES.get(key, "")]:
            if outdated in merged and value is not None and (earlier := merged.pop(outdated)).value:
                yield f"{key} from {origin} overrides {outdated} from {earlier.origin}"
        if key == "data.value_range" and value and not (key in merged and merged[key].value):
            for name in sorted({"data.mean", "data.std"} & merged.keys() - {each.key for each in layer}):
                if (earlier := merged[name]).value != AUTO:  # it was for 8-bit images
                    merged[name] = Assignment(name, AUTO, origin)
                    yield f"{key} from {origin} overrides {name} from {earlier.origin}"


def _in_order(layer: Layer) -> Layer:
    """A table comes before its options, and a class before its arguments, unless a second flag replaces the class."""
    times = Counter(each.key for each in layer)

    def is_late(each: Assignment) -> bool:
        owner, is_argument, _ = each.key.partition(".init_args")
        if is_argument:
            return each.is_of_a_config or (times[owner], times[f"{owner}.class_path"]) == (0, 1)
        source, _, option = each.key.rpartition(".")
        return source in SOURCES and option != "class_path"

    return sorted(layer, key=is_late)


def _merge(merged: dict[str, Assignment], assignment: Assignment) -> str | None:
    key, value, origin, _ = assignment
    if key == "trainer.callbacks+":
        key = "trainer.callbacks"
        value = _as_list(merged[key].value if key in merged else None) + _as_list(value)
    if key.count(".") > DEEPEST_NESTING:
        return f"{key:.60}... is nested more than {DEEPEST_NESTING} deep."
    path, key = key, setting_of(key)
    if not key or (key != path and dict not in choices_of(KEYS[key].hint)):
        return why_unknown(assignment.key, assignment.value)
    value = nested({f"value{path.removeprefix(key)}": value})["value"]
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


def _strays_in(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """For a setting that takes a class_path or a table: each key that cannot stand there, and the problem."""
    if key in SOURCES and has_table_options(value):
        yield from ((name, f"{key}.{name} {problem}") for name, problem in problems_of(value))
        if not value.get("table"):
            yield next(iter(value)), f"{key}.{next(iter(value))} is for a table. Name one as {key}."
        return
    known = ["class_path", "init_args", *["dict_kwargs"] * (key not in SOURCES)]
    for where, spec in _specs_in(key, value):
        for name in (strays := [name for name in spec if name not in known]):
            fix = suggest(name, known) or " A class's arguments belong under init_args."
            if key in SOURCES and "class_path" not in spec:
                fix += f" A table takes {', '.join(TABLE_OPTIONS)}."
            yield name, f"{where} takes a class_path and init_args, not {name}.{fix}"
        if "init_args" in spec and "class_path" not in spec and not strays:
            yield "init_args", f"{where}.init_args is for a class. Name one in {where}.class_path."


def _specs_in(key: str, value: Any) -> list[tuple[str, dict]]:
    """The mappings that describe a class, each with its dotted key."""
    if key == "metrics" and isinstance(value, dict):
        return [(f"{key}.{name}", spec) for name, spec in value.items() if isinstance(spec, dict)]
    takes_one = dict in choices_of(hint := KEYS[key].hint) and hint is not dict  # a bare dict holds arguments
    return [(key, spec) for spec in _as_list(value) if takes_one and isinstance(spec, dict)]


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
    if key in ("model.init_from", "objective.teacher") and value:
        return anchored_weights(value)
    if key in _DURATIONS and value is not None and seconds_in(value) <= 0:
        raise ValueError(value)
    if key == "finish_by" and value not in (None, BY_CAMPAIGN):
        end_in(value)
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
    if key == "finish_by":
        return f"{key} must be {END_EXAMPLES}, or {BY_CAMPAIGN}, not {value!r:.100}."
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
