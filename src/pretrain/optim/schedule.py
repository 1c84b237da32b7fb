"""The learning rate as a function of the step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pretrain.errors import InputError
from pretrain.settings.class_paths import instantiate
from pretrain.settings.model import ModelSettings

_TRIED_STEPS = 200


@dataclass
class Schedule(ABC):
    """A linear warm-up, and then `after_warmup`. It depends on the step alone, so it has no state to save."""

    peak: float
    """model.lr"""
    start: float
    """model.warmup_lr"""
    end: float
    """model.min_lr"""
    warmup_steps: int
    total_steps: int
    steps_per_epoch: int = field(default=1, init=False)
    """Set once it is made."""

    def __call__(self, step: int) -> float:
        """The rate of the update that follows `step` earlier ones."""
        if step < self.warmup_steps:
            return self.start + (self.peak - self.start) * step / self.warmup_steps
        return self.after_warmup(step)

    @abstractmethod
    def after_warmup(self, step: int) -> float:
        """`step` counts from the start of the run."""

    def progress(self, step: int, since: int) -> float:
        """0 until the step `since`, and 1 at the end of the run."""
        return max(0, step - since) / max(1, self.total_steps - since)


class WarmupCosine(Schedule):
    """As timm's default: the cosine spans the whole run, and the warm-up replaces its beginning."""

    def after_warmup(self, step: int) -> float:
        return self.end + (self.peak - self.end) * (1 + math.cos(math.pi * step / self.total_steps)) / 2


class CosineAfterWarmup(Schedule):
    def after_warmup(self, step: int) -> float:
        return self.end + (self.peak - self.end) * (1 + math.cos(math.pi * self.progress(step, self.warmup_steps))) / 2


class Linear(Schedule):
    def after_warmup(self, step: int) -> float:
        return self.peak + (self.end - self.peak) * self.progress(step, self.warmup_steps)


@dataclass
class Cooldown(Schedule):
    """Constant, and then linear for the last `share` of the run."""

    share: float

    def after_warmup(self, step: int) -> float:
        since = max(self.warmup_steps, round(self.total_steps * (1 - self.share)))
        return self.peak + (self.end - self.peak) * self.progress(step, since)


@dataclass
class StepDecay(Schedule):
    milestones: Sequence[int]
    factor: float

    def after_warmup(self, step: int) -> float:
        return self.peak * self.factor ** sum(step >= each for each in self.milestones)


def build_schedule(settings: ModelSettings, steps_per_epoch: int, total_steps: int) -> Schedule:
    warmup = round(settings.warmup_epochs * steps_per_epoch) if settings.warmup_steps is None else settings.warmup_steps
    common: dict[str, Any] = {
        "peak": settings.lr,
        "start": settings.lr / 1000 if settings.warmup_lr is None else settings.warmup_lr,
        "end": settings.lr / 100 if settings.min_lr is None else settings.min_lr,
        "warmup_steps": warmup,
        "total_steps": total_steps,
    }
    if isinstance(settings.schedule, dict):
        schedule = instantiate(settings.schedule, (Schedule,), "model.schedule", **common)
        schedule.steps_per_epoch = steps_per_epoch
        return _tried(schedule)
    if settings.schedule == "cooldown":
        return Cooldown(**common, share=settings.cooldown_share)
    if settings.schedule == "steps":
        milestones = settings.decay_steps or [round(each * steps_per_epoch) for each in settings.decay_epochs]
        return StepDecay(
            **common, milestones=milestones or [total_steps // 2, total_steps * 3 // 4], factor=settings.decay_rate
        )
    kinds: dict[str, Any] = {"cosine": WarmupCosine, "cosine_after_warmup": CosineAfterWarmup, "linear": Linear}
    return kinds[settings.schedule](**common)


def unused_by_schedule(settings: ModelSettings) -> list[str]:
    """The settings that are of other schedules."""
    of_steps = [] if settings.schedule == "steps" else ["decay_epochs", "decay_steps", "decay_rate"]
    return (
        of_steps + ["min_lr"] * (settings.schedule == "steps") + ["cooldown_share"] * (settings.schedule != "cooldown")
    )


def _tried(schedule: Schedule) -> Schedule:
    """A user's schedule fails now, and not days into the run."""
    total = schedule.total_steps
    for step in [*range(0, total, max(1, total // _TRIED_STEPS)), total - 1]:
        try:
            rate = schedule(step)
        except InputError:
            raise
        except Exception as error:
            rate = error  # type: ignore[assignment]
        if type(rate) not in (int, float) or not 0 <= rate < math.inf:
            raise InputError(
                f"model.schedule: at step {step:,}, {type(schedule).__name__} gives {rate!r}. "
                "It must return a Python float that is finite and not negative."
            )
    return schedule
