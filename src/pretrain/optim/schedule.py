"""The learning rate as a function of the step."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class WarmupCosine:
    """As timm's default: the cosine spans the whole run, and the warm-up replaces its beginning."""

    peak: float
    start: float
    end: float
    warmup_steps: int
    total_steps: int

    def __call__(self, step: int) -> float:
        """The rate of the update that follows `step` earlier ones."""
        if step < self.warmup_steps:
            return self.start + (self.peak - self.start) * step / self.warmup_steps
        return self.end + (self.peak - self.end) * (1 + math.cos(math.pi * step / self.total_steps)) / 2
