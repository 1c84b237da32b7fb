"""Settings that weights bring with them. They go beneath everything that the user wrote."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pretrain.data.opening import anchored
from pretrain.errors import InputError
from pretrain.models.build import LAYER_NORM_EPS
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.models.formats.shapes import HEADS
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.formats.timm_config import INPUT_KEYS, published_input, with_input, with_model
from pretrain.models.weights.guesses import notes_on
from pretrain.models.weights.opening import FirstWeights
from pretrain.models.weights.outline import outline_of
from pretrain.recovery.history import History
from pretrain.runs.folder import RunFolder
from pretrain.settings.keys import flat_values
from pretrain.settings.model import ModelSettings
from pretrain.settings.resolve import Resolved
from pretrain.settings.schema import ARCHITECTURE, FOR_TRAINING, Settings

FOR_INFERENCE = (
    *FOR_TRAINING,
    "objective.name",
    "model.ema_decay",
    "model.fp32_attention",
    "model.fp32_modules",
    "data.eval_crop",
    "data.eval_crop_mode",
    "data.eval_interpolation",
)


class Inherited(NamedTuple):
    settings: Settings
    notes: list[str]


def with_inherited(given: Resolved, folder: RunFolder | None, first: FirstWeights) -> Inherited:
    """Fine-tuning takes the model and the input of its weights. A run under way no longer needs them."""
    model = given.settings.model
    if model.init_from is None:
        for name in ("init_from_part", "class_names", "class_order"):
            if getattr(model, name):
                raise InputError(f"model.{name} describes the weights in model.init_from. Give those, or drop it.")
        return _over({}, "", given)
    if folder and (stored := _settings_so_far(folder)):
        StoredWeights(str(folder.path), {}, settings=stored).require_own_network(model)
        return _over(_beneath(stored, FOR_TRAINING, model), "the run so far", given)
    if given.settings.ckpt_path:
        origin = Checkpoint.find(given.settings.ckpt_path, "ckpt_path", verify=False).weights()
        origin.require_own_network(model)
        resolved = _over(_beneath(origin.settings, FOR_TRAINING, model), origin.origin, given)
        outline_of(origin, flat_values(resolved.settings))
        return resolved
    return inherit(_for_training(first.look(), model), FOR_TRAINING, given)


def inherit(weights: StoredWeights, keys: Sequence[str], given: Resolved) -> Inherited:
    model = given.settings.model
    weights.require_own_network(model)
    if isinstance(arch := model.arch, str) and "." in arch and "data.mean" not in weights.settings:  # a tag of timm's
        of_tag = {
            name: value for name, value in published_input(arch).items() if INPUT_KEYS[name] not in weights.settings
        }
        weights = with_input(weights, {}, of_tag)
    settings, notes = _over(_beneath(weights.settings, keys, model, weights.guesses), weights.origin, given)
    if settings.model.arch is None:
        raise InputError(f"{weights.origin} does not say what model it is. Set model.arch to its name in timm.")
    before, after = flat_values(given.settings), flat_values(settings)
    outline_of(weights, after)
    return Inherited(settings, [*notes, *notes_on(weights, keys, before, after, given.chosen()), *weights.notes])


def of_the_weights_alone(weights: StoredWeights, given: Resolved, settings: Settings) -> dict[str, Any]:
    """What a run with these `settings` would have had, if the user had set nothing but model.arch."""
    chosen, ours, theirs = (
        given.chosen() - {"model.arch"},
        flat_values(settings),
        flat_values(Settings()) | weights.settings,
    )
    own = given.settings.model.arch_kwargs
    kwargs = {name: value for name, value in settings.model.arch_kwargs.items() if name not in own}
    kwargs |= {name: value for name, value in theirs["model.arch_kwargs"].items() if name in own}
    return {key: (theirs if key in chosen else ours)[key] for key in FOR_TRAINING} | {"model.arch_kwargs": kwargs}


def _for_training(weights: StoredWeights, model: ModelSettings) -> StoredWeights:
    if "model.arch" in weights.guesses:  # so that a Swin's window may grow with the image
        weights = with_model(weights, weights.settings["model.arch"], weights.settings["model.arch_kwargs"])
    # timm's config cannot hold an epsilon, so with the weights' own an export would not be quite the run's model.
    kwargs = dict(weights.settings.get("model.arch_kwargs", {}))
    if LAYER_NORM_EPS in model.arch_kwargs or not (eps := kwargs.pop(LAYER_NORM_EPS, None)):
        return weights
    note = f"training takes timm's LayerNorm epsilon for the weights' {eps:g}, so that an export is the same model"
    return replace(weights, settings=weights.settings | {"model.arch_kwargs": kwargs}, notes=(*weights.notes, note))


def _settings_so_far(folder: RunFolder) -> dict[str, Any] | None:
    """Of a run that goes on from a checkpoint in its own folder."""
    if not (folder.checkpoints_newest_first() or folder.origin.exists()):
        return None
    if past := History.of(folder.read_events()).attempts:
        return past[-1].recipe.settings
    return Checkpoint([*folder.checkpoints_newest_first(), folder.origin][0]).record["settings"]


def _beneath(
    stored: dict[str, Any], keys: Sequence[str], model: ModelSettings, guesses: Collection[str] = ()
) -> dict[str, Any]:
    values = {key: stored[key] for key in keys if key in stored}
    arch = model.arch
    # Only a name of timm's is inherited: a class_path would run code.
    if isinstance(arch, dict) or not re.fullmatch(r"[\w.-]*", str(values.get("model.arch", ""))):
        return {key: value for key, value in values.items() if key not in ARCHITECTURE}
    if arch and arch.partition(".")[0] != str(values.get("model.arch")).partition(".")[0]:
        # The user means another model, or a twin such as deit for vit. These belong to the weights, not to a name.
        theirs = [LAYER_NORM_EPS, *["num_heads"] * (HEADS in guesses)] if arch.startswith(("vit", "deit")) else []
        kwargs = values.get("model.arch_kwargs", {})
        if "model.arch" in guesses or "model.arch" not in stored:  # they were said of the user's model, then
            theirs += [name for name in kwargs if f"model.arch_kwargs.{name}" not in guesses]
        kwargs = {name: value for name, value in kwargs.items() if name in theirs}
        values = {key: value for key, value in values.items() if key not in ARCHITECTURE}
        return values | ({"model.arch_kwargs": kwargs} if kwargs else {})
    return values | ({"model.arch": arch} if arch else {})


def _over(beneath: dict[str, Any], origin: str, given: Resolved) -> Inherited:
    settings = given.inheriting(beneath, origin)
    sources = {split: anchored(getattr(settings.data, split)) for split in ("train", "val", "test")}
    return Inherited(replace(settings, data=replace(settings.data, **sources)), [*given.notes])  # type: ignore[arg-type]
