"""The model that `validate`, `test`, `predict` and `probe` use: stored weights, with their own preprocessing."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from pretrain.cluster.job import Job
from pretrain.data.classes import LabelMap, has_class_folders
from pretrain.data.opening import open_source
from pretrain.data.source import Source, numbered_classes
from pretrain.data.splits import training_parts
from pretrain.data.statistics import measured
from pretrain.data.subset import Part
from pretrain.errors import InputError, some_of
from pretrain.models.cost import Cost
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.fp32 import path_of
from pretrain.models.weights.heads import unnamed_rows, with_classes
from pretrain.models.weights.loading import load_extras, load_weights
from pretrain.models.weights.opening import part_of, weights_of
from pretrain.objectives.choice import objective_class
from pretrain.recovery.remedies import Remedies
from pretrain.runs.folder import RunFolder
from pretrain.settings.data import AUTO
from pretrain.settings.keys import flat_values, nested, replaced
from pretrain.settings.measuring import as_measured
from pretrain.settings.objective import ObjectiveSettings
from pretrain.settings.schema import Settings
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.training.device.hardware import Hardware, device_of, fit_to_device, require_usable
from pretrain.training.device.placement import settle
from pretrain.training.distributed.rendezvous import connect
from pretrain.training.distributed.roll_call import RollCall
from pretrain.training.inheritance import FOR_INFERENCE, inherit
from pretrain.training.logging.plan import Line, machine_lines, print_plan
from pretrain.training.modules import Pretraining
from pretrain.training.preflight import check_validation, cost_of
from pretrain.training.trainer import build_module

_OF_AN_OBJECTIVE = ("objective.init_args", "objective.teacher", "objective.teacher_settings")
_OWN_CLASSES = {
    "model.class_path": ("model.init_args",),
    "objective.class_path": _OF_AN_OBJECTIVE,
    "data.views": (),
    "metrics": (),
}
"""The settings that name a run's own classes, and those with their arguments. Weights never bring them along."""
_ANOTHER_CUT = (
    "warning: these weights were trained on other images than data.train now gives for training. If its files or the "
    "held-out settings have changed, the held-out part has images that they have seen, and the score is too high"
)


@dataclass(frozen=True)
class Trained:
    job: Job
    settings: Settings
    module: Pretraining
    classes: list[str]
    cost: Cost
    hardware: Hardware
    remedies: Remedies
    origin: str
    notes: list[str]
    weights: StoredWeights
    """Without their tensors."""

    @classmethod
    def open(cls, job: Job) -> "Trained":
        torch.set_num_threads(1)
        weights = _chosen_weights(job, job.given.settings)
        settings, notes = inherit(weights, FOR_INFERENCE, as_measured(job.given, weights.settings, weights.origin))
        settings = _measured(settings, notes)
        is_predicting, device = job.command in ("predict", "probe"), device_of(job)
        only_features = job.command == "probe" or (is_predicting and settings.predict.features)
        if only_features and not settings.objective.class_path:  # its decoder or teacher has no part in them
            settings = replace(settings, objective=ObjectiveSettings())
        settings = _for_inference(settings, weights, is_predicting, device.is_gpu)
        classes = _classes_for(settings, weights, is_predicting, only_features)
        module = build_module(settings, len(classes), is_multi_label=weights.is_multi_label)
        notes += _unused_classes(module, weights, is_predicting, only_features)
        rows = range(module.head_size) if module.head_size and not only_features else None
        adaptations = load_weights(module.network, weights, rows)
        if module.ema:
            load_weights(module.ema, weights.averaged(), rows)
        if not only_features:
            adaptations += _load_beside_the_network(module, weights)
        cost = cost_of(module)
        if not is_predicting:
            check_validation(module)
        remedies = _remedies_for(module, weights)
        module.apply_remedies(remedies)
        hardware = fit_to_device(device, job, settings, cost, remedies)
        module.compile_mode = hardware.compile
        origin = "; ".join([weights.origin, *adaptations])
        described = weights.without_tensors()
        return cls(job, settings, module, classes, cost, hardware, remedies, origin, notes, described)

    def rows_for(self, source: Source, in_timms_order: LabelMap) -> LabelMap:
        """A head without names may have numbered the classes in another order."""
        if self.weights.classes or not self.module.head_size:
            return in_timms_order
        timms = in_timms_order.to_model.tolist()
        rows, notes = unnamed_rows(self.weights, len(self.classes), source.classes, timms, has_class_folders(source))
        return LabelMap(np.array(rows), notes)

    def held_out(self) -> Source | None:
        data = self.settings.data
        if data.val or not (data.train and (data.held_out_instances or data.held_out_share)):
            return None
        begun_with = partial(self.weights.record.get, "train_fingerprint")
        _, used, held_out = training_parts(data, begun_with, objective_class(self.settings).classifies)
        if isinstance(held_out, Part) and self.weights.train_fingerprint not in (None, used.fingerprint()):
            held_out.notes = [*held_out.notes, _ANOTHER_CUT]
        return held_out

    def print_plan(self, task: list[Line], notes: list[str]) -> None:
        if self.job.rank.index == 0:
            print_plan(
                [
                    *machine_lines(self.job, self.hardware, self.module),
                    ("weights", self.origin),
                    *task,
                    *(("remedy", line) for line in self.remedies.described()),
                    *(("note", note) for note in self.notes + notes),
                ]
            )

    def take_device(self, heart: Heartbeat) -> None:
        require_usable(self.hardware.device)
        connect(self.job.rank, self.hardware.device.torch_device, roll_call := RollCall(self.job.rank, heart))
        roll_call.end()
        settle(self.job.rank.index, self.hardware, replace(self.settings.speed, binding="none"))


