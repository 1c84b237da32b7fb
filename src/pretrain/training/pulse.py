"""Tells all ranks the same facts about each step, a little late, so that no step waits for the device."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import lightning.pytorch as pl
import torch
from torch import Tensor

from pretrain.accelerator import Mark, send
from pretrain.training.peers import summed
from pretrain.training.precision import LEAST_SCALE, precision_of

_LAG_STEPS = 2
_SLOW_STEP_SECONDS = 1.5
"""Beside such a step a wait for the device costs nothing, and two more would use up a grace period."""


class StepReport(NamedTuple):
    step: int
    loss: float
    gradient_norm: float
    skipped: bool
    loss_scale: float
    wishes: frozenset[str]
    """What at least one rank asked for."""

    @property
    def is_for_loss_scale(self) -> bool:
        """A skip that is no trouble: that is how fp16 finds its scale."""
        return self.skipped and math.isfinite(self.loss) and self.loss_scale > LEAST_SCALE

    @property
    def why_skipped(self) -> str:
        if self.is_for_loss_scale:
            return f"the gradients are not finite at a loss scale of {self.loss_scale:,.0f}, so it is halved"
        return "the gradients are not finite" if math.isfinite(self.loss) else "the loss is not finite"

    def skip_line(self) -> str:
        return f"step {self.step:,}: skip: {self.why_skipped}"


class _Pending(NamedTuple):
    step: int
    values: Tensor
    copied: Mark


class Pulse(pl.Callback):
    """One small collective a step. Ranks that act on its reports act at the same step."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[StepReport], None]] = []
        self.wishes: dict[str, Callable[[], bool]] = {"hurry": self._was_slow}
        """Asked on each rank at each step. All ranks must have the same names."""
        self.lag_steps = _LAG_STEPS
        self._pending: deque[_Pending] = deque()
        self._loss: Tensor | float = 0.0

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._step, self._beat_at = trainer.global_step, time.monotonic()
        self._precision = precision_of(trainer)

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        self._loss = self._loss + (outputs or {}).get("loss", 0.0)
        precision = self._precision
        if trainer.global_step == self._step or precision.last_update is None:
            return
        self._step, device = trainer.global_step, precision.device
        loss = torch.as_tensor(self._loss, dtype=torch.float32, device=device).reshape(1) / trainer.world_size
        wishes = send([float(wish()) for wish in self.wishes.values()], torch.float32, device)
        shared = summed(torch.cat([loss, wishes]))
        precision.note_loss(shared[0])
        values = torch.cat([torch.stack(precision.last_update), shared])
        self._pending.append(_Pending(self._step, values.to("cpu", non_blocking=True), Mark(device)))
        self._loss = 0.0
        self._deliver(keep=self.lag_steps)

    def catch_up(self) -> None:
        """Wait for the device, and report every step so far. All ranks must call it at the same step."""
        self._deliver(keep=0)

    def _was_slow(self) -> bool:
        before, self._beat_at = self._beat_at, time.monotonic()
        return self._beat_at - before > _SLOW_STEP_SECONDS

    def _deliver(self, keep: int) -> None:
        while len(self._pending) > keep:
            step, values, copied = self._pending.popleft()
            copied.wait()
            norm, skipped, scale, loss, *votes = values.tolist()
            wishes = frozenset(name for name, vote in zip(self.wishes, votes, strict=True) if vote)
            report = StepReport(step, loss, norm, bool(skipped), scale, wishes)
            self.lag_steps = 0 if "hurry" in wishes else _LAG_STEPS
            for listener in self.listeners:
                listener(report)
