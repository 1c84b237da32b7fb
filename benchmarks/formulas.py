"""CPU time on one core: each formula against timm reading its PNGs, and VisualAtom against plain Python."""

import itertools
import math
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from PIL import Image, ImageDraw

from benchmarks.images import write_rgb_pngs
from benchmarks.loader import BATCH, compare
from benchmarks.timing import ratio, take_turns, use_one_core
from pretrain.data.sources.formula import DrawnSource
from pretrain.formulas import NAMED_FORMULAS, ExFractalDB, FractalDB, VisualAtom

NAMES = (
    *("visualatom-1k", "visualatom-1k-v4", "rcdb-1k", "fractaldb-1k", "exfractaldb-1k"),
    *("ofdb-1k", "ofdb-1k-texture", "ofdb-1k-3d"),
)
CLASSES, ROUNDS = 2 * BATCH, 5
PLAIN_CLASSES, OUR_INSTANCES = 24, 100
_GRADIENTS = (-1,) * 8 + tuple(range(1, 9))


def compare_loaders(name: str, folder: Path) -> None:
    """The DeiT recipe at 224 px, up to float batches with soft targets. A round is one image of each class."""
    formula = NAMED_FORMULAS[name](classes=CLASSES, instances=1)
    compare({name: DrawnSource(formula)}, write_rgb_pngs(folder, formula), CLASSES // BATCH, ROUNDS, time.process_time)


def gradient_noise() -> float:
    t = random.random()
    fade = t * t * t * (t * (t * 6 - 15) + 10)
    before, after = _GRADIENTS[random.getrandbits(4)], _GRADIENTS[random.getrandbits(4)]
    return 0.412 * ((1 - fade) * before * t + fade * after * (t - 1))


def plain_visualatom(formula: VisualAtom, class_index: int) -> Image.Image:
    """The formula as it is written: each vertex of each ring is computed, then each side is a line."""
    atom = formula.parameters_of(class_index)
    angles = [2 * math.pi * vertex / atom.vertices for vertex in range(atom.vertices)]
    xs = [atom.centre[0] + atom.start_radius * atom.stretch[0] * math.cos(angle) for angle in angles]
    ys = [atom.centre[1] + atom.start_radius * atom.stretch[1] * math.sin(angle) for angle in angles]
    first, second = atom.frequencies
    image = Image.new("L", (512, 512))
    pen = ImageDraw.Draw(image)
    for _ in range(atom.rings):
        for j, angle in enumerate(angles):
            step = atom.noise + atom.spacing + 0.5 * math.sin(first * angle) + 0.5 * math.sin(second * angle)
            xs[j] += math.cos(angle) * (step - atom.noise * gradient_noise())
            ys[j] += math.sin(angle) * (step - atom.noise * gradient_noise())
        grey = random.randint(0, 255)
        for j in range(atom.vertices):
            pen.line((xs[j - 1], ys[j - 1], xs[j], ys[j]), fill=grey)
    return image


def tuned_visualatom(formula: VisualAtom, class_index: int) -> Image.Image:
    """Still plain Python, but with the sines taken once an image and one call to Pillow for each ring."""
    atom = formula.parameters_of(class_index)
    angles = [2 * math.pi * vertex / atom.vertices for vertex in range(atom.vertices)]
    steps = [
        (math.cos(a), math.sin(a), atom.noise + atom.spacing + sum(0.5 * math.sin(n * a) for n in atom.frequencies))
        for a in angles
    ]
    (centre_x, centre_y), (stretch_x, stretch_y), radius, gain = (
        atom.centre,
        atom.stretch,
        atom.start_radius,
        atom.noise,
    )
    ring = [(centre_x + radius * stretch_x * cos, centre_y + radius * stretch_y * sin) for cos, sin, _ in steps]
    image = Image.new("L", (512, 512))
    pen = ImageDraw.Draw(image)
    for _ in range(atom.rings):
        ring = [
            (x + cos * (step - gain * gradient_noise()), y + sin * (step - gain * gradient_noise()))
            for (x, y), (cos, sin, step) in zip(ring, steps, strict=True)
        ]
        pen.line([*ring, ring[0]], fill=random.randint(0, 255))
    return image


def compare_renderers() -> None:
    """The same classes for all. We draw many instances of each, so that our turns are about as long as the others'."""
    formula = VisualAtom(classes=PLAIN_CLASSES)
    formula.draw(0, 0)
    classes, drawings = formula.class_indices, list(itertools.product(range(OUR_INSTANCES), formula.class_indices))
    rivals = {
        "plain Python": lambda: [plain_visualatom(formula, index) for index in classes],
        "pretrain": lambda: sum(formula.draw(index, instance).size for instance, index in drawings),
        "tuned Python": lambda: [tuned_visualatom(formula, index) for index in classes],
    }
    seconds = take_turns(rivals, ROUNDS, time.process_time)
    ours = [each / OUR_INSTANCES for each in seconds.pop("pretrain")]
    for name, theirs in seconds.items():
        speeds = f"{name} {PLAIN_CLASSES / median(theirs):.1f}, pretrain {PLAIN_CLASSES / median(ours):.0f}"
        print(f"a whole 512 px VisualAtom: {speeds} images/s: {ratio(theirs, ours)}")


def time_search(formula: FractalDB | ExFractalDB) -> None:
    search = formula.search()
    search.find(0)
    start = time.process_time()
    for index in formula.class_indices:
        search.find(index)
    print(f"searching {formula.family}: {formula.classes / (time.process_time() - start):.0f} classes/s")


def main() -> None:
    use_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        for name in NAMES:
            compare_loaders(name, Path(scratch, name))
    compare_renderers()
    time_search(FractalDB(classes=500))
    time_search(ExFractalDB(classes=500))


if __name__ == "__main__":
    main()
