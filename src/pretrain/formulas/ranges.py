"""Settings that are ranges, from which each class or each instance draws its value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from pretrain.errors import InputError, suggest
from pretrain.formulas.formula import Formula

Wholes = int | tuple[int, int]
"""[low, high] with both ends included, or one fixed value."""
Reals = float | tuple[float, float]
Draw = Callable[[Random, Any, Any], Any]


class Parameter(NamedTuple):
    """How a value comes from a range, and the limits of that range."""

    draw: Draw
    least: float
    most: float
    per_instance: bool = False


def for_x_and_y(draw: Draw) -> Draw:
    return lambda draws, low, high: (draw(draws, low, high), draw(draws, low, high))


def bounds_of(formula: Formula, name: str, least: float, most: float) -> tuple[Any, Any]:
    """The ends of the range that a setting holds."""
    value = getattr(formula, name)
    bounds = _ends(value)
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise InputError(
            f"{type(formula).__name__}'s {name} must be a number or [low, high], from {least:,} to {most:,}, "
            f"not {list(value) if isinstance(value, Sequence) else value}."
        )
    return bounds


def _ends(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value, value)


@dataclass(kw_only=True)
class RangedFormula(Formula):
    """A family whose parameters can each be moved between the class and the instance."""

    per_instance: tuple[str, ...] = ()
    """Parameters that each image draws for itself, besides those that do by default."""
    per_class: tuple[str, ...] = ()
    """Parameters that all images of a class share, besides those that they do by default."""

    parameters: ClassVar[Mapping[str, Parameter]]
    """By setting, in the order of drawing. That order decides the pixels, so add only at the end."""

    def __post_init__(self) -> None:
        super().__post_init__()
        owner, known = type(self).__name__, self.parameters
        for name in (*self.per_instance, *self.per_class):
            if name not in known:
                hint = suggest(name, known) or f" It has {', '.join(known)}."
                raise InputError(f"{owner} has no parameter {name} to draw per_instance or per_class.{hint}")
            if name in self.per_instance and name in self.per_class:
                raise InputError(f"{owner}'s {name} is in both per_instance and per_class. Take it out of one.")
        self.bounds = {name: bounds_of(self, name, each.least, each.most) for name, each in known.items()}
        usual = [name for name in known if known[name].per_instance and name not in self.per_class]
        self._of_instance = usual + [name for name in known if name in self.per_instance and name not in usual]

    def parameters_of(self, class_index: int, instance: int = 0) -> SimpleNamespace:
        # A class draws even those that its instances replace, so moving one leaves the others as they were.
        shared = self._drawn(self.draws(class_index), list(self.parameters))
        return SimpleNamespace(**shared | self._drawn(self.draws(class_index, instance), self._of_instance))

    def _drawn(self, draws: Random, names: list[str]) -> dict[str, Any]:
        return {name: self.parameters[name].draw(draws, *self.bounds[name]) for name in names}

    def class_settings(self) -> dict[str, Any]:
        settings = super().class_settings()
        for name in ("per_instance", "per_class", *self.parameters):
            settings.pop(name, None)
        for name, parameter in self.parameters.items():
            if name in self._of_instance:
                if not parameter.per_instance:
                    settings[name] = "per instance"
            elif parameter.per_instance or self.bounds[name] != _ends(getattr(type(self), name)):
                settings[name] = [float(end) for end in self.bounds[name]]
        return settings
