"""Decides, from what has happened, whether a run starts, continues or is finished, and what follows a crash."""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from pretrain.errors import InputError, counted
from pretrain.optim.cuts import Cut
from pretrain.recovery.changes import Change, changes_between
from pretrain.recovery.history import History, Intervention, Recipe, Saved
from pretrain.recovery.remedies import Remedies
from pretrain.recovery.verdicts import Verdict
from pretrain.recovery.window import Window
from pretrain.runs.scores import is_knn, metric_named
from pretrain.settings.recovery import RestartSettings

Damage = dict[Path, str]
"""Checkpoints that do not open, and why."""
_LASTING = ("skipped_steps", "first_loss")
_TRY_AGAIN = "Remove the cause, then run the same command to continue."
_SCORES_STAY = (
    "checkpoint.monitor, metrics and probe take effect only if you train for more steps. "
    "To score the finished run with them, use `pretrain validate` or `pretrain probe`"
)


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
    window: Window | None = None
    cuts: tuple[Cut, ...] = ()
    leaves_cooldown: bool = False
    """It starts from before one, whose checkpoints are still the newest."""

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
            raise InputError(f"{newest} No checkpoint is intact. Restore one, or remove them all to start over.")
        if ended is None:
            is_same_run = past and not any(change.alters_result for change in changes_between(past[-1].recipe, wanted))
            return replace(attempt, cuts=history.cuts if is_same_run else ())
        saved = Saved("", ended.last_step, ended.recipe)
    changes = changes_between(saved.recipe, wanted)
    _refuse([change for change in changes if change.is_fixed], f"the run is at step {saved.step:,}")
    attempt = _from(saved, attempt, wanted, changes)
    attempt = replace(attempt, cuts=(cuts := history.cuts if past else saved.cuts))
    lengthened = wanted.total_steps > saved.recipe.total_steps and not cuts
    last_step = min(cuts[-1].last_step, saved.recipe.total_steps) if cuts else saved.recipe.total_steps
    if not lengthened and (ended or (saved.step == last_step and not saved.owes_validation)):
        _refuse([change for change in changes if change.alters_result], "the run is finished")
        if _monitors_another(saved.recipe, wanted) or any(
            change.key.startswith(("metrics", "probe")) for change in changes
        ):
            attempt = replace(attempt, start=saved, changes=[*map(str, changes), _SCORES_STAY])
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
    remedies = _remedies(wanted, history, origin)
    attempt = Attempt(len(history.attempts) + 1, None, remedies, damage=damage, cuts=history.cuts)
    return _from(origin, attempt, wanted, changes)


def after_crash(crash: Verdict, history: History, settings: RestartSettings) -> Intervention:
    """Also after a hang, or a lack of memory. The last attempt of the history is the one that it ended."""
    *earlier, attempt = history.since_last_failure().attempts
    found = Intervention("restart", attempt.last_step, crash.summary, history.remedies)
    if crash.kind == "out_of_host_memory" and attempt.workers > 1:
        half = attempt.workers // 2
        cure = f"The run goes on with {counted(half, 'loader worker')} per rank."
        cure += " With more memory, set data.num_workers to lift that limit."
        return found.doing("fewer_workers", cure, worker_limit=half)
    if crash.kind in ("out_of_memory", "out_of_host_memory"):
        if attempt.micro_batch <= 1:
            fix = "Free the device" if crash.kind == "out_of_memory" else "Ask for more memory"
            advice = f"Even one image at a time does not fit. {fix}, or use a smaller model or image size."
            return found.doing("give_up", advice, micro_batch_limit=None, worker_limit=None)  # halving was no cure
        half = -(-attempt.micro_batch // 2)
        cure = f"The run goes on with micro-batches of at most {half:,}, and the same global batch."
        return found.doing("smaller_batch", cure, micro_batch_limit=half)
    restarts = [[done.action for done in each.interventions].count("restart") for each in earlier]
    if sum(restarts) >= settings.max_times:
        advice = f"The run has restarted as often as restart.max_times ({settings.max_times}) allows."
        return found.doing("give_up", f"{advice} {_TRY_AGAIN}")
    stalled = sum(1 for _ in takewhile(lambda each: not each.made_progress, reversed(earlier)))
    in_a_row = 0 if attempt.made_progress else 1 + sum(restarts[len(earlier) - stalled :])
    if in_a_row > settings.max_without_progress:
        advice = f"{counted(in_a_row, 'attempt')} in a row reached no new checkpoint."
        return found.doing("give_up", f"{advice} {_TRY_AGAIN}")
    return found.doing("restart", "The run goes on from its newest checkpoint.")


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
        saved = replace(
            saved, loss_history={name: value for name, value in saved.loss_history.items() if name in _LASTING}
        )
    said = [str(change) for change in changes]
    if "best_step" in saved.scores and _monitors_another(saved.recipe, wanted):
        saved = replace(saved, scores=saved.recipe.monitored.without_best(saved.scores))
        said.append(f"checkpoint.monitor: from the next validation on, the best is chosen anew by {wanted.monitor}")
    return replace(attempt, start=saved, changes=said)


def _monitors_another(old: Recipe, new: Recipe) -> bool:
    """Also if another metric has taken its name, or if the probe is another."""

    def meaning(recipe: Recipe) -> object:
        if is_knn(recipe.monitor):
            return recipe.probe_fingerprint, recipe.settings.get("probe.neighbours")
        return metric_named(recipe.monitor, recipe.settings)

    return (old.monitored, meaning(old)) != (new.monitored, meaning(new))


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
