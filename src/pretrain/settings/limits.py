"""Numbers with a range, for the types of settings."""

import math
from dataclasses import dataclass
from typing import Annotated


@dataclass(frozen=True)
class Limit:
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None

    def allows(self, number: float) -> bool:
        return (
            math.isfinite(number)
            and (self.least is None or number >= self.least)
            and (self.above is None or number > self.above)
            and (self.most is None or number <= self.most)
            and (self.below is None or number < self.below)
        )

    def __str__(self) -> str:
        bounds = {">=": self.least, ">": self.above, "<=": self.most, "<": self.below}
        return " and ".join(f"{sign} {bound}" for sign, bound in bounds.items() if bound is not None)


Count = Annotated[int, Limit(least=1)]
Whole = Annotated[int, Limit(least=0)]
Positive = Annotated[float, Limit(above=0)]
NonNegative = Annotated[float, Limit(least=0)]
Probability = Annotated[float, Limit(least=0, most=1)]
Share = Annotated[float, Limit(above=0, most=1)]
BelowOne = Annotated[float, Limit(least=0, below=1)]
