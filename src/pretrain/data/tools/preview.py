"""A sheet of a source's images, as they are or as training sees them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pretrain.augment.device import DeviceAugment
from pretrain.augment.views import build_views
from pretrain.data.batches import TrainingBatches
from pretrain.data.order import SampleOrder, Shares, shuffled
from pretrain.data.source import Source
from pretrain.errors import UnreadableImageError
from pretrain.settings.data import DataSettings

_TILE, _CAPTION, _GAP = 192, 18, 6
_PAPER = (236, 236, 236)


class Tile(NamedTuple):
    image: Image.Image
    caption: str
    origin: str


def plain_tiles(source: Source, count: int, seed: int) -> Iterator[Tile]:
    for index in sorted(shuffled(len(source), seed, count).tolist()):
        caption = source.classes[source.label(index)]
        try:
            yield Tile(Image.fromarray(source.picture(index).whole()), caption, source.name_of(index))
        except UnreadableImageError as error:
            yield Tile(Image.new("RGB", (1, 1), "red"), "unreadable", str(error))


def augmented_tiles(source: Source, count: int, seed: int, settings: DataSettings) -> Iterator[Tile]:
    """Made by the code that trains, from the crop to erasing and mixing."""
    views, device, size = build_views(settings), DeviceAugment(settings, torch.device("cpu")), min(count, len(source))
    order = SampleOrder(len(source), size, len(source) // size, seed, views.augment.repeats)
    batches = TrainingBatches(source, views, order, Shares(size, 1, size), rank=0)
    for first in range(0, count, size):
        batch = batches[first // size]
        images = device.to_pixels(device.finish(batch.pixels, batch.erasures, batch.partners, batch.mixes))
        for row, (image, mix) in enumerate(zip(images[: count - first], batch.mixes, strict=False)):
            own, other = (source.classes[batch.labels[each]] for each in (row, batch.partners[row]))
            caption = f"{1 - mix.taken:.0%} {own}, {other}" if mix.taken else own
            pixels = np.array(image.expand(3, -1, -1).permute(1, 2, 0).numpy())
            yield Tile(Image.fromarray(pixels), caption, source.name_of(batch.indices[row]))


def sheet_of(tiles: list[Tile]) -> Image.Image:
    columns = min(len(tiles), math.ceil(math.sqrt(2 * len(tiles))))
    width, height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), _PAPER)
    font = ImageFont.load_default(12)
    for number, (image, caption, _) in enumerate(tiles):
        cell = Image.new("RGB", (_TILE, _TILE + _CAPTION), _PAPER)
        scale = _TILE / max(image.size)
        size = [max(1, round(side * scale)) for side in image.size]
        fitted = image.resize((size[0], size[1]), Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC)
        cell.paste(ImageOps.pad(fitted.convert("RGB"), (_TILE, _TILE), color=_PAPER))
        # The built-in font has Latin letters only. The number leads to the line that the command prints.
        text = f"{number + 1}. {caption[:80].encode('ascii', 'replace').decode()}"
        ImageDraw.Draw(cell).text((0, _TILE + 2), text, "black", font)
        sheet.paste(cell, (_GAP + number % columns * width, _GAP + number // columns * height))
    return sheet
