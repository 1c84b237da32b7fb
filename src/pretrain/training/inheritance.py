"""Which weights a command takes settings from: those of model.init_from, of its own run, or of a fork's origin."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pretrain.data.opening import anchored
from pretrain.errors import InputError
from pretrain.models.build import LAYER_NORM_EPS
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.formats.timm_config import with_model
from pretrain.models.weights.inherited import Inherited, beneath, settings_from
from pretrain.models.weights.opening import FirstWeights
from pretrain.models.weights.outline import outline_of
from pretrain.recovery.history import History
from pretrain.runs.folder import RunFolder
from pretrain.settings.keys import flat_values, nested, replaced
from pretrain.settings.measuring import as_measured, left_to_measure
from pretrain.settings.model import ModelSettings
from pretrain.settings.resolve import Resolved
from pretrain.settings.schema import FOR_TRAINING, Settings
from pretrain.settings.tables import SOURCES

FOR_INFERENCE = (
    *FOR_TRAINING,
    "model.ema_decay",
    "model.fp32_attention",
    "model.fp32_modules",
    "data.eval_crop",
    "data.eval_crop_mode",
    "data.eval_interpolation",
)


def with_inherited(given: Resolved, folder: RunFolder | None, first: FirstWeights) -> Inherited:
    """Fine-tuning takes the model and the input of its weights. A run under way no longer needs them."""
    if left_to_measure(given):
        given = as_measured(given, _begun_with(given.settings, folder), "the run so far")
    model = given.settings.model
    if model.init_from is None:
        for name in ("init_from_part", "class_names", "class_order"):
            if getattr(model, name):
                raise InputError(f"model.{name} describes the weights in model.init_from. Give those, or drop it.")
        return _over({}, "", given)
    if folder and (stored := _settings_so_far(folder)):
        StoredWeights(str(folder.path), {}, settings=stored).require_own_network(model)
        return _over(beneath(stored, FOR_TRAINING, model), "the run so far", given)
    if given.settings.ckpt_path:
        origin = Checkpoint.find(given.settings.ckpt_path, "ckpt_path", verify=False).weights()
        origin.require_own_network(model)
        resolved = _over(beneath(origin.settings, FOR_TRAINING, model), origin.origin, given)
        outline_of(origin, flat_values(resolved.settings))
        return resolved
    return inherit(_for_training(first.look(), model), FOR_TRAINING, given)


def inherit(weights: StoredWeights, keys: Sequence[str], given: Resolved) -> Inherited:
    settings, notes = settings_from(weights, keys, given)
    return Inherited(_anchored(settings), [*given.notes, *notes])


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
    chosen |= set(left_to_measure(given))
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


def _begun_with(settings: Settings, folder: RunFolder | None) -> dict[str, Any]:
    """The settings of the run that this one continues or forks, if any."""
    if stored := folder and _settings_so_far(folder):
        return stored
    path = settings.ckpt_path
    return Checkpoint.find(path, "ckpt_path", verify=False).record["settings"] if path else {}


def _settings_so_far(folder: RunFolder) -> dict[str, Any] | None:
    """Of a run that goes on from a checkpoint in its own folder."""
    if not (folder.checkpoints_newest_first() or folder.origin.exists()):
        return None
    if past := History.of(folder.read_events()).attempts:
        return past[-1].recipe.settings
    return Checkpoint([*folder.checkpoints_newest_first(), folder.origin][0]).record["settings"]


def _over(values: dict[str, Any], origin: str, given: Resolved) -> Inherited:
    return Inherited(_anchored(given.inheriting(values, origin)), [*given.notes])


def _anchored(settings: Settings) -> Settings:
    values = flat_values(settings)
    return replaced(settings, nested({key: anchored(values[key]) for key in SOURCES if key != "predict.images"}))
