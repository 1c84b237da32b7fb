"""Tells the user which settings the weights gave, which were overruled, and which are only guessed."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pretrain.models.formats.foreign import PART
from pretrain.models.formats.stored import Doubt, StoredWeights
from pretrain.models.formats.timm_config import published_input, with_input
from pretrain.settings.data import AUTO
from pretrain.settings.model import choice_name

_PREPROCESSING = ("data.mean", "data.std", "data.eval_crop", "data.eval_interpolation")
# With other values of these the tensors still fit.
_UNSEEN = ("model.arch", "model.arch_kwargs", "data.value_range", *_PREPROCESSING, "data.eval_crop_mode")


def notes_on(
    weights: StoredWeights, keys: Sequence[str], before: dict[str, Any], after: dict[str, Any], chosen: Collection[str]
) -> Iterator[str]:
    """`before` and `after` are the settings without and with the weights'. `chosen` are the keys that the user set."""
    said = {key: weights.settings[key] for key in keys if key in weights.settings and key not in weights.guesses}
    if "model.arch" in weights.guesses:
        said = {key: value for key, value in said.items() if key.startswith("data.")}
    if taken := [f"{key} {json.dumps(after[key])}" for key in said if after[key] != before[key]]:
        yield f"from the weights: {', '.join(taken)}"
    untagged = after | {"model.arch": choice_name(after["model.arch"]).partition(".")[0]}
    for key in _UNSEEN:
        if said.get(key) is not None and said[key] not in (after[key], untagged[key]) and after[key] != AUTO:
            yield f"{key} is {after[key]}, but the weights were trained with {said[key]}"
    if guesses := _guesses(weights, {key: after[key] for key in keys if key not in {*said, *chosen}}, after, chosen):
        basis = f" from {weights.script}, which seems to have written them" if weights.script else ""
        listed = ", ".join(f"{key} {value}" + f" ({other})" * bool(other) for key, (other, value) in guesses.items())
        is_warning = any(each.other_reading for each in guesses.values())
        yield f"{'warning: ' * is_warning}not in the weights, so guessed{basis}: {listed}"


def _guesses(
    weights: StoredWeights, left: dict[str, Any], after: dict[str, Any], chosen: Collection[str]
) -> dict[str, Doubt]:
    """Each with its value, and the model's before the data's."""
    doubts = {key: doubt for key, doubt in weights.guesses.items() if key not in chosen}
    values = left | {f"model.arch_kwargs.{name}": value for name, value in after["model.arch_kwargs"].items()}
    if "model.arch" in chosen:  # it brings its own arguments, and so its number of heads
        arch = choice_name(after["model.arch"])
        doubts = {key: Doubt() if key in left else doubt for key, doubt in doubts.items() if key in (*values, PART)}
        timms = with_input(StoredWeights("", {}), published_input(arch), {}).settings
        differing = [key for key, value in left.items() if timms.get(key, value) != value and not weights.script]
        doubts |= {key: Doubt(f"timm's {arch} has {json.dumps(timms[key])}") for key in differing}
    doubts = dict.fromkeys(("data.image_size", *_PREPROCESSING), Doubt()) | doubts
    shown = {key: doubt._replace(value=json.dumps(values[key])) for key, doubt in doubts.items() if key in values}
    shown |= {key: doubt for key, doubt in doubts.items() if key not in values and doubt.value is not None}
    return dict(sorted(shown.items(), key=lambda each: each[0].startswith("data.")))
