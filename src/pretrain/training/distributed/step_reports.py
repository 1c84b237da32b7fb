"""Tells all ranks the same facts about each step, a little late, so that no step waits for the device."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import lightning.pytorch as pl
import torch
from torch import Tensor

from pretrain.host.accelerator import Mark, send
from pretrain.host.collectives import summed
from pretrain.training.device.precision import LEAST_SCALE, precision_of

_LAG_STEPS = 2
_SLOW_STEP_SECONDS = 1.5
"""Beside such a step a wait for the device costs nothing, and two more would use up a grace period."""


class StepReport(NamedTuple):
    step: int
    loss: float
    gradient_norm: float
    skipped: bool
    loss_scale: float
    requests: frozenset[str]
    """What at least one rank asked for."""
    terms: dict[str, float]
    """The named parts of the loss."""

    @property
    def is_for_loss_scale(self) -> bool:
        """A skip that is no trouble: that is how fp16 finds its scale."""
        return self.skipped and math.isfinite(self.loss) and self.loss_scale > LEAST_SCALE

    @property
    def why_skipped(self) -> str:
        if self.is_for_loss_scale:
            scale = f"{self.loss_scale:,.0f}"
            return f"the gradients are not finite at a loss scale of {scale}, so it is halved. That is normal in fp16"
        return "the gradients are not finite" if math.isfinite(self.loss) else "the loss is not finite"

    def skip_line(self) -> str:
        return f"step {self.step:,}: skip: {self.why_skipped}"


class _Pending(NamedTuple):
    step: int
    terms: list[str]
    requests: list[str]
    values: Tensor
    copied: Mark


class StepReporter:
    """One small collective a step. Ranks that act on its reports act at the same step."""

    def __init__(self, on_report: Callable[[StepReport], None]) -> None:
        self.on_report = on_report
        self.lag_steps = _LAG_STEPS
        self._pending: deque[_Pending] = deque()
        self._loss: Tensor | float = 0.0
        self._terms: dict[str, Tensor] = {}
        self._on_device = lru_cache(maxsize=4)(send)  # in nearly every step the requests are the same

    def start(self) -> None:
        self._shared_at = time.monotonic()

    def add(self, trainer: pl.Trainer, outputs: Any, terms: Mapping[str, Tensor]) -> None:
        """After each micro-batch. Lightning has divided the loss by their number, but not its terms."""
        if (loss := (outputs or {}).get("loss")) is not None:
            self._loss = self._loss + loss if isinstance(self._loss, Tensor) else loss
        for name, term in terms.items():
            self._terms[name] = self._terms.get(name, 0.0) + term.float() / trainer.accumulate_grad_batches

    def share(self, trainer: pl.Trainer, requests: dict[str, bool]) -> None:
        """After each step. All ranks must have the same names of requests and of terms."""
        precision = precision_of(trainer)
        if precision.last_update is None:
            return
        before, self._shared_at = self._shared_at, time.monotonic()
        requests = requests | {"hurry": self._shared_at - before > _SLOW_STEP_SECONDS}
        device, terms = precision.device, sorted(self._terms)
        loss = torch.as_tensor(self._loss, dtype=torch.float32, device=device)
        losses = torch.stack([loss.reshape(()), *(self._terms[name] for name in terms)]) / trainer.world_size
        shared = summed(torch.cat([losses, self._on_device(tuple(requests.values()), torch.float32, device)]))
        precision.note_loss(shared[0])
        values = torch.cat([torch.stack(precision.last_update), shared]).to("cpu", non_blocking=True)
        self._pending.append(_Pending(trainer.global_step, terms, list(requests), values, Mark(device)))
        self._loss, self._terms = 0.0, {}
        self._deliver(keep=self.lag_steps)

    def catch_up(self) -> None:
        """Wait for the device, and report every step so far. All ranks must call it at the same step."""
        self._deliver(keep=0)

    def _deliver(self, keep: int) -> None:
        while len(self._pending) > keep:
            step, term_names, request_names, values, copied = self._pending.popleft()
            copied.wait()
            norm, skipped, scale, loss, *rest = values.tolist()
            terms, votes = dict(zip(term_names, rest, strict=False)), rest[len(term_names) :]
            requests = frozenset(name for name, vote in zip(request_names, votes, strict=True) if vote)
            self.lag_steps = 0 if "hurry" in requests else _LAG_STEPS
            self.on_report(StepReport(step, loss, norm, bool(skipped), scale, requests, terms))
