"""Our own kernels beside the libraries that they replace. One core."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as transforms

from benchmarks.images import write_photos
from benchmarks.timing import ratio, take_turns, use_one_core
from pretrain.augment import geometry
from pretrain.augment.resize import resize
from pretrain.data.files.decode import decode

BICUBIC = Image.Resampling.BICUBIC


def compare(title: str, ours: Callable[[], object], rounds: int = 200, **peers: Callable[[], object]) -> None:
    seconds = take_turns({"ours": ours, **peers}, rounds)
    against = "; ".join(f"{ratio(seconds[name], seconds['ours']).split()[0]} {name}" for name in peers)
    print(f"{title}: {1000 * median(seconds['ours']):.2f} ms, {against}")


def compare_on(title: str, image: np.ndarray) -> None:
    crop, square = np.ascontiguousarray(image[:300, :330]), np.ascontiguousarray(image[:224, :224])
    tensor, crop_image, square_image = (
        torch.tensor(np.atleast_3d(crop)).permute(2, 0, 1),
        *map(Image.fromarray, (crop, square)),
    )
    sampling = geometry.Sampling(True, np.zeros(len(tensor), np.uint8))
    compare(
        f"resize, {title}",
        lambda: resize(crop, 224, 224, cubic=True),
        Pillow=lambda: crop_image.resize((224, 224), BICUBIC),
        torchvision=lambda: transforms.resize(tensor, [224, 224], transforms.InterpolationMode.BICUBIC),
    )
    compare(
        f"shear, {title}",
        lambda: geometry.shear_y(square, 0.27, sampling),
        Pillow=lambda: square_image.transform((224, 224), Image.Transform.AFFINE, (1, 0, 0, 0.27, 1, 0), BICUBIC),
    )
    compare(
        f"rotate, {title}",
        lambda: geometry.rotate(square, 27, sampling),
        Pillow=lambda: square_image.rotate(27, BICUBIC),
    )


def main() -> None:
    use_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        jpeg = next(write_photos(Path(scratch), 1).glob("*/*.jpg")).read_bytes()
        compare("decode", lambda: decode(jpeg, ""), Pillow=lambda: np.asarray(Image.open(io.BytesIO(jpeg))))
        compare_on("colour", decode(jpeg, ""))
        compare_on("grey", decode(jpeg, "")[..., 0])


if __name__ == "__main__":
    main()
