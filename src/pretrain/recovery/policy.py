"""Decides, from what has happened, whether a run starts, continues or is finished."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from pretrain.errors import InputError
from pretrain.recovery.changes import Change, changes_between
from pretrain.recovery.history import History, Recipe, Saved
from pretrain.recovery.remedies import Remedies

Damage = dict[Path, str]
"""Checkpoints that do not open, and why."""
_LASTING = ("skipped_steps", "first_loss")


class ChangeRefusedError(InputError):
    """Its last line is the fix."""


@dataclass(frozen=True)
class Attempt:
    number: int = 1
    start: Saved | None = None
    remedies: Remedies = field(default_factory=Remedies)
    changes: list[str] = field(default_factory=list)
    damage: Damage = field(default_factory=dict)
    finished: bool = False
    """Nothing is left to do."""

    @property
    def checkpoint(self) -> str | None:
        return (self.start and self.start.path) or None

    @property
    def first_step(self) -> int:
        return self.start.step if self.start else 0

    @property
    def owes_validation(self) -> bool:
        return bool(self.start and self.start.owes_validation)


def next_attempt(wanted: Recipe, history: History, saved: Saved | None, damage: Damage) -> Attempt:
    """`saved` is the run's newest whole checkpoint."""
    past = history.attempts
    attempt = Attempt(len(past) + 1, None, _remedies(wanted, history, saved), damage=damage)
    ended = past[-1] if past and past[-1].outcome == "finished" and not damage else None
    if saved is None:
        if damage and len({step for each in past for step in each.saved_steps}) != 1:  # too much to lose unasked
            newest, *_ = damage.values()
            raise InputError(f"{newest} No checkpoint is whole. Restore one, or remove them to start over.")
        if ended is None:
            return attempt
        saved = Saved("", ended.last_step, ended.recipe)
    changes = changes_between(saved.recipe, wanted)
    _refuse([change for change in changes if change.is_fixed], f"the run is at step {saved.step:,}")
    attempt = _from(saved, attempt, wanted, changes)
    lengthened = wanted.total_steps > saved.recipe.total_steps
    if not lengthened and (ended or (saved.step == saved.recipe.total_steps and not saved.owes_validation)):
        _refuse([change for change in changes if change.alters_result], "the run is finished")
        return replace(attempt, finished=True)
    if not saved.path:
        raise InputError("the run is finished and has no checkpoint to go on from. Choose a new run_dir.")
    _require_steps_left(saved, wanted, "the run", ", or choose a new run_dir")
    return attempt


def forked_attempt(wanted: Recipe, history: History, origin: Saved, damage: Damage) -> Attempt:
    """For a run that has no checkpoint of its own yet, and starts from another run's."""
    changes = [change for change in changes_between(origin.recipe, wanted) if change.key != "ckpt_path"]
    if fixed := [change for change in changes if change.is_fixed and change.key != "seed_everything"]:
        raise ChangeRefusedError(
            f"ckpt_path continues that run, so these cannot change:{_listed(fixed)}\n"
            "Set them back, or take only the weights with model.init_from."
        )
    origin = replace(origin, scores={}, owes_validation=False)
    _require_steps_left(origin, wanted, "ckpt_path")
    attempt = Attempt(len(history.attempts) + 1, None, _remedies(wanted, history, origin), damage=damage)
    return _from(origin, attempt, wanted, changes)


def _remedies(wanted: Recipe, history: History, saved: Saved | None) -> Remedies:
    """The events know of remedies that came after the checkpoint."""
    if history.attempts:
        remedies, recipe = history.remedies, history.attempts[-1].recipe
    else:
        remedies, recipe = (saved.remedies, saved.recipe) if saved else (Remedies(), wanted)
    changes = changes_between(recipe, wanted)
    if saved is None and any(change.is_fixed for change in changes):  # another run, in the same folder
        return Remedies()
    return remedies.without_those_for({change.key for change in changes})


def _from(saved: Saved, attempt: Attempt, wanted: Recipe, changes: list[Change]) -> Attempt:
    if not saved.recipe.has_data_of(wanted, "data.val"):
        saved = replace(saved, scores={})
    if any(change.alters_result for change in changes):  # the loss may now lie elsewhere
        saved = replace(saved, vitals={name: value for name, value in saved.vitals.items() if name in _LASTING})
    return replace(attempt, start=saved, changes=[str(change) for change in changes])


def _require_steps_left(saved: Saved, wanted: Recipe, what: str, other_fix: str = "") -> None:
    if saved.step >= wanted.total_steps + saved.owes_validation:
        raise InputError(
            f"{what} is at step {saved.step:,}, so the run cannot end at step {wanted.total_steps:,}. "
            f"Raise trainer.max_epochs or trainer.max_steps{other_fix}."
        )


def _refuse(changes: list[Change], state: str) -> None:
    if changes:
        raise ChangeRefusedError(
            f"{state}, so these cannot change:{_listed(changes)}\nSet them back, or choose a new run_dir."
        )


def _listed(changes: list[Change]) -> str:
    return "".join(f"\n  {change}" for change in changes)
