"""Turns every duration into steps, once, so that the loop knows nothing else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from pretrain.errors import InputError
from pretrain.optim.cuts import Cut
from pretrain.optim.schedule import Schedule, build_schedule
from pretrain.settings.data import Sides
from pretrain.settings.schema import Settings


class Stage(NamedTuple):
    """Of progressive resizing."""

    first_step: int
    size: Sides


@dataclass(frozen=True)
class Steps:
    total: int
    per_epoch: int
    least: int
    """Before which no callback may end the run."""
    validate_every: int | None
    learning_rate: Schedule
    uncut_stages: tuple[Stage, ...]
    """The last is at data.image_size, and in most runs the only one."""
    cuts: list[Cut] = field(default_factory=list)
    """What a deadline has made of the run. These alone change while it trains."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        """A deadline's cooldown has the full size."""
        *smaller, full = self.uncut_stages
        if not self.cuts or (since := self.cuts[0].step) >= full.first_step:
            return self.uncut_stages
        return (*(stage for stage in smaller if stage.first_step < since), Stage(since, full.size))

    def stage_at(self, step: int) -> Stage:
        """Of the update that follows `step` earlier ones."""
        return next(stage for stage in reversed(self.stages) if stage.first_step <= step)

    def starts_stage(self, step: int) -> bool:
        return self.stage_at(step).first_step == step

    def growing_through(self, sizes: Sequence[Sides], full_size_share: float) -> Self:
        """These smaller sizes come first, and each takes as many steps."""
        each = int(round(self.total * (1 - full_size_share), 6)) // max(len(sizes), 1)
        stages = [Stage(each * at, size) for at, size in enumerate([*sizes, self.stages[-1].size])]
        return replace(self, uncut_stages=tuple(stages if each else stages[-1:]))

    @property
    def last(self) -> int:
        return min(self.total, self.cuts[-1].last_step) if self.cuts else self.total

    def work_left(self, step: int) -> float:
        """In steps like the one that has just been taken, if a step's cost goes by its pixels."""
        ends = [*(stage.first_step for stage in self.stages[1:]), self.last]
        spans = zip(self.stages, ends, strict=True)
        pixels = sum(max(0, end - max(since, step)) * math.prod(size) for (since, size), end in spans)
        return pixels / math.prod(self.stage_at(max(0, step - 1)).size)

    def starts_cooldown(self, step: int) -> bool:
        return bool(self.cuts) and self.cuts[0].step == step

    @property
    def epochs(self) -> int:
        """The last may be short."""
        return -(-self.total // self.per_epoch)

    def validates_after(self, step: int) -> bool:
        return step == self.last or bool(self.validate_every and step % self.validate_every == 0)


def count_steps(settings: Settings, samples: int) -> Steps:
    trainer, model, batch_size = settings.trainer, settings.model, settings.data.global_batch_size
    if samples < batch_size:
        raise InputError(
            f"data.train has {samples:,} images, fewer than one batch. "
            f"Lower data.global_batch_size from {batch_size:,} to {samples:,} or less."
        )
    per_epoch = max(1, limited(samples // batch_size, trainer.limit_train_batches))
    if trainer.fast_dev_run:
        total = int(trainer.fast_dev_run)
    elif trainer.max_steps not in (None, -1):
        total = trainer.max_steps
    elif trainer.max_epochs:
        total = trainer.max_epochs * per_epoch
    else:
        raise InputError("the run has no length. Set trainer.max_epochs or trainer.max_steps.")
    interval = trainer.val_check_interval
    if interval is None:
        interval = trainer.check_val_every_n_epoch and trainer.check_val_every_n_epoch * per_epoch
    elif isinstance(interval, float):
        interval = max(1, int(interval * per_epoch))
    least = (trainer.min_epochs or 0) * per_epoch if trainer.min_steps is None else trainer.min_steps
    return Steps(
        total, per_epoch, least, interval, build_schedule(model, per_epoch, total), (Stage(0, settings.data.sides),)
    )


def limited(batches: int, limit: int | float | None) -> int:
    """Lightning's `limit_*_batches`: a whole number is a count, and a float is a share."""
    if isinstance(limit, float):
        return max(int(batches * limit), limit > 0)
    return batches if limit is None else min(batches, limit)
