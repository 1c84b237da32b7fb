"""What every formula family has in common."""

from abc import ABC, abstractmethod

import numpy as np

from pretrain.errors import InputError


class Formula(ABC):
    """A family of images. An image depends on (seed, class, instance) and on nothing else."""

    size = 512
    """The side of the square canvas, in pixels."""

    def __init__(self, classes: int = 1000, instances: int = 1000, seed: int = 0, first_class: int = 0) -> None:
        """
        Args:
            classes: How many classes the set has.
            instances: How many images each class has.
            seed: The data set's own seed, apart from the run's.
            first_class: Where in the endless list of classes the set begins.
        """
        if classes < 1 or instances < 1 or first_class < 0:
            raise InputError(
                f"a formula needs classes and instances of 1 or more and a first_class of 0 or more, "
                f"not {classes}, {instances} and {first_class}."
            )
        self.classes = classes
        self.instances = instances
        self.seed = seed
        self.first_class = first_class

    @abstractmethod
    def draw_window(self, class_index: int, instance: int, top: int, left: int, height: int, width: int) -> np.ndarray:
        """That part of the canvas, as uint8: (height, width) if grey, else (height, width, 3)."""

    def draw(self, class_index: int, instance: int) -> np.ndarray:
        """The whole canvas."""
        return self.draw_window(class_index, instance, 0, 0, self.size, self.size)
