"""A formula as a source: every image is drawn when it is needed."""

from pretrain.augment.views import Picture
from pretrain.data.source import Source, checksum
from pretrain.formulas import Formula


class DrawnSource(Source):
    def __init__(self, formula: Formula, instances: range | None = None) -> None:
        self.formula = formula
        self.instances = range(formula.instances) if instances is None else instances
        seed = f"-seed{formula.seed}" if formula.seed else ""  # another seed makes other classes
        self.classes = [f"{formula.first_class + label:05}{seed}" for label in range(formula.classes)]

    def held_out(self, instances: int) -> "DrawnSource":
        """The same classes, with instances that this source does not have."""
        return DrawnSource(self.formula, range(self.instances.stop, self.instances.stop + instances))

    def __len__(self) -> int:
        return len(self.classes) * len(self.instances)

    def label(self, index: int) -> int:
        return index // len(self.instances)

    def picture(self, index: int) -> Picture:
        drawing, size = self._drawing(index), self.formula.size
        return Picture(size, size, lambda box: self.formula.draw_window(*drawing, *box))

    def kind(self) -> str:
        return f"{type(self.formula).__name__}, drawn on the fly"

    def name_of(self, index: int) -> str:
        return "class {}, instance {}".format(*self._drawing(index))

    def fingerprint(self) -> str:
        # The pixels, not the parameters: a formula may gain parameters and still draw the same images.
        drawings = [self.picture(index).whole() for index in (0, len(self) // 2, len(self) - 1)]
        return checksum(len(self.classes), self.instances, *(pixels.tobytes() for pixels in drawings))

    def _drawing(self, index: int) -> tuple[int, int]:
        label, instance = divmod(int(index), len(self.instances))
        return self.formula.first_class + label, self.instances[instance]
