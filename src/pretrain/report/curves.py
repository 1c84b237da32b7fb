"""A figure over the steps, in few enough points to keep and to draw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Point = tuple[int, float]
"""A step and its value, which is NaN where it was not finite."""
MOST_POINTS = 600


@dataclass(frozen=True)
class Curve:
    kept: list[Point]
    """What led to the run's present weights. Each step is there once."""
    lost: list[list[Point]]
    """The branches that a crash or a rollback threw away."""

    @classmethod
    def of(cls, attempts: Iterable[tuple[list[Point], int]]) -> "Curve":
        """From each attempt's points, and the step up to which they were kept."""
        kept: list[Point] = []
        lost = []
        for points, kept_until in attempts:
            kept += [point for point in points if point[0] <= kept_until]
            if branch := [point for point in points if point[0] > kept_until]:
                fork = kept[-1:] if kept and kept[-1][0] <= branch[0][0] else []
                lost.append(fork + branch)
        # A validation that a stop cut off from its checkpoint is done again.
        return cls(list(dict(kept).items()), lost).thinned(MOST_POINTS)

    def thinned(self, most: int) -> "Curve":
        return Curve(thinned(self.kept, most), [thinned(branch, most // len(self.lost)) for branch in self.lost])


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Keeps the ends, and of each stretch its lowest and highest point and a gap, so that no spike is lost."""
    if len(points) <= max(most, 5):
        return list(points)
    width = math.ceil(len(points) / max(1, (most - 2) // 3))
    chosen = {0, len(points) - 1}
    for first in range(0, len(points), width):
        stretch = range(first, min(first + width, len(points)))
        if finite := [(points[at][1], at) for at in stretch if not math.isnan(points[at][1])]:
            chosen |= {min(finite)[1], max(finite)[1]}
        chosen.update([at for at in stretch if math.isnan(points[at][1])][:1])
    return [points[at] for at in sorted(chosen)]
