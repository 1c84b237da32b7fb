"""One precision plugin for fp32, bf16 and fp16: unscale, measure, normalise, clip, then step or skip."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import lightning.pytorch as pl
import torch
from lightning.pytorch.plugins.precision import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import Tensor

from pretrain.errors import InputError
from pretrain.optim.gradients import clip_layers, gradients_of, normalise_layers, tensor_norms
from pretrain.optim.muon import Muon
from pretrain.optim.optimizers import prepare_for_skips, skips_on_device
from pretrain.optim.statistics import RunningStatistics
from pretrain.training.device.hardware import DTYPES, precision_name

_LIGHTNING_NAMES: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
FIRST_SCALE, LEAST_SCALE, MOST_SCALE = 2.0**16, 1.0, 2.0**24
GROWTH_STEPS = 2000


class Update(NamedTuple):
    """What became of an optimizer step. All on the device."""

    gradient_norm: Tensor
    """As the backward pass left it, unscaled: before any normalising or clipping."""
    skipped: Tensor
    loss_scale: Tensor


class SkippingPrecision(Precision):
    """Skips a step whose gradients are not finite, in every precision, and with a fused optimizer never waits.

    Lightning's own plugin cannot clip with a fused optimizer, and runs fp16 as bf16 on a CPU.
    """

    def __init__(self, precision: str | int = "fp32", skips: bool = True) -> None:
        """Without `skips`, only loss scaling skips steps."""
        self.name = precision = precision_name(precision)
        self.precision = _LIGHTNING_NAMES[precision]
        self.skips = skips or precision == "fp16"
        self.device = torch.device("cpu")
        self.normalises_layers = False
        self.tensor_clip: float | None = None
        self.around_step: Callable[[], AbstractContextManager] = nullcontext
        self.last_update: Update | None = None
        self._scale = torch.tensor(FIRST_SCALE if precision == "fp16" else 1.0)
        self._clean_steps = torch.tensor(0.0)

    def connect(self, model: Any, optimizers: Any, lr_schedulers: Any) -> Any:
        self.device = next(model.parameters()).device
        self._scale, self._clean_steps = self._scale.to(self.device), self._clean_steps.to(self.device)
        self._statistics = RunningStatistics(model)
        for optimizer in optimizers:
            prepare_for_skips(optimizer)
            if isinstance(optimizer, Muon):
                optimizer.dtype = DTYPES[self.name]
        return model, optimizers, lr_schedulers

    def train_step_context(self) -> Any:
        self._statistics.keep()
        return self.forward_context()

    def forward_context(self) -> AbstractContextManager:
        return nullcontext() if self.name == "fp32" else torch.autocast(self.device.type, DTYPES[self.name])

    def pre_backward(self, tensor: Tensor, module: pl.LightningModule) -> Tensor:  # type: ignore[override]
        tensor = super().pre_backward(tensor, module)
        return tensor * self._scale if self.name == "fp16" else tensor

    def optimizer_step(  # type: ignore[override]
        self, optimizer: Any, model: pl.LightningModule, closure: Callable[[], Any], **kwargs: Any
    ) -> Any:
        loss = closure()
        gradients = gradients_of(optimizer)
        if not gradients:
            return loss
        if self.name == "fp16":
            torch._foreach_mul_(gradients, self._scale.reciprocal())
        # DDP has already averaged the gradients, so every rank sees the same norm and skips together.
        norms = tensor_norms(gradients)
        norm = torch.linalg.vector_norm(norms).float()
        # Only a finite number less itself is not NaN. These are two kernels, where `isfinite` would come to six.
        skipped = (norm - norm).nan_to_num(1.0) if self.skips else torch.zeros_like(norm)
        self.last_update = Update(norm, skipped, self._scale)
        self._norm_to_clip = normalise_layers(gradients, norms) if self.normalises_layers else norm
        if self.tensor_clip:
            self._norm_to_clip = clip_layers(gradients, norms, self.tensor_clip)
        self._statistics.restore_if(skipped)
        self._after_closure(model, optimizer)
        with self.around_step():
            if skips_on_device(optimizer):
                optimizer.grad_scale, optimizer.found_inf = None, skipped
                optimizer.step(**kwargs)
            elif not (self.skips and skipped):  # for any other, the host waits to learn it
                optimizer.step(**kwargs)
        if self.name == "fp16":
            self._adapt_scale(skipped.bool())
        return loss

    def clip_gradients(
        self, optimizer: Any, clip_val: float = 0.0, gradient_clip_algorithm: Any = GradClipAlgorithmType.NORM
    ) -> None:
        if clip_val > 0 and gradient_clip_algorithm == GradClipAlgorithmType.NORM and self.last_update:
            factor = (clip_val / (self._norm_to_clip + 1e-6)).clamp(max=1.0)
            torch._foreach_mul_(gradients_of(optimizer), factor)
        else:
            super().clip_gradients(optimizer, clip_val, gradient_clip_algorithm)

    def note_loss(self, loss: Tensor) -> None:
        """Of all ranks, after the step. A loss that was itself not finite is no reason to lower the scale."""
        if self.name == "fp16" and self.last_update:
            self._scale = torch.where(loss.isfinite(), self._scale, self.last_update.loss_scale)

    def revive_scale(self) -> None:
        """After trouble that drove the scale to its floor, where small gradients vanish."""
        if self.name == "fp16" and self._scale <= LEAST_SCALE:
            self._scale = torch.full_like(self._scale, FIRST_SCALE)

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self._scale.item(), "clean_steps": self._clean_steps.item()} if self.name == "fp16" else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.name == "fp16":
            self._scale.fill_(state_dict["scale"])
            self._clean_steps.fill_(state_dict["clean_steps"])

    def _adapt_scale(self, skipped: Tensor) -> None:
        clean_steps = torch.where(skipped, 0.0, self._clean_steps + 1)
        grows = clean_steps >= GROWTH_STEPS
        factor = torch.where(skipped, 0.5, torch.where(grows, 2.0, 1.0))
        # No scale cures an overflow in the forward pass. Without a floor it would decay to zero.
        self._scale = (self._scale * factor).clamp(LEAST_SCALE, MOST_SCALE)
        self._clean_steps = torch.where(grows, 0.0, clean_steps)


def precision_of(trainer: pl.Trainer) -> SkippingPrecision:
    if not isinstance(trainer.precision_plugin, SkippingPrecision):
        raise InputError('the guard needs its plugin: Trainer(plugins=[SkippingPrecision("16-mixed")]).')
    return trainer.precision_plugin
