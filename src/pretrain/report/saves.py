"""A run's checkpoints, each with the settings that its weights saw. A run's settings may change between attempts."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pretrain.recovery.changes import decides_result
from pretrain.report.course import Attempt
from pretrain.report.recipes import Recipe, differences, recipe_in, short_names

EARLIER = "earlier"
"""In a recipe: the other values that its first steps were trained with."""
# The training data can only have moved.
_LEAVE_WEIGHTS_ALONE = ("data.train", "data.val", "trainer.limit_val_batches", "ckpt_path", EARLIER)


class Save(NamedTuple):
    step: int
    time: float
    lost: float
    """When the run went back to before it, if ever."""
    top1: float
    settings: dict[str, Any]
    """As the checkpoint holds them."""
    recipe: Recipe


def recipes_of(attempts: Sequence[Attempt]) -> list[Recipe]:
    """Of each attempt, with what the attempts that it builds on did differently."""
    recipes: list[Recipe] = []
    beneath: list[tuple[int, Recipe]] = []
    for attempt in attempts:
        step, recipe = attempt.began.step, recipe_in(attempt.start)
        beneath = [each for each in beneath if each[0] < step]
        if beneath:
            before = beneath[-1][1]
            old = {key: values[0] for key, values in differences([before, recipe]).items()}
            recipe |= {key: before[key] for key in (EARLIER, "ckpt_path")}  # a fork goes on without its ckpt_path
        else:  # a fork's changes are from the run that it came from
            changes = (str(each).partition(" -> ")[0].partition(": ") for each in attempt.start.get("changes", ()))
            old = {key: value for key, _, value in changes if step and decides_result(key)}
            recipe[EARLIER] = None
        if old := {key: value for key, value in old.items() if not key.startswith(_LEAVE_WEIGHTS_ALONE)}:
            listed = ", ".join(f"{name} {value}" for name, value in zip(short_names(old), old.values(), strict=True))
            recipe[EARLIER] = "; ".join(filter(None, (recipe[EARLIER], f"{listed} until step {step:,}")))
        recipes.append(recipe)
        beneath.append((step, recipe))
    return recipes


def saves_of(attempts: Sequence[Attempt], recipes: Sequence[Recipe]) -> list[Save]:
    saves = []
    for at, attempt in enumerate(attempts):
        top1 = dict(attempt.top1)
        for step, time in attempt.saves:
            lost = next((each.began.time for each in attempts[at + 1 :] if each.began.step < step), math.inf)
            # An attempt may save the step that it began with, once it has validated it.
            trained = next((each for each in range(at, -1, -1) if attempts[each].began.step < step), at)
            saves.append(Save(step, time, lost, top1.get(step, math.nan), attempt.start["settings"], recipes[trained]))
    return saves


def save_at(saves: Sequence[Save], which: str, time: float) -> Save | None:
    """What `last`, `best` or a step's number meant at that time."""
    there = [each for each in saves if each.time <= time <= each.lost]
    if which == "best":
        scored = [each for each in there if not math.isnan(each.top1)]
        on_same_data = (each for each in scored if _val_of(each) == _val_of(scored[-1]))
        return max(on_same_data, key=lambda each: each.top1, default=None)
    return next((each for each in reversed(there) if which in ("last", str(each.step))), None)


def _val_of(save: Save) -> str | None:
    return save.recipe["data.val_fingerprint"]
