"""ExFractalDB (Kataoka et al., CVPR 2022), and its one-instance form 3D-OFDB (Nakamura et al., ICCV 2023)."""

from dataclasses import dataclass, field
from random import Random
from typing import ClassVar

import numpy as np

from pretrain.draws import draw_real
from pretrain.formulas.chaos import cloud, dice, photograph
from pretrain.formulas.fractals import Fractals
from pretrain.formulas.ranges import Reals, bounds_of
from pretrain.formulas.search import Search
from pretrain.formulas.trigonometry import cos_and_sin

_SEARCH_POINTS = 10_000


def _accepts(maps: np.ndarray, variance: float) -> bool:
    return cloud(maps, dice(_SEARCH_POINTS))[1] > variance


def _draw_rotation(draws: Random) -> np.ndarray:
    """Uniform over all rotations, as is the direction of a quaternion from within the unit ball."""
    norm = 0.0
    while not 0 < norm <= 1:
        w, x, y, z = (draw_real(draws, -1, 1) for _ in range(4))
        norm = w * w + x * x + y * y + z * z
    halves = [
        [-y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, -x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, -x * x - y * y],
    ]
    return np.eye(3) + 2 / norm * np.array(halves)


@dataclass(kw_only=True)
class ExFractalDB(Fractals):
    """White points of a 3-D fractal, seen in perspective from a random side."""

    variance: float = 0.05
    """What the cloud of a class, scaled to [-1, 1], exceeds along each axis."""
    weights: tuple[float, ...] = (0.9, 1.1)
    """The factors by which an instance may multiply one coefficient of all maps."""
    distance: Reals = (2.5, 3.5)
    """From the camera to the centroid, drawn for each instance."""
    points: int = 10_000
    """Length of the orbit that is drawn."""
    size: int = 224
    """The side of the canvas, in pixels."""

    coefficients: ClassVar[int] = 12

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("variance", 0, 0.5)
        self._distance = bounds_of(self, "distance", 0, 100)

    def search(self) -> Search:
        return Search(self.family, self.seed, 3, self._maps, _accepts, float(self.variance), "variance")

    def camera_of(self, class_index: int, instance: int) -> tuple[np.ndarray, float]:
        """The rotation from the cloud's axes to the camera's, and the camera's distance."""
        draws = self.draws(class_index, instance)
        return _draw_rotation(draws), draw_real(draws, *self._distance)

    def draw(self, class_index: int, instance: int) -> np.ndarray:
        points, _ = cloud(self.maps_of(class_index, instance), dice(self.points))
        pixels = np.zeros((self.size, self.size), np.uint8)
        photograph(points, *self.camera_of(class_index, instance), pixels)
        return pixels


@dataclass(kw_only=True)
class OFDB3D(ExFractalDB):
    """One cloud of each ExFractalDB class. Each access in training sees it from a random one of a few sides."""

    instances: int = 1
    azimuths: int = 12
    """How many sides, evenly spaced about the vertical axis. Later instances lie between them."""
    distance: Reals = 4.0
    """From the camera to the centroid."""
    weights: tuple[float, ...] = field(default=(), init=False)

    family: ClassVar[str] = ExFractalDB.family

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("azimuths", 1, 360)
        self.fresh_instances = self.azimuths

    def camera_of(self, class_index: int, instance: int) -> tuple[np.ndarray, float]:
        draws = self.draws(class_index, instance)
        side = instance % self.azimuths + (draw_real(draws, 0.25, 0.75) if instance >= self.azimuths else 0)
        (cos,), (sin,) = cos_and_sin(np.array([2 * np.pi * side / self.azimuths]))
        return np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]), draw_real(draws, *self._distance)
