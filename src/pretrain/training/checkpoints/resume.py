"""Reads a run's checkpoints and history, and asks the policy for the next attempt."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pretrain.errors import InputError
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.models.formats.tensor_files import DamagedCheckpointError
from pretrain.optim.cuts import cuts_in
from pretrain.recovery.history import History, Recipe, Saved
from pretrain.recovery.policy import Attempt, ChangeRefusedError, forked_attempt, next_attempt
from pretrain.recovery.remedies import Remedies
from pretrain.recovery.window import undoes_cooldown, window_for
from pretrain.runs.folder import RunFolder, RunWriter
from pretrain.training.data_record import DataRecord
from pretrain.training.run import Run


def decide_attempt(run: Run, history: History, writer: RunWriter | None = None) -> Attempt:
    """Given a writer, it also records the data that the attempt will have."""
    now, finish_by = time.time(), run.settings.finish_by if run.folder else None
    started = run.job.started or now
    window = window_for(finish_by, history.window, history.has_finished, started)
    began = None if history.has_finished else history.cooldown_began
    if history.cuts and undoes_cooldown(history.window, window, began, now):
        history = history.without_cooldown()
    saved, damage = _newest_saved(run.folder) if run.folder else (None, {})
    # By the checkpoint, since a kill may have come between the last attempt's start and its tidying up.
    left = saved.cuts if saved and history.attempts and not history.cuts else ()
    if left and run.folder:
        saved = _before_cooldown(run.folder, left[0].step)
    origin = _saved(Checkpoint.find(path, "ckpt_path")) if saved is None and (path := _origin(run, history)) else None
    record = DataRecord(run)
    try:
        if origin:
            attempt = forked_attempt(run.recipe, history, origin, damage)
        else:
            attempt = next_attempt(run.recipe, history, saved, damage)
    except ChangeRefusedError as refusal:
        changes, _, fix = str(refusal).rpartition("\n")
        details = record.changes_since(start.recipe if (start := origin or saved) else history.attempts[-1].recipe)
        raise InputError("\n  ".join([changes, *details]) + f"\n{fix}") from None
    attempt = replace(attempt, window=window, leaves_cooldown=bool(left))
    if window and not attempt.finished:
        _require_timeable(run)
        # A command that has begun to cool down in time may end late, also in a further attempt.
        window.require_open(started if attempt.cuts else now, attempt.first_step)
    if attempt.start:
        attempt = replace(attempt, changes=[*attempt.changes, *record.changes_since(attempt.start.recipe)])
    if writer and not attempt.finished:
        record.save(writer)
    return attempt


def _require_timeable(run: Run) -> None:
    if "model.schedule" in (run.recipe.in_effect or {}):
        raise InputError(
            "finish_by must set the learning rate, but configure_optimizers may have a scheduler of its own. "
            "Use model.schedule, or time_limit in place of finish_by."
        )
    if not run.settings.trainer.enable_checkpointing:
        raise InputError("finish_by keeps a checkpoint from before its cooldown. Turn trainer.enable_checkpointing on.")


def _origin(run: Run, history: History) -> str | None:
    """A fork keeps the checkpoint that it began from, since the other run may remove or replace it."""
    given, earlier = run.settings.ckpt_path, [each.recipe.settings.get("ckpt_path") for each in history.attempts]
    return str(run.folder.origin) if run.folder and run.folder.origin.exists() and given in (None, *earlier) else given


def _newest_saved(folder: RunFolder) -> tuple[Saved | None, dict[Path, str]]:
    damage: dict[Path, str] = {}
    for path in folder.checkpoints_newest_first():
        try:
            return _own_saved(folder, path), damage
        except DamagedCheckpointError as error:
            damage[path] = str(error)
    return None, damage


def _before_cooldown(folder: RunFolder, step: int) -> Saved:
    if not (path := folder.milestone_at(step)).exists():
        raise InputError(
            f"the checkpoint from before the cooldown, {path}, is gone. Restore it, or set finish_by back."
        )
    return _own_saved(folder, path)


def _own_saved(folder: RunFolder, path: Path) -> Saved:
    saved = _saved(Checkpoint(path, verify=True))
    if "best_step" in saved.scores and not _has_best(folder, saved.scores["best_step"]):
        return replace(saved, scores=saved.recipe.monitored.without_best(saved.scores))
    return saved


def _has_best(folder: RunFolder, step: int) -> bool:
    """It may have made way for a better one that was then lost."""
    with suppress(DamagedCheckpointError, FileNotFoundError):
        return folder.checkpoint_at(step).exists() or Checkpoint(folder.best).step == step
    return False


def _saved(checkpoint: Checkpoint) -> Saved:
    record = checkpoint.record
    return Saved(
        str(checkpoint.path),
        checkpoint.step,
        Recipe.stored_in(record),
        record["scores"],
        Remedies.stored_in(record),
        record["vitals"],
        record["owes_validation"],
        cuts_in(record),
    )
