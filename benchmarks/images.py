"""The files that the benchmarks read."""

import os
import random
import sys
from pathlib import Path

import numpy as np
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


def write_thumbnails(folder: Path, photos: Path, times: int) -> Path:
    """JPEGs of 32 px, as in CIFAR: that many from each photo."""
    for number, path in enumerate(sorted(photos.glob("*/*"))[:512]):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        small = Image.open(path).convert("RGB").resize((32 + times, 32))
        for left in range(times):
            small.crop((left, 0, left + 32, 32)).save(folder / path.parent.name / f"{number}-{left}.jpg", quality=95)
    return folder


def write_noise_jpegs(folder: Path, count: int) -> Path:
    """Needs no photographs. Noise with a photo's spectrum, in files of ImageNet's usual pixels and bytes."""
    draws = np.random.default_rng(0)
    frequencies = np.hypot(np.fft.fftfreq(375)[:, None], np.fft.rfftfreq(500)).clip(min=0.004)
    (folder / "0").mkdir(parents=True)
    for number in range(count):
        planes = np.fft.irfft2(np.fft.rfft2(draws.standard_normal((3, 375, 500))) / frequencies)
        colours = planes[0] + 0.3 * planes
        pixels = (128 + 50 * colours / colours.std()).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
        Image.fromarray(pixels).save(folder / "0" / f"{number}.jpg", quality=83, subsampling=0)
    return folder


def with_links(own: Path, folder: Path, times: int, classes: int = 1000) -> Path:
    """A set that many times as large, which takes no room. A short epoch would hold timm's loader up."""
    for index in range(classes):
        (folder / str(index)).mkdir(parents=True)
    for number, path in enumerate(sorted(own.glob("*/*")) * times):
        os.link(path, folder / str(number % classes) / f"{number}{path.suffix}")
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
