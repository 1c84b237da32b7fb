"""Merges layers of assignments into checked settings, and reports all their problems together."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pretrain.errors import InputError, suggest
from pretrain.settings.durations import seconds_in
from pretrain.settings.keys import KEYS, SECTIONS, build, nested
from pretrain.settings.layers import Assignment, Layer
from pretrain.settings.schema import Settings
from pretrain.settings.trainer import REFUSED
from pretrain.settings.values import choices_of, converted, describe, words_of
from pretrain.settings.weight_names import anchored_weights

_PATHS = ("run_dir", "ckpt_path")
_DURATIONS = ("time_limit", "restart.hang_after", "job.join_within")
# What other trainers call them. The nearest spelling would be a valid setting that means something else.
_OTHER_NAMES = {
    "data.global_batch_size": ("batch_size", "batch"),
    "model.lr": ("learning_rate", "base_lr"),
    "trainer.max_epochs": ("epochs", "num_epochs"),
    "trainer.max_steps": ("steps", "num_steps"),
    "seed_everything": ("seed",),
    "data.image_size": ("img_size", "input_size"),
    "data.num_workers": ("workers",),
    "run_dir": ("output", "output_dir", "resume"),
}
# A later layer that sets the first also withdraws what earlier layers said about the second.
OUTDATES = {"trainer.max_epochs": "trainer.max_steps", "model.warmup_epochs": "model.warmup_steps"}


class Resolved(NamedTuple):
    settings: Settings
    notes: list[str]


def resolve(layers: Sequence[Layer]) -> Resolved:
    merged: dict[str, Assignment] = {}
    notes: list[str] = []
    problems: list[str] = []
    for layer in layers:
        notes += _withdraw_outdated(merged, layer)
        for assignment in layer:
            if problem := _merge(merged, assignment):
                problems.append(f"{assignment.origin}: {problem}")
    values = {}
    for key, value, origin in merged.values():
        try:
            values[key] = _checked(key, value)
        except ValueError:
            problems.append(f"{origin}: {_wrong_value(key, value)}")
    settings = build(Settings, nested(values))
    if problems := problems or list(_conflicts(settings)):
        raise InputError("\n".join(problems))
    return Resolved(settings, notes)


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
    while key not in KEYS:
        key, _, inner = key.rpartition(".")
        value = {inner: value}
        if not key or (key in KEYS and dict not in choices_of(KEYS[key].hint)):
            return _unknown(assignment.key, assignment.value)
    merged[key] = Assignment(key, _deep_merged(merged[key].value if key in merged else None, value), origin)
    return None


def _as_list(value: Any) -> list:
    return value if isinstance(value, list) else [value] if value else []


def _deep_merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if new.get("class_path", old.get("class_path")) != old.get("class_path"):
        return new
    return {**old, **{name: _deep_merged(old.get(name), value) for name, value in new.items()}}


def _unknown(key: str, value: Any) -> str | None:
    section, _, name = key.rpartition(".")
    if key in SECTIONS:
        return None if value is None and key != "data.augment" else _not_a_section(key)
    if section == "trainer" and name in REFUSED:
        harmless, instead = REFUSED[name]
        return None if value in (harmless, None) else f"{key} cannot be honoured. {instead}"
    spelt = key.replace("-", "_")
    elsewhere = [known for known in KEYS if known.rpartition(".")[2] == spelt.rpartition(".")[2]]
    elsewhere = elsewhere or [known for known, names in _OTHER_NAMES.items() if spelt.rpartition(".")[2] in names]
    hint = f" Did you mean {elsewhere[0]}?" if elsewhere else suggest(spelt, [*KEYS, *SECTIONS, "config"])
    return f"there is no setting {key}.{hint or ' `pretrain fit --help` lists them all.'}"


def _not_a_section(key: str) -> str:
    example = next(known for known in KEYS if known.startswith(f"{key}."))
    return f"{key} is a group of settings, such as {example}, and takes no value of its own."


def _checked(key: str, value: Any) -> Any:
    hint = KEYS[key].hint
    if value is None and (hint is dict or key == "trainer.callbacks"):
        return type(KEYS[key].default)()
    value = converted(value, hint)
    if value == "":
        raise ValueError(value)
    if key in _PATHS and value:
        return os.path.abspath(os.path.expanduser(value))
    if key == "model.init_from" and value:
        return anchored_weights(value)
    if key in _DURATIONS and value is not None and seconds_in(value) <= 0:
        raise ValueError(value)
    return value


def _wrong_value(key: str, value: Any) -> str:
    hint = KEYS[key].hint
    if key in _DURATIONS:
        return f"{key} must be like 90s, 30m, 4h or 24:00:00, not {value!r}."
    if value == "":
        return f"{key} is empty. Is a shell variable not set?"
    fix = " Put it in quotes." if str in choices_of(hint) else suggest(str(value), words_of(hint))
    return f"{key} must be {describe(hint)}, not {value!r}.{fix}"


def _conflicts(settings: Settings) -> Iterator[str]:
    model, data, trainer = settings.model, settings.data, settings.trainer
    if len(data.mean) != len(data.std) or data.channels not in (1, 3):
        yield "data.mean and data.std need three values each, or one each for a one-channel model."
    if not all(0 <= mean <= 1 for mean in data.mean):
        yield f"data.mean is on a scale from 0 to 1: divide {list(data.mean)} by 255."
    for name in ("crop_area", "crop_ratio"):
        if (bounds := getattr(data.augment, name)) and bounds[0] > bounds[1]:
            yield f"data.augment.{name} must be [low, high], not {list(bounds)}."
    if data.augment.in_effect().repeats > max(1, data.global_batch_size // 2):
        yield "data.augment.repeats is over half of data.global_batch_size, so a batch cannot hold them. Lower it."
    for name in ("min_lr", "warmup_lr"):
        if (getattr(model, name) or 0) > model.lr:
            yield f"model.{name} ({getattr(model, name)}) is above the peak, model.lr ({model.lr}). Lower it."
    if settings.gpus and not re.fullmatch(r"free:[1-9]\d*", settings.gpus):
        yield f"gpus must be like free:2, not {settings.gpus}. For certain GPUs, set trainer.devices to [0, 1]."
    if trainer.max_steps == 0:
        yield "trainer.max_steps must be 1 or more. Use --dry_run to run no step."
    if trainer.devices in (0, []):
        yield "trainer.devices must be auto, 1 or more, or a list of GPUs."
    if isinstance(trainer.devices, list) and len(set(trainer.devices)) < len(trainer.devices):
        yield f"trainer.devices names a GPU twice: {trainer.devices}."
    if model.init_args and not model.class_path:
        yield "model.init_args is for a model.class_path of your own. Put timm's arguments in model.arch_kwargs."
