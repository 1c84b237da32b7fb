"""torch's fused AdamW, with the same state and results, in a third of the host's time."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from pretrain.optim.fused import adamw_step


class AdamW(torch.optim.AdamW):
    """torch's `step` checks, sorts and counts tensor by tensor, which takes longer than ViT-B's update on a GPU."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """torch's wrapper calls the hooks and tells a profiler, and takes a third of the time even without them."""
        own = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        if own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks or torch.autograd._profiler_enabled():
            return self.profile_hook_step(AdamW._update)(self, closure=closure)  # hooks see it as Lightning gives it
        return self._update(closure)

    step.hooked = True  # type: ignore[attr-defined]  # so torch does not wrap it

    def _update(self, closure: Callable[[], Any] | None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        skipped, scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        with torch.no_grad():
            for group in self.param_groups:
                if weights := [weight for weight in group["params"] if weight.grad is not None]:
                    adamw_step(weights, weights, self.state, group, skipped, scale)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None
