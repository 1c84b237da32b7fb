"""The model that `validate`, `test` and `predict` use: stored weights, head and all, with their own preprocessing."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pretrain.cluster.job import Job
from pretrain.data.classes import LabelMap, has_class_folders
from pretrain.data.source import Source, numbered_classes
from pretrain.errors import InputError
from pretrain.health.heartbeat import Heartbeat
from pretrain.models.checkpoint import Checkpoint
from pretrain.models.cost import Cost, measure_cost
from pretrain.models.foreign import head_size
from pretrain.models.heads import unnamed_rows, with_classes
from pretrain.models.opening import weights_of
from pretrain.models.stored import StoredWeights
from pretrain.models.weights import load_weights
from pretrain.recovery.remedies import Remedies
from pretrain.runs.folder import RunFolder
from pretrain.settings.layers import COMMAND_LINE
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings
from pretrain.training.assembly import build_module
from pretrain.training.connecting import connect
from pretrain.training.hardware import Hardware, device_of, fit_to_device, require_usable
from pretrain.training.inheritance import FOR_INFERENCE, inherit
from pretrain.training.modules import Pretraining
from pretrain.training.placement import settle
from pretrain.training.plan import Line, machine_lines, print_plan
from pretrain.training.roll_call import RollCall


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
        weights = _chosen_weights(job, resolve(job.layers).settings)
        settings, notes = inherit(weights, FOR_INFERENCE, job.layers)
        if (theirs := weights.settings.get("model.class_path")) and not settings.model.class_path:
            notes.append(f"the run's {theirs} is not used, only its timm model; --config with its config.yaml uses it")
        is_predicting, device = job.command == "predict", device_of(job)
        if weights.average is None or is_predicting:
            settings = replace(settings, model=replace(settings.model, ema_decay=None))
        if is_predicting and settings.trainer.precision == "auto" and not device.is_gpu:  # the same on every CPU
            settings = replace(settings, trainer=replace(settings.trainer, precision="fp32"))
        size, needs_head = head_size(weights), not (is_predicting and settings.predict.features)
        if needs_head and not size:
            raise InputError(f"{weights.origin} has no head. Fine-tune it first, or use `predict --predict.features`.")
        classes, rows = weights.classes or numbered_classes(size or 1), range(size or 1) if needs_head else None
        module = build_module(settings, len(classes))
        adaptations = load_weights(module.network, weights, rows)
        if module.ema:
            load_weights(module.ema, weights.averaged(), rows)
        cost = measure_cost(module.network, settings.data.channels, settings.data.image_size)
        remedies = _remedies_for(settings, weights)
        module.apply_remedies(remedies)
        hardware = fit_to_device(device, job, settings, cost, remedies)
        module.compile_mode = hardware.compile
        origin = "; ".join([weights.origin, *adaptations])
        described = replace(weights, tensors={}, average=None)
        return cls(job, settings, module, classes, cost, hardware, remedies, origin, notes, described)

    def rows_for(self, source: Source, in_timms_order: LabelMap) -> LabelMap:
        """A head without names may have numbered the classes in another order."""
        if self.weights.classes:
            return in_timms_order
        timms = in_timms_order.to_model.tolist()
        rows, notes = unnamed_rows(self.weights, len(self.classes), source.classes, timms, has_class_folders(source))
        return LabelMap(np.array(rows), notes)

    def print_plan(self, task: list[Line], notes: list[str]) -> None:
        if self.job.rank.index == 0:
            print_plan(
                [
                    *machine_lines(self.job, self.settings, self.hardware, self.cost),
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


def _remedies_for(settings: Settings, weights: StoredWeights) -> Remedies:
    """What overflowed in training overflows here too."""
    stored = Remedies.stored_in(weights.record)
    is_unchanged = settings.trainer.precision in ("auto", weights.settings.get("trainer.precision"))
    return Remedies(stored.fp32_modules, stored.precision if is_unchanged else None)


def _chosen_weights(job: Job, settings: Settings) -> StoredWeights:
    """A fine-tuning command has both a run and an init_from. With `validate` in place of `fit`, it means the run."""
    model, run_dir, ckpt_path = settings.model, settings.run_dir, settings.ckpt_path
    flags = {assignment.key for layer in job.layers for assignment in layer if assignment.origin == COMMAND_LINE}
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
    if model.init_from_part not in (None, stored.get("model.init_from_part")):
        raise InputError(f"{path} holds one network. Drop model.init_from_part.")
    if (model.class_names, model.class_order) != (stored.get("model.class_names"), stored.get("model.class_order")):
        weights = with_classes(weights, model.class_names, model.class_order)
    return weights.averaged() if model.init_from_ema and not start.get("model.init_from_ema") else weights
