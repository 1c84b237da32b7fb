"""Checkpoints of other trainers: finds the network in them, and tells what they say of it from what is guessed."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from pretrain.errors import InputError, some_of
from pretrain.models.formats.shapes import guessed_image_size, guessed_model
from pretrain.models.formats.stored import MISREADINGS, Doubt, StoredWeights, Tensors, under
from pretrain.models.formats.tensor_names import LAYOUTS, in_timms_names
from pretrain.models.formats.timm_config import HALVES, architecture_in, with_input, with_model
from pretrain.models.formats.training_scripts import Script, script_of

PART = "model.init_from_part"
_LIVE = ("current_model_state", "state_dict", "model", "model_state_dict", "model_state", "net", "module")
_OF_PAIRS = ("teacher", "encoder")  # what DINO evaluates, and what timm takes of I-JEPA
_AVERAGED = ("state_dict_ema", "model_ema", "ema_state_dict", "ema")
_EMA_PREFIX = re.compile(r"([a-z]+_)?ema(_[a-z]+)?\.")
_LANDMARKS = ("cls_token", "patch_embed.proj.weight", "layer1.0.conv1.weight", *LAYOUTS)


def foreign_weights(path: Path, content: Any, part: str | None = None) -> StoredWeights:
    content = content if isinstance(content, dict) else {}
    weights = _network_in(path, content, part)
    try:
        weights = replace(weights, tensors=_readable(weights.tensors), average=_readable(weights.average or {}) or None)
        if any(name.endswith("embedding/kernel") for name in weights.tensors):  # Google's ViTs, from JAX
            return with_input(replace(weights, npz=path), {}, HALVES)
        return _described(replace(weights, listed_classes=_listed_classes(content)), script_of(content))
    except MISREADINGS as error:
        fix = "Save the model's state_dict() alone, and set model.arch."
        raise InputError(f"cannot make sense of what {path} says of its weights ({error!r}). {fix}") from None


def prefixes_by_fit(names: Iterable[str], wanted: Collection[str]) -> list[str]:
    """What wrappers put before a model's own names, such as `module.`. Several, if there are as many such models."""
    cuts = ((name, dot.end()) for name in names for dot in re.finditer(r"^|\.", name))
    votes = Counter(name[:cut] for name, cut in cuts if name[cut:] in wanted)
    ranked = sorted(votes, key=lambda prefix: (-votes[prefix], prefix.count(".")))
    return [prefix for prefix in ranked if votes[prefix] >= 0.8 * votes[ranked[0]]] or [""]


def networks_in(tensors: Tensors) -> list[str]:
    """Their prefixes."""
    return prefixes_by_fit(tensors, _LANDMARKS)


def _network_in(path: Path, content: dict, part: str | None) -> StoredWeights:
    states = _states_in(content)
    if part in states:
        return StoredWeights(f"{part} of {path}", states[part])
    networks = [key for key, state in states.items() if any(tensor.ndim > 1 for tensor in state.values())]
    key = next((key for key in (*_LIVE, "", *_OF_PAIRS) if key in states), networks[0] if len(networks) == 1 else None)
    if key is None and networks:
        raise InputError(f"{path} holds several sets of weights: {some_of(networks, 8)}. Name one in --{PART}.")
    if key is None:
        found = f", only {some_of(map(str, content), most=6)}" if content else ""
        raise InputError(f"{path} holds no weights{found}. Save the model's state_dict() alone.")
    live = states[key]
    if part:
        if chosen := {name: tensor for name, tensor in live.items() if f".{part.strip('.')}." in f".{name}"}:
            return StoredWeights(f"{part} of {path}", chosen)
        parts = [*filter(None, networks), *(each.strip(".") for each in networks_in(live) if each)]
        raise InputError(f"{PART}: {path} has no {part}. " + (f"It has {some_of(parts, 8)}." if parts else "Drop it."))
    # Lightning's WeightAveraging puts the average where the live weights usually are.
    averaged = next(filter(states.get, ("state_dict",) if key == "current_model_state" else _AVERAGED), None)
    average = states[averaged] if averaged else None
    if beside := {name: live.pop(name) for name in list(live) if _EMA_PREFIX.match(name)}:
        live, average = live or beside, average or beside
    rivals = [each for each in networks if each not in (key, averaged) and len(states[each]) >= 0.8 * len(live)]
    guesses = {PART: Doubt(f"or {some_of(rivals)}", key)} if rivals else {}
    return StoredWeights(str(path), live, average, guesses=guesses)