def _measured(settings: Settings, notes: list[str]) -> Settings:
    """For weights that were trained without a range. Never on the images that are scored."""
    if AUTO not in (settings.data.value_range, settings.data.mean, settings.data.std):
        return settings
    key, setting = (
        ("probe.train", settings.probe.train) if settings.probe.train else ("data.train", settings.data.train)
    )
    if not setting:
        raise InputError(
            "these weights have no data.value_range, data.mean and data.std for such images. Give all three as "
            "numbers, or images to measure them on as data.train."
        )
    data, measuring = measured(settings.data, open_source(setting, key, needs_labels=False), key)
    notes += measuring
    return replace(settings, data=data)


def _for_inference(settings: Settings, weights: StoredWeights, is_predicting: bool, on_gpu: bool) -> Settings:
    """Without what only training has a use for, and what these weights cannot serve."""
    of_own_classes = {"objective.": settings.objective.title != "classify", "module.": settings.model.class_path}
    absent = tuple(part for part, is_given in of_own_classes.items() if not is_given)
    changes: dict[str, Any] = {
        "checkpoint.monitor": None,
        "model.drop_path": 0.0,
        "model.fp32_modules": [name for name in settings.model.fp32_modules if not name.startswith(absent)],
    }
    if weights.average is None or is_predicting:
        changes["model.ema_decay"] = None
    if is_predicting:
        changes |= {"metrics": {}, "model.compile": False}
        if settings.trainer.precision == "auto" and not on_gpu:  # the same on every CPU
            changes["trainer.precision"] = "fp32"
    return replaced(settings, nested(changes))


def _classes_for(settings: Settings, weights: StoredWeights, is_predicting: bool, only_features: bool) -> list[str]:
    """Those of the head. For an objective that does not classify, those of the run's data."""
    classes = numbered_classes(weights.head_size or 1) if weights.classes is None else weights.classes
    if objective_class(settings).classifies:
        if weights.head_size or only_features:
            return classes
    elif only_features or not is_predicting:
        if (classes := weights.record.get("data_classes") or classes) or not settings.metrics:
            return classes
        raise InputError(f"{weights.origin} does not name the classes of its data. Give the run that it came from.")
    elif weights.head_size:
        raise InputError("this objective does not classify. Add --predict.features, or leave the objective out.")
    fix = "Fine-tune it first, or use `pretrain probe` or `predict --predict.features`."
    if "data_classes" in weights.record and not is_predicting:
        key = "objective.class_path" if weights.settings.get("objective.class_path") else "objective.name"
        fix += f" To score it by its objective, {_how_to_give(weights, [key])}"
    raise InputError(f"{weights.origin} has no head. {fix}")


