"""Between images and the squares that masked objectives predict."""

from torch import Tensor


def as_patches(images: Tensor, size: int) -> Tensor:
    """To (images, rows, columns, pixels), with the channels varying fastest. A margin that fills no square is left."""
    return images.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1).flatten(3)


def as_images(patches: Tensor, size: int) -> Tensor:
    return patches.unflatten(3, (size, size, -1)).permute(0, 5, 1, 3, 2, 4).flatten(4).flatten(2, 3)
