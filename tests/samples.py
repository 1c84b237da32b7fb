"""Real images, and the forms in which users store them."""

import gzip
import io
import os
import struct
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pillow_heif
import webdataset
from PIL import Image

from tests.commands import require

FASHION = Path("/usr/share/datasets/fashion-mnist")
PHOTOS = Path("/usr/share/backgrounds/mate/nature")
pillow_heif.register_heif_opener()  # to write them


@cache
def fashion(split, count):
    require(FASHION.exists(), "Debian's dataset-fashion-mnist")
    with gzip.open(FASHION / f"{split}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(16 + 784 * count)[16:], np.uint8)
    with gzip.open(FASHION / f"{split}-labels-idx1-ubyte.gz") as file:
        return images.reshape(-1, 28, 28), np.frombuffer(file.read(8 + count)[8:], np.uint8)


@cache
def photo(size=(224, 224)):
    require(PHOTOS.exists(), "Debian's mate-backgrounds")
    return np.asarray(Image.open(PHOTOS / "LadyBird.jpg").resize(size))


def encoded(pixels, form="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, form, **options)
    return file.getvalue()


def numbered_images(count, classes=3):
    """Each image holds its own number."""
    return np.arange(count, dtype=np.uint8)[:, None, None].repeat(4, 1).repeat(4, 2), np.arange(count) % classes


def write_hollow(path, size, start=b""):
    """A large file that ends in zeros. It is on no disk, where a backup might fill it, and goes with this process."""
    descriptor = os.memfd_create("hollow")
    os.write(descriptor, start)
    os.ftruncate(descriptor, size)
    Path(path).unlink(missing_ok=True)
    Path(path).symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")


def write_folders(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(root, str(label)).mkdir(parents=True, exist_ok=True)
        Path(root, str(label), f"{number:05}.png").write_bytes(encoded(image))
    return root


def write_shards(root, images, labels, per_shard):
    root.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(f"{root}/part-%03d.tar", maxcount=per_shard, verbose=0) as writer:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            writer.write({"__key__": f"{number:05}", "png": encoded(image), "cls": int(label)})
    return root


def write_tar(path, members, form=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w", format=form) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


def write_idx(folder, images, labels, name="part"):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-images-idx3-ubyte"
    path.write_bytes(struct.pack(">4I", 0x803, *images.shape) + images.tobytes())
    content = struct.pack(">2I", 0x801, len(labels)) + labels.astype(np.uint8).tobytes()
    (folder / f"{name}-labels-idx1-ubyte").write_bytes(content)
    return path
