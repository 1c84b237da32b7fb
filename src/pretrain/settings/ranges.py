"""Numbers with a range, for the types of settings."""

import math
from dataclasses import dataclass
from typing import Annotated

from pretrain.settings.limits import LARGEST_COUNT


@dataclass(frozen=True)
class Range:
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None

    def allows(self, number: float) -> bool:
        return (
            (abs(number) <= LARGEST_COUNT if isinstance(number, int) else math.isfinite(number))
            and (self.least is None or number >= self.least)
            and (self.above is None or number > self.above)
            and (self.most is None or number <= self.most)
            and (self.below is None or number < self.below)
        )

    def __str__(self) -> str:
        bounds = {">=": self.least, ">": self.above, "<=": self.most, "<": self.below}
        return " and ".join(f"{sign} {bound:,}" for sign, bound in bounds.items() if bound is not None)


Count = Annotated[int, Range(least=1)]
Whole = Annotated[int, Range(least=0)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(least=0)]
Probability = Annotated[float, Range(least=0, most=1)]
Share = Annotated[float, Range(above=0, most=1)]
BelowOne = Annotated[float, Range(least=0, below=1)]
