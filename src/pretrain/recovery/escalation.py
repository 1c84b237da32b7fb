"""The guard's decisions: from what is wrong, and what was tried before, to the mildest cure that is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pretrain.errors import counted
from pretrain.recovery.history import Intervention
from pretrain.recovery.remedies import Remedies
from pretrain.recovery.retention import earliest_target
from pretrain.settings.recovery import GuardSettings

Cause = Literal["bad_input", "overflow", "faulty_rank", "corrupt_rank", "divergence", "unexplained", "hopeless"]

RECURRENCE_STEPS = 1000
"""Trouble that comes this far past all earlier trouble is new trouble, with a new budget."""
_MOST_PROMOTIONS = 4
_WITHOUT_THE_DEVICE = "Run the same command without that device. A cluster job leaves its node out by itself."


@dataclass(frozen=True)
class Incident:
    cause: Cause
    step: int
    finding: str
    modules: tuple[str, ...] = ()
    """For an overflow: those whose running in fp32 cures it, if any do."""
    ranks: tuple[int, ...] = ()
    """Those whose devices compute wrongly."""


@dataclass(frozen=True)
class Situation:
    precision: str
    has_bf16: bool
    remedies: Remedies
    past: Sequence[Intervention]
    rollback_targets: Sequence[int]
    """Steps that the run can roll back to, oldest first. Never empty."""
    settings: GuardSettings


def respond(incident: Incident, situation: Situation) -> Intervention:
    tried = _same_trouble(situation.past, incident.step)
    times = sum(each.cause == incident.cause for each in tried)
    has_reloaded = any(each.action == "reload" for each in tried)
    unchanged = Intervention("diagnosis", incident.step, incident.finding, situation.remedies, incident.cause)
    skipping = unchanged.doing("diagnosis", "Such steps are skipped.")
    match incident.cause:
        case "overflow":
            return _cure_overflow(unchanged, incident.modules, situation, tried)
        case "bad_input":
            return skipping
        case "faulty_rank" | "unexplained" if not times:  # it may pass
            return skipping
        case "faulty_rank" | "corrupt_rank" if not has_reloaded:
            return unchanged.doing("reload", "All ranks load the newest checkpoint again.")
        case "faulty_rank" | "corrupt_rank":
            return unchanged.doing("give_up", _WITHOUT_THE_DEVICE)
        case "unexplained" if situation.precision != "fp32":
            return _raise_precision(unchanged, situation)
        case "hopeless":
            last = f"The last diagnosis: {tried[-1].message}" if tried else "Check the data and the loss."
            return unchanged.doing("give_up", last)
    return _roll_back(unchanged, situation, tried)


def _same_trouble(past: Sequence[Intervention], step: int) -> list[Intervention]:
    def goes_on(chain: list[Intervention], at: int) -> list[Intervention]:
        return chain if any(at <= each.step + RECURRENCE_STEPS for each in chain) else []

    chain: list[Intervention] = []
    for each in past:
        if each.cause:
            chain = [*goes_on(chain, each.step), each]
    return goes_on(chain, step)


def _cure_overflow(
    found: Intervention, modules: tuple[str, ...], situation: Situation, tried: list[Intervention]
) -> Intervention:
    # Where the next cure is fp32 throughout, any number of modules is the smaller loss.
    spreads = _can_take_bf16(situation) and sum(each.action == "promotion" for each in tried) >= _MOST_PROMOTIONS
    if not modules or spreads:
        return _raise_precision(found, situation)
    earlier = [name for name in found.remedies.fp32_modules if not name.startswith(tuple(f"{m}." for m in modules))]
    cure = f"From here on {'it runs' if len(modules) == 1 else 'they run'} in fp32, and the rest in mixed precision."
    return found.doing("promotion", cure, fp32_modules=(*earlier, *modules))


def _can_take_bf16(situation: Situation) -> bool:
    return situation.precision == "fp16" and situation.has_bf16


def _raise_precision(found: Intervention, situation: Situation) -> Intervention:
    precision = "bf16" if _can_take_bf16(situation) else "fp32"
    return found.doing("precision", f"From here on the run is in {precision}.", precision=precision, fp32_modules=())


def _roll_back(found: Intervention, situation: Situation, tried: list[Intervention]) -> Intervention:
    earlier, settings = [each for each in tried if each.action == "rollback"], situation.settings
    target = situation.rollback_targets[-1]
    if len(earlier) >= settings.max_rollbacks:
        advice = "Run the same command with a lower model.lr, or let the guard lower it with guard.lr_factor."
        spent = f"{counted(len(earlier), 'rollback')} did not help. " if earlier else ""
        return replace(found.doing("give_up", spent + advice), back_to=target)
    if earlier:
        near = [step for step in situation.rollback_targets if step >= earliest_target(found.step)] or [target]
        target = max((step for step in near if step < (earlier[-1].back_to or 0)), default=near[0])
    remedies = found.remedies.skipping(target, found.step)
    cure = f"Rolling back to step {target:,}, and leaving out the data of the {found.step - target:,} steps since."
    if earlier and settings.lr_factor:
        remedies = replace(remedies, lr_factor=remedies.lr_factor * settings.lr_factor)
        cure += f" The learning rate is now multiplied by {remedies.lr_factor:g}."
    return replace(found.doing("rollback", cure), remedies=remedies, back_to=target)
