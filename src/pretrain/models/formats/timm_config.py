"""From a model and its input in timm's words to our settings. All other descriptions are first put in those words."""

from dataclasses import replace
from typing import Any

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from pretrain.models.build import named_window, window_for
from pretrain.models.formats.stored import Doubt, StoredWeights, channel_count

INPUT_KEYS = {
    "img_size": "data.image_size",
    "mean": "data.mean",
    "std": "data.std",
    "crop_pct": "data.eval_crop",
    "crop_mode": "data.eval_crop_mode",
    "interpolation": "data.eval_interpolation",
}
IMAGENET = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD, "crop_pct": 0.875, "interpolation": "bicubic"}
HALVES = {"mean": 0.5, "std": 0.5}
# The data decides the first four. The others would have timm load other weights.
_NOT_ARCHITECTURE = ("num_classes", "img_size", "in_chans", "drop_path_rate", "pretrained", "checkpoint_path")


def input_in(config: dict[str, Any]) -> dict[str, Any]:
    """What a pretrained_cfg, or the arguments of a script, say of the input."""
    size = config.get("input_size")
    size = size[-2:] if isinstance(size, list | tuple) else size
    said = config | {"img_size": size or config.get("img_size")}
    return {name: said[name] for name in INPUT_KEYS if said.get(name)}


def published_input(name: str) -> dict[str, Any]:
    return input_in(config.to_dict()) if (config := _config_of(name)) else {}


def _config_of(name: str) -> Any:
    """Of timm's weights NAME.TAG, or its default ones for NAME. None if it has none of that name."""
    name = timm.models.get_deprecated_models().get(name) or name
    try:
        return timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        return None


def with_input(
    weights: StoredWeights, said: dict[str, Any], assumed: dict[str, Any], channels: int | None = None
) -> StoredWeights:
    theirs, settings, notes = assumed | said, {}, list(weights.notes)
    for name, value in theirs.items():
        settings[key := INPUT_KEYS[name]] = ours = _nearest(name, value, channel_count(channels or 3))
        is_same = value in (ours, [ours, ours], (ours, ours))
        if not (is_same or isinstance(ours, list)):
            notes.append(f"warning: the weights ask for the {name} {value!r:.50}; the nearest {key} is {ours}")
    guesses = {INPUT_KEYS[name]: Doubt() for name in assumed if name not in said} | weights.guesses
    return replace(weights, settings=weights.settings | settings, guesses=guesses, notes=tuple(notes))


def _nearest(name: str, value: Any, channels: int) -> Any:
    if name == "img_size":
        sides = [int(side) for side in (value[-2:] if isinstance(value, list | tuple) else [value])]
        return sides[0] if sides[0] == sides[-1] else sides
    if name == "crop_pct":
        return min(1.0, value)
    if name == "crop_mode":
        return "squash" if value == "squash" else "center"
    if name == "interpolation":
        return "bilinear" if value == "bilinear" else "bicubic"
    values = list(map(float, value if isinstance(value, list | tuple) else [value]))
    return values if len(values) == channels else [sum(values) / len(values)] * channels


def architecture_in(model_args: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in model_args.items() if value is not None and name not in _NOT_ARCHITECTURE}


def head_name_of(arch: str) -> str | None:
    name = getattr(_config_of(arch), "classifier", None)
    return name[0] if isinstance(name, list | tuple) else name


def with_model(weights: StoredWeights, arch: str, model_args: dict[str, Any]) -> StoredWeights:
    """Call it after `with_input`."""
    kwargs = architecture_in(model_args)
    # timm keeps a Swin's window at any size, and we do not. Only a window that we would not choose is spelt out.
    window = kwargs.pop("window_size", None) or named_window(arch)
    if window != (window_for(arch, kwargs, weights.settings.get("data.image_size", 224)) or named_window(arch)):
        kwargs["window_size"] = window
    model = {"model.arch": arch, "model.qk_norm": bool(kwargs.pop("qk_norm", False)), "model.arch_kwargs": kwargs}
    return replace(weights, settings=weights.settings | model)
