"""What every formula family has in common. Subclass it to add your own."""

import inspect
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from random import Random
from typing import Any, ClassVar

import numpy as np

from pretrain.draws import draws_for
from pretrain.errors import InputError

MOST_CLASSES = 10**6
MOST_INSTANCES = 10**12


@dataclass(kw_only=True)
class Formula:
    """A family of images. An image depends on (seed, class, instance) and on nothing else.

    A family defines `draw`, or `draw_window` if a part of the canvas costs less than the whole.
    """

    classes: int = 1000
    """How many classes the set has."""
    instances: int = 1000
    """How many images each class has."""
    seed: int = 0
    """The data set's own seed, apart from the run's."""
    first_class: int = 0
    """Where in the endless list of classes the set begins."""

    size = 512
    """The side of the square canvas, in pixels."""
    fresh_instances = 0
    """If not 0, each access in training shows a random one of this many instances."""
    family: ClassVar[str] = "formula"
    """Keys the draws and names the classes. By default it is the name of the Python class."""

    def __init_subclass__(cls) -> None:
        cls.family = vars(cls).get("family", cls.__name__.lower())

    def __post_init__(self) -> None:
        kind = type(self)
        if kind.draw is Formula.draw and kind.draw_window is Formula.draw_window:
            raise InputError(f"{kind.__name__} draws nothing. Give it the method draw(self, class_index, instance).")
        self.check("classes", 1, MOST_CLASSES)
        self.check("instances", 1, MOST_INSTANCES)
        self.check("first_class", 0, 10**12)

    def draw(self, class_index: int, instance: int) -> np.ndarray:
        """The whole canvas, as uint8: (size, size) if grey, else (size, size, 3)."""
        return self.draw_window(class_index, instance, 0, 0, self.size, self.size)

    def draw_window(self, class_index: int, instance: int, top: int, left: int, height: int, width: int) -> np.ndarray:
        """That part of the canvas."""
        return self.draw(class_index, instance)[top : top + height, left : left + width]

    def draws(self, *key: int | str) -> Random:
        """`draws(class_index)` is the same for all images of a class; `draws(class_index, instance)` is for one."""
        return draws_for(self.family, self.seed, *key)

    @property
    def class_indices(self) -> range:
        return range(self.first_class, self.first_class + self.classes)

    def class_names(self) -> list[str]:
        """Two sets share a name only where they share the class, so a model's head can be matched to them."""
        settings = self.class_settings()
        variant = f"-{zlib.crc32(json.dumps(settings, sort_keys=True).encode()):08x}" if settings else ""
        seed = f"-seed{self.seed}" if self.seed else ""
        return [f"{index:05}-{self.family}{variant}{seed}" for index in self.class_indices]

    def class_settings(self) -> dict[str, Any]:
        """What makes these classes differ from the family's default ones, as JSON data.

        Defaults are left out, so that a family can gain a setting and keep its names.
        """
        settings: dict[str, Any] = {}
        for name, default in _own_arguments(type(self)).items():
            try:
                value = json.dumps(getattr(self, name))
            except (AttributeError, TypeError):  # not kept as plain data, so only its effect can be seen
                return settings | {"pixels": zlib.crc32(self.draw(self.first_class, 0).tobytes())}
            if value != json.dumps(default, default=repr):
                settings[name] = value
        return settings

    def notes(self) -> Sequence[str]:
        """What the user should know about the set."""
        return ()

    def check(self, name: str, least: float, most: float) -> None:
        """Refuse a setting that is outside these limits."""
        if not least <= (value := getattr(self, name)) <= most:
            raise InputError(f"{type(self).__name__}'s {name} must be from {least:,} to {most:,}, not {value}.")


def _own_arguments(kind: type) -> dict[str, Any]:
    """The default of each argument that a family, or one that it builds on, adds to those of Formula."""
    common = {field.name for field in fields(Formula)}
    return {
        name: argument.default
        for base in reversed(kind.__mro__)
        if issubclass(base, Formula)
        for name, argument in inspect.signature(base).parameters.items()
        if name not in common and argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)
    }
