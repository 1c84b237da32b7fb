"""Which squares of an image a masked objective hides."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np

from pretrain.draws import draw_whole
from pretrain.settings.data import Size, sides_of

MASK = "mask"
"""The view that holds them: booleans on a grid over the main view, true where it is hidden."""


@dataclass(frozen=True)
class Masking:
    side: Size
    """Of the grid: a number, or its rows and columns."""
    hidden: int
    """How many squares."""
    least_hidden: int | None = None
    """If it is set, their number is drawn from this up to `hidden`."""
    chance: float = 1.0
    """That an image has a mask at all."""

    @property
    def squares(self) -> int:
        return math.prod(sides_of(self.side))

    def __call__(self, draws: Random) -> np.ndarray:
        count = self.hidden if self.least_hidden is None else draw_whole(draws, self.least_hidden, self.hidden)
        count *= draws.random() < self.chance
        ranks = np.argsort([draws.random() for _ in range(self.squares)])
        return (ranks < count).reshape(sides_of(self.side))
