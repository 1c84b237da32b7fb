"""Tells the user which settings the weights gave, which were overruled, and which are only guessed."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pretrain.models.foreign import PART
from pretrain.models.shapes import HEADS
from pretrain.models.stored import StoredWeights
from pretrain.models.timm_config import published_input, with_input

_PREPROCESSING = ("data.mean", "data.std", "data.eval_crop", "data.eval_interpolation")
# With other values of these the tensors still fit.
_UNSEEN = ("model.arch", "model.arch_kwargs", *_PREPROCESSING, "data.eval_crop_mode")


def notes_on(
    weights: StoredWeights, keys: Sequence[str], before: dict[str, Any], after: dict[str, Any], chosen: Collection[str]
) -> Iterator[str]:
    """`before` and `after` are the settings without and with the weights'. `chosen` are the keys that the user set."""
    said = {key: weights.settings[key] for key in keys if key in weights.settings and key not in weights.guesses}
    if "model.arch" in weights.guesses:
        said = {key: value for key, value in said.items() if key.startswith("data.")}
    if taken := [f"{key} {json.dumps(after[key])}" for key in said if after[key] != before[key]]:
        yield f"from the weights: {', '.join(taken)}"
    untagged = after | {"model.arch": after["model.arch"].partition(".")[0]}
    for key in _UNSEEN:
        if key in said and said[key] not in (after[key], untagged[key]):
            yield f"{key} is {after[key]}, but the weights were trained with {said[key]}"
    if guesses := _guesses(weights, {key: after[key] for key in keys if key not in {*said, *chosen}}, after, chosen):
        basis = f" from {weights.script}, which seems to have written them" if weights.script else ""
        has_other_reading = any("(" in each for each in guesses)
        yield f"{'warning: ' * has_other_reading}not in the weights, so guessed{basis}: {', '.join(guesses)}"


def _guesses(weights: StoredWeights, left: dict[str, Any], after: dict[str, Any], chosen: Collection[str]) -> list[str]:
    remarks = {key: remark for key, remark in weights.guesses.items() if key not in chosen}
    values = left | {f"model.arch_kwargs.{name}": value for name, value in after["model.arch_kwargs"].items()}
    if "model.arch" in chosen:  # it brings its own arguments, and so its number of heads
        remarks = {key: remark * (key not in left) for key, remark in remarks.items() if key in (*values, PART)}
        timms = with_input(StoredWeights("", {}), published_input(after["model.arch"]), {}).settings
        differing = [key for key, value in left.items() if timms.get(key, value) != value and not weights.script]
        remarks |= {key: f"(timm's {after['model.arch']} has {json.dumps(timms[key])})" for key in differing}
    remarks = dict.fromkeys(("data.image_size", *_PREPROCESSING), "") | remarks
    shown = {key: f"{json.dumps(values[key])} {remark}" for key, remark in remarks.items() if key in values}
    # These two need not be among the settings, so their remarks hold their values.
    shown |= {key: remarks[key] for key in (HEADS, PART) if key in remarks and key not in values}
    return [f"{key} {shown[key]}".strip() for key in sorted(shown, key=lambda key: key.startswith("data."))]