def _states_in(content: dict, depth: int = 3) -> dict[str, Tensors]:
    """Each state_dict, by the keys that lead to it."""
    tensors = {name: value for name, value in content.items() if isinstance(name, str) and isinstance(value, Tensor)}
    states = {"": tensors} if len(tensors) > len(content) / 2 else {}  # else they are scores beside the weights
    for key, value in content.items():
        if depth and isinstance(key, str) and isinstance(value, dict) and "param_groups" not in value:
            states |= {f"{key}.{inner}".rstrip("."): state for inner, state in _states_in(value, depth - 1).items()}
    return states


def _readable(tensors: Tensors) -> Tensors:
    for prefix in networks_in(tensors):
        old = under(prefix, tensors)
        if (new := in_timms_names(old)).keys() != old.keys():
            rest = {name: tensor for name, tensor in tensors.items() if not name.startswith(prefix)}
            tensors = rest | {prefix + name: tensor for name, tensor in new.items()}
    return tensors


def _described(weights: StoredWeights, script: Script) -> StoredWeights:
    tensors = under(networks_in(weights.tensors)[0], weights.tensors)
    said, assumed = dict(script.said), dict(script.assumed)
    if size := script.model_args.get("img_size"):
        said.setdefault("img_size", size)
    if "img_size" not in said and (size := guessed_image_size(tensors, assumed.get("img_size"))):
        assumed["img_size"] = size
    if script.is_sure:
        said = assumed | said
    weights = replace(weights, script=script.name, class_order=script.class_order)
    weights = with_input(weights, said, assumed, script.model_args.get("in_chans"))
    guess = guessed_model(tensors, script.small_vit_heads)
    if not script.name and "mean" not in said and (script.model or guess) and (other := _other_mean(tensors, assumed)):
        weights = weights.guessing({"data.mean": Doubt(other)})
    if script.model:
        return with_model(weights, script.model.partition(".")[0], script.model_args)
    theirs = architecture_in(script.model_args)
    if guess is None:
        return replace(weights, settings=weights.settings | {"model.arch_kwargs": theirs}) if theirs else weights
    guesses = {f"model.arch_kwargs.{name}": Doubt() for name in guess.arch_kwargs} | guess.doubts
    guesses = {key: doubt for key, doubt in guesses.items() if key.rpartition(".")[2] not in theirs}
    model = {"model.arch": guess.arch, "model.arch_kwargs": guess.arch_kwargs | theirs}
    return replace(weights, settings=weights.settings | model).guessing({"model.arch": Doubt(), **guesses})


def _other_mean(tensors: Tensors, assumed: dict[str, Any]) -> str:
    if list(assumed.get("mean", ())) == [0.5] * 3:
        return "others train such models with ImageNet's"
    if "pos_embed" in tensors:
        return "others train such models with 0.5"
    return "FractalDB's ResNets have 0.2, and std 0.5" if "layer1.0.conv1.weight" in tensors else ""


def _listed_classes(content: dict) -> tuple[str, ...]:
    """Under the names that tutorials and MMClassification use."""
    places = {**content, **(content["meta"] if isinstance(content.get("meta"), dict) else {})}
    if isinstance(rows := places.get("class_to_idx"), dict):
        return tuple(map(str, sorted(rows, key=rows.__getitem__)))
    lists = (places.get(name) for name in ("classes", "class_names", "CLASSES"))
    return tuple(map(str, next((each for each in lists if isinstance(each, list | tuple)), ())))
