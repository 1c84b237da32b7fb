"""Settings that weights bring with them. They go beneath everything that the user wrote."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pretrain.cluster.job import Job
from pretrain.data.opening import anchored
from pretrain.errors import InputError
from pretrain.models.build import LAYER_NORM_EPS
from pretrain.models.checkpoint import Checkpoint
from pretrain.models.guesses import notes_on
from pretrain.models.opening import FirstWeights
from pretrain.models.outline import outline_of
from pretrain.models.shapes import HEADS
from pretrain.models.stored import StoredWeights
from pretrain.models.timm_config import INPUT_KEYS, published_input, with_input, with_model
from pretrain.recovery.history import History
from pretrain.runs.folder import RunFolder
from pretrain.settings.keys import flat_values
from pretrain.settings.layers import Assignment, Layer
from pretrain.settings.model import ModelSettings
from pretrain.settings.resolve import Resolved, resolve
from pretrain.settings.schema import ARCHITECTURE, FOR_TRAINING, Settings

FOR_INFERENCE = (
    *FOR_TRAINING,
    "model.ema_decay",
    "model.fp32_attention",
    "model.fp32_modules",
    "data.eval_crop",
    "data.eval_crop_mode",
    "data.eval_interpolation",
)


def with_inherited(job: Job, given: Settings, folder: RunFolder | None, first: FirstWeights) -> Resolved:
    """Fine-tuning takes the model and the input of its weights. A run under way no longer needs them."""
    model = given.model
    if model.init_from is None:
        for name in ("init_from_part", "class_names", "class_order"):
            if getattr(model, name):
                raise InputError(f"model.{name} describes the weights in model.init_from. Give those, or drop it.")
        return _resolve_over({}, "", job.layers)
    if folder and (stored := _settings_so_far(folder)):
        return _resolve_over(_beneath(stored, FOR_TRAINING, given), "the run so far", job.layers)
    if given.ckpt_path:
        origin = Checkpoint.find(given.ckpt_path, "ckpt_path", verify=False).weights()
        resolved = _resolve_over(_beneath(origin.settings, FOR_TRAINING, given), origin.origin, job.layers)
        outline_of(origin, flat_values(resolved.settings))
        return resolved
    return inherit(_for_training(first.look(), model), FOR_TRAINING, job.layers)


def inherit(weights: StoredWeights, keys: Sequence[str], layers: list[Layer]) -> Resolved:
    given = resolve(layers).settings
    if "." in (arch := given.model.arch or "") and "data.mean" not in weights.settings:  # a tag of timm's
        of_tag = {
            name: value for name, value in published_input(arch).items() if INPUT_KEYS[name] not in weights.settings
        }
        weights = with_input(weights, {}, of_tag)
    settings, notes = _resolve_over(_beneath(weights.settings, keys, given, weights.guesses), weights.origin, layers)
    if settings.model.arch is None:
        raise InputError(f"{weights.origin} does not say what model it is. Set model.arch to its name in timm.")
    before, after = flat_values(given), flat_values(settings)
    outline_of(weights, after)
    chosen = {each.key for layer in layers for each in layer if each.value is not None}
    chosen |= {f"model.arch_kwargs.{name}" for name in given.model.arch_kwargs}
    return Resolved(settings, [*notes, *notes_on(weights, keys, before, after, chosen), *weights.notes])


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
    stored: dict[str, Any], keys: Sequence[str], given: Settings, guesses: Collection[str] = ()
) -> dict[str, Any]:
    values = {key: stored[key] for key in keys if key in stored}
    arch = given.model.arch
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


def _resolve_over(beneath: dict[str, Any], origin: str, layers: list[Layer]) -> Resolved:
    settings, notes = resolve([[Assignment(key, value, origin) for key, value in beneath.items()], *layers])
    sources = {split: anchored(getattr(settings.data, split)) for split in ("train", "val", "test")}
    return Resolved(replace(settings, data=replace(settings.data, **sources)), notes)  # type: ignore[arg-type]
