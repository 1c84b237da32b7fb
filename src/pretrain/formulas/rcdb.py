"""RCDB (Kataoka et al., CVPR 2022): noisy polygons without waves, most of them with few corners."""

import operator
from bisect import bisect
from dataclasses import dataclass
from itertools import accumulate, repeat
from random import Random
from typing import ClassVar

from pretrain.formulas.contours import LOOK, SHAPE, Contours
from pretrain.formulas.ranges import Parameter, Wholes

_DECAY = 0.9900498337491681  # exp(-1/100), written out because exp and log may round differently elsewhere


def _draw_vertices(draws: Random, low: int, high: int) -> int:
    """The floor of an exponential number with mean 100, given that it is in the range."""
    totals = list(accumulate(accumulate(repeat(_DECAY, high - low + 1), operator.mul)))
    return low + bisect(totals, draws.random() * totals[-1], hi=high - low)


@dataclass(kw_only=True)
class RCDB(Contours):
    vertices: Wholes = (3, 200)
    """Corners of each ring. Small numbers are likelier."""
    start_radius: Wholes = (0, 100)
    """Radius of the ellipse that the rings grow from, in pixels."""
    centre: Wholes = (56, 456)
    """Its place along each axis, in pixels."""

    roughness: ClassVar[float] = 2.0
    parameters: ClassVar[dict[str, Parameter]] = {
        **SHAPE,
        "vertices": SHAPE["vertices"]._replace(draw=_draw_vertices),
        "start_radius": SHAPE["start_radius"]._replace(per_instance=True),
        "stretch": SHAPE["stretch"]._replace(per_instance=True),
        **LOOK,
    }
