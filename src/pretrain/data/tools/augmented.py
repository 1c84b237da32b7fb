"""The tiles of a preview as training sees them. Of the data tools, only this needs torch."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pretrain.augment.device import DeviceAugment
from pretrain.augment.masks import MASK
from pretrain.augment.views import Views
from pretrain.data.batches import TrainingBatches
from pretrain.data.order import Shares
from pretrain.data.source import Source, class_of
from pretrain.data.tools.preview import Draw, Tile

_HIDDEN = (128, 128, 128)


def augmented_tiles(source: Source, count: int, draw: Draw, views: Views) -> Iterator[Tile]:
    """Made by the code that trains, from the crop to erasing and mixing."""
    device = DeviceAugment(views.settings, torch.device("cpu"))
    order, balanced = draw.orders(source, views.augment.repeats)
    batches = TrainingBatches(source, views, order, Shares(order.batch_size, 1, count), rank=0, balanced=balanced)
    number = 0
    while count > 0:
        batch = batches[number]
        images = device.to_pixels(device.finish(batch.pixels, batch.erasures, batch.partners, batch.mixes))
        for row, (image, mix) in enumerate(zip(images[:count], batch.mixes, strict=False)):
            own, other = (class_of(source, int(batch.indices[each])) for each in (row, batch.partners[row]))
            caption = f"{1 - mix.taken:.0%} {own}, {other}" if mix.taken else own
            main = _image_of(image)
            others = {name: _image_of(stack[row]) for name, stack in batch.views.items() if isinstance(stack, Tensor)}
            if (mask := batch.views.get(MASK)) is not None and mask.ndim == 3:
                others = {MASK: _masked(main, np.asarray(mask[row], bool)), **others}
            yield Tile(main, caption, source.name_of(batch.indices[row]), others)
        number, count = number + 1, count - len(batch.mixes)


def _image_of(planes: Tensor) -> Image.Image:
    return Image.fromarray(np.array(planes.expand(3, -1, -1).permute(1, 2, 0).numpy()))


def _masked(image: Image.Image, is_hidden: np.ndarray) -> Image.Image:
    squares = Image.fromarray(is_hidden).resize(image.size, Image.Resampling.NEAREST)
    return Image.composite(Image.new("RGB", image.size, _HIDDEN), image, squares)
