"""The files that the benchmarks read."""

import random
import sys
from pathlib import Path

from PIL import Image

from pretrain.formulas import Formula

PHOTOS = Path("/usr/share/backgrounds/mate/nature")


def write_photos(folder: Path, count: int) -> Path:
    """JPEGs of ImageNet's usual 500 x 375 px, cut from real photographs."""
    if not PHOTOS.exists():
        sys.exit("The benchmark cuts its JPEGs from Debian's mate-backgrounds. Install that package.")
    draws, photos = random.Random(0), [Image.open(path).convert("RGB") for path in sorted(PHOTOS.glob("*.jpg"))]
    for number in range(count):
        photo = photos[number % len(photos)]
        width = draws.randint(500, 1200)
        left, top = draws.randint(0, photo.width - width), draws.randint(0, photo.height - width * 3 // 4)
        part = photo.resize((500, 375), box=(left, top, left + width, top + width * 3 // 4))
        (folder / str(number % len(photos))).mkdir(parents=True, exist_ok=True)
        # Wallpapers are smooth. This quality brings the files towards ImageNet's mean of 110 kB.
        part.save(folder / str(number % len(photos)) / f"{number}.jpg", quality=98, subsampling=0)
    return folder


def write_rgb_pngs(folder: Path, formula: Formula) -> Path:
    """As the authors store their sets."""
    for index in range(formula.classes):
        (folder / str(index)).mkdir(parents=True)
        for instance in range(formula.instances):
            Image.fromarray(formula.draw(index, instance)).convert("RGB").save(folder / str(index) / f"{instance}.png")
    return folder


def mean_kilobytes(folder: Path) -> float:
    sizes = [path.stat().st_size for path in folder.glob("*/*")]
    return sum(sizes) / len(sizes) / 1000