def _unused_classes(module: Pretraining, weights: StoredWeights, is_predicting: bool, only_features: bool) -> list[str]:
    """Refuses to go on without a class that is known to change the outputs. Of the others it gives a note."""
    ours, own = flat_values(module.settings), weights.own_code
    keys = [key for key in _OWN_CLASSES if weights.settings.get(key) and not ours[key]]
    keys = [key for key in keys if not (is_predicting and key == "metrics")]
    if not keys:
        return []
    if own.central and not module.own_code.central:
        needed = "an evaluation view"
    elif own.forward and not (only_features or module.own_code.forward):
        needed = "a forward method"
    else:
        note = f"the run set {', '.join(keys)}, which is not used here. To use it, {_how_to_give(weights, keys)}"
        return [] if only_features else [note]
    raise InputError(
        f"the run of {weights.origin} has {needed} of its own, and for safety a checkpoint cannot load code. "
        f"If you have that code and trust it, {_how_to_give(weights, keys)}"
    )


def _how_to_give(weights: StoredWeights, keys: list[str]) -> str:
    flags = weights.flags_for(*(each for key in keys for each in (key, *_OWN_CLASSES.get(key, _OF_AN_OBJECTIVE))))
    config = weights.checkpoint and RunFolder(weights.checkpoint.path.parent.parent).config
    return f"give {config} as --config, or add {flags}" if config and config.exists() else f"add {flags}"


def _load_beside_the_network(module: Pretraining, weights: StoredWeights) -> list[str]:
    done, untrained = load_extras(module, weights)
    if untrained:
        raise InputError(
            f"{weights.origin} lacks {some_of(untrained)}, which would stay untrained. "
            "Give the run that trained them, with the classes and arguments that it had."
        )
    return done


def _remedies_for(module: Pretraining, weights: StoredWeights) -> Remedies:
    """What overflowed in training overflows here too, unless it is left out, as an objective's head may be."""
    stored, present = Remedies.stored_in(weights.record), dict(module.named_modules())
    is_unchanged = module.settings.trainer.precision in ("auto", weights.settings.get("trainer.precision"))
    names = [name.removeprefix("objective.teacher.") if weights.student else name for name in stored.fp32_modules]
    promoted = tuple(dict.fromkeys(name for name in names if path_of(name) in present))
    return Remedies(promoted, stored.precision if is_unchanged else None)


def _chosen_weights(job: Job, settings: Settings) -> StoredWeights:
    """A fine-tuning command has both a run and an init_from. With `validate` in place of `fit`, it means the run."""
    model, run_dir, ckpt_path = settings.model, settings.run_dir, settings.ckpt_path
    flags = job.given.chosen(in_configs=False)
    of_run = None
    if run_dir and (RunFolder(run_dir).last.exists() or not (model.init_from or ckpt_path)):
        of_run = Checkpoint.find(run_dir, "run_dir", verify=False).record["settings"]
    # A fork's config.yaml names the checkpoint that it came from, which is not its result.
    if ckpt_path and not (of_run and "ckpt_path" not in flags and of_run["ckpt_path"] == ckpt_path):
        return _of_checkpoint(ckpt_path, "ckpt_path", settings)
    if of_run and ("model.init_from" not in flags or model.init_from in (None, of_run["model.init_from"])):
        return _of_checkpoint(str(run_dir), "run_dir", settings)
    if not model.init_from:
        raise InputError(f"{job.command} needs weights. Give a run folder, a file or hf-hub:NAME as --model.init_from.")
    return weights_of(model)


def _of_checkpoint(path: str, key: str, settings: Settings) -> StoredWeights:
    """A step or EMA that the run itself was started with chose its first weights, and says nothing about these."""
    model, stored = settings.model, Checkpoint.find(path, key, verify=False).record["settings"]
    start = stored if model.init_from and model.init_from == stored["model.init_from"] else {}
    step = "last" if model.init_from_step == start.get("model.init_from_step") else model.init_from_step
    weights = Checkpoint.find(path, key, step).weights()
    if model.init_from_part != stored.get("model.init_from_part"):
        weights = part_of(weights, model.init_from_part)
    if (model.class_names, model.class_order) != (stored.get("model.class_names"), stored.get("model.class_order")):
        weights = with_classes(weights, model.class_names, model.class_order)
    return weights.averaged() if model.init_from_ema and not start.get("model.init_from_ema") else weights
