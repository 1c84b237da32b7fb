"""Which settings differ from those that a run was saved with, and whether it can go on with them."""

import json
from typing import Any, NamedTuple

from pretrain.recovery.history import Recipe
from pretrain.settings.keys import flat_values
from pretrain.settings.schema import Settings

# With another value the weights, the optimizer's state or the step would mean something else.
_FIXED = (
    "seed_everything",
    "ckpt_path",
    "objective.name",
    "objective.class_path",
    "objective.teacher_settings",
    "model.arch",
    "model.arch_kwargs",
    "model.class_path",
    "model.init_from",
    "model.init_from_step",
    "model.init_from_ema",
    "model.init_from_part",
    "model.class_names",
    "model.class_order",
    "model.keep_head",
    "model.loss",
    "model.optimizer",
    "model.optimizer_kwargs",
    # These three decide which parameters the optimizer holds, and in what order.
    "model.layer_decay",
    "model.linear_probe",
    "model.frozen",
    "model.qk_norm",
    "data.image_size",
    "data.value_range",
    "data.mean",
    "data.std",
    "data.num_classes",
    "data.global_batch_size",
    "trainer.limit_train_batches",
)
# Outside these groups, settings only say where and how fast the same run is computed.
_RECIPE_PREFIXES = ("objective.", "model.", "data.", "trainer.max_", "trainer.gradient_clip_")
_NOT_RECIPE = (
    "model.activation_checkpointing",
    "model.compile",
    "data.max_unreadable",
    "data.micro_batch_size",
    "data.num_workers",
    "data.test",
)
_UNLISTED = ("run_dir", "dry_run", "detach")


class Change(NamedTuple):
    key: str
    old: Any
    new: Any
    is_fixed: bool
    alters_result: bool

    def __str__(self) -> str:
        if self.old == self.new:
            return (
                f"{self.key}: the {'weights themselves have' if 'teacher' in self.key else 'data itself has'} changed"
            )
        return f"{self.key}: {json.dumps(self.old, ensure_ascii=False)} -> {json.dumps(self.new, ensure_ascii=False)}"


def decides_result(key: str) -> bool:
    return key in _FIXED or (key.startswith(_RECIPE_PREFIXES) and key not in _NOT_RECIPE)


def changes_between(old: Recipe, new: Recipe) -> list[Change]:
    before = flat_values(Settings()) | old.settings  # a key that is newer than the run had its default
    changes = []
    for key, value in new.settings.items():
        if key in ("data.train", "data.val"):  # a source is judged by its content, since it may have moved
            differs = not old.has_data_of(new, key)
            # The fingerprint of what is held out follows from other settings, which are listed themselves.
            if value != before[key] or (differs and (value or old.val_fingerprint == new.val_fingerprint)):
                changes.append(Change(key, before[key], value, differs and key == "data.train", differs))
        elif key == "objective.teacher":  # likewise
            differs = old.teacher_fingerprint != new.teacher_fingerprint
            changes += [Change(key, before[key], value, differs, differs)] * (differs or value != before[key])
        elif key == "objective.init_args" and value != before[key]:
            is_reshaped = old.objective_fingerprint not in (None, new.objective_fingerprint)
            changes.append(Change(key, before[key], value, is_reshaped, True))
        elif key == "probe.train" and value == before[key] and old.probe_fingerprint != new.probe_fingerprint:
            is_explained = any(new.settings[each] != before[each] for each in new.settings if each.startswith("probe."))
            changes += [Change("probe", value, value, False, False)] * (not is_explained)
        elif value != before[key] and key not in _UNLISTED and (key, value) != ("ckpt_path", None):
            changes.append(Change(key, before[key], value, key in _FIXED, decides_result(key)))
    own = _of_own_optimizer(old, new)
    return [change for change in changes if change.key not in own] + list(own.values())


def _of_own_optimizer(old: Recipe, new: Recipe) -> dict[str, Change]:
    """What a module's own `configure_optimizers` chose comes back from the checkpoint, so it cannot change."""
    if old.in_effect is None or new.in_effect is None:
        return {}
    keys = old.in_effect | new.in_effect
    if not keys.keys() & {"model.optimizer", "model.schedule"}:
        return {}
    then, now = (flat_values(Settings()) | each.settings | (each.in_effect or {}) for each in (old, new))
    return {key: Change(key, then[key], now[key], True, True) for key in keys if then[key] != now[key]}
