"""Settings that weights bring with them. They go beneath everything that the user wrote."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pretrain.cluster.job import Job
from pretrain.data.opening import anchored
from pretrain.models.checkpoint import Checkpoint
from pretrain.recovery.history import History
from pretrain.runs.folder import RunFolder
from pretrain.settings.layers import Assignment, Layer
from pretrain.settings.resolve import Resolved, resolve
from pretrain.settings.schema import Settings

_ARCHITECTURE = ("model.arch", "model.arch_kwargs", "model.qk_norm")


def with_inherited(job: Job, given: Settings, folder: RunFolder | None) -> Resolved:
    """Without a model.arch, fine-tuning takes that of its weights. A run under way no longer needs them."""
    if given.model.arch is None:
        past = History.of(folder.read_events()).attempts if folder and folder.checkpoint_steps() else []
        init_from = str(given.model.init_from)
        stored = past[-1].recipe.settings if past else Checkpoint.find(init_from, "model.init_from").record["settings"]
        return resolve_over(stored, _ARCHITECTURE, init_from, job.layers)
    return resolve_over({}, (), "", job.layers)


def resolve_over(stored: dict[str, Any], keys: Sequence[str], origin: str, layers: list[Layer]) -> Resolved:
    beneath = [Assignment(key, stored[key], origin) for key in keys if key in stored]
    settings, notes = resolve([beneath, *layers])
    sources = {split: anchored(getattr(settings.data, split)) for split in ("train", "val", "test")}
    return Resolved(replace(settings, data=replace(settings.data, **sources)), notes)  # type: ignore[arg-type]
