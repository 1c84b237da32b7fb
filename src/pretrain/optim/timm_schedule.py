"""timm's own schedulers, stepped as its train.py steps them, as a function of the step."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
from timm.scheduler import create_scheduler_v2

from pretrain.errors import InputError, gist_of
from pretrain.optim.schedule import Schedule


@dataclass
class TimmSchedule(Schedule):
    """The arguments are those of timm's `create_scheduler_v2`. It spans the run, whatever length that is given."""

    sched: Literal["cosine", "tanh", "poly", "step", "multistep", "constant", "wsd", "rsqrt"] = "cosine"
    step_on_epochs: bool = True
    updates_per_epoch: int | None = None
    """Where timm's epoch is not the run's."""
    warmup_prefix: bool = False
    cooldown_epochs: int = 0
    decay_epochs: float | None = None
    decay_milestones: list[int] = field(default_factory=list)
    decay_rate: float = 0.1
    decay_fn: str | None = None
    stable_timescale: float | None = None
    cycle_limit: int = 1
    cycle_mul: float = 1.0
    cycle_decay: float = 0.5
    k_decay: float = 1.0
    noise: list[float] | None = None
    noise_pct: float = 0.67
    noise_std: float = 1.0
    noise_seed: int = 42

    def __call__(self, step: int) -> float:
        scheduler, first_rate = self._scheduler
        if not (time := step // self._epoch if self.step_on_epochs else step):
            return first_rate  # train.py steps it only afterwards
        (scheduler.step if self.step_on_epochs else scheduler.step_update)(time)
        return float(scheduler.optimizer.param_groups[0]["lr"])

    def after_warmup(self, step: int) -> float:
        return self(step)

    @property
    def _epoch(self) -> int:
        return self.updates_per_epoch or self.steps_per_epoch

    @cached_property
    def _scheduler(self) -> tuple[Any, float]:
        optimizer = torch.optim.SGD([torch.zeros(())], self.peak)
        own = {name: getattr(self, name) for name in TimmSchedule.__annotations__} | {"updates_per_epoch": self._epoch}
        warmup = self.warmup_steps / self._epoch
        # timm adds these to its --epochs, and repeats that many for each cycle.
        cycles = self.total_steps / self._epoch - self.cooldown_epochs - warmup * self.warmup_prefix
        if cycles <= 0:
            raise InputError("model.schedule: its warm-up and cooldown_epochs take the whole run. Make the run longer.")
        try:
            epochs = math.ceil(round(cycles / sum(self.cycle_mul**at for at in range(self.cycle_limit)), 9))
            scheduler, _ = create_scheduler_v2(
                optimizer, num_epochs=epochs, warmup_epochs=warmup, warmup_lr=self.start, min_lr=self.end, **own
            )
        except (ValueError, AssertionError, ArithmeticError) as error:
            raise InputError(f"model.schedule: timm cannot make it: {gist_of(error)}. Check its init_args.") from None
        return scheduler, float(optimizer.param_groups[0]["lr"])
