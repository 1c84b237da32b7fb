"""Which checkpoints stay, and which of them a run can roll back to."""

from collections.abc import Sequence

PROOF_STEPS = 20
"""Healthy steps that must follow a checkpoint before it is trusted."""
_TRUSTED_KEPT = 2
FEW_STEPS = 1000


def rollback_targets(
    saved: Sequence[int], healthy_through: int, origin: int, finished_at: int | None = None
) -> list[int]:
    """Steps to roll back to, oldest first. The run's origin is one only if that loses little.

    A run that was finished and then lengthened goes no further back than where it had finished.
    """
    if finished_at is not None and finished_at in saved:
        return [finished_at, *_trusted([step for step in saved if step > finished_at], healthy_through)]
    is_young = not saved or healthy_through <= origin + FEW_STEPS
    nearest = max((step for step in saved if step <= healthy_through), default=min(saved, default=origin))
    trusted = _trusted(saved, healthy_through)
    if is_young:
        return [origin, *trusted]
    return trusted or [nearest]


def earliest_target(step: int) -> int:
    """An old best checkpoint is no reason to give up most of a run."""
    return step - max(FEW_STEPS, step // 4)


def _trusted(saved: Sequence[int], healthy_through: int) -> list[int]:
    """The newest checkpoints that healthy steps followed, oldest first."""
    return [step for step in sorted(saved) if step + PROOF_STEPS <= healthy_through][-_TRUSTED_KEPT:]


def steps_to_keep(saved: Sequence[int], keep: int, best: int | None, healthy_through: int | None) -> set[int]:
    """The newest, the best and, for a run that may yet roll back, at most three more."""
    kept = {*sorted(saved)[-keep:], *(step for step in saved if step == best)}
    if healthy_through is None:
        return kept
    trusted = _trusted(saved, healthy_through)
    # With frequent saves none would otherwise live long enough to be trusted.
    on_trial = [step for step in sorted(saved) if step > max(trusted, default=-1)][:1]
    return {*kept, *trusted, *on_trial}
