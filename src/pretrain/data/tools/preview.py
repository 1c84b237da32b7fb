"""A sheet of a source's images, as they are or as training sees them."""

import math
from collections.abc import Iterator, Mapping
from itertools import accumulate
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pretrain.augment.deep import shown
from pretrain.data.balance import BalancedOrder, require_balanceable
from pretrain.data.depth import fullest, is_deep, is_valid
from pretrain.data.files.flaws import NEEDS_RANGE
from pretrain.data.order import SampleOrder, shuffled
from pretrain.data.source import Source, class_of
from pretrain.errors import UnreadableImageError

_TILE, _CAPTION, _GAP, _LEAST_WIDTH = 192, 18, 6, 48
_PAPER = (236, 236, 236)


class Tile(NamedTuple):
    image: Image.Image
    caption: str
    origin: str
    others: Mapping[str, Image.Image] = MappingProxyType({})
    """Its other views, by name."""


class Draw(NamedTuple):
    """What decides a run's batches."""

    seed: int
    batch_size: int
    is_balanced: bool = False

    def orders(self, source: Source, repeats: int) -> tuple[SampleOrder, BalancedOrder | None]:
        size = min(self.batch_size, len(source))
        order = SampleOrder(len(source), size, len(source) // size, self.seed, repeats, source.samples_per_block)
        if self.is_balanced:
            require_balanceable(source)
        return order, BalancedOrder.of(order, source) if self.is_balanced else None


def plain_tiles(source: Source, count: int, draw: Draw) -> Iterator[Tile]:
    order, balanced = draw.orders(source, repeats=1)
    if balanced:
        steps, positions = range(-(-count // order.batch_size)), np.arange(min(count, order.batch_size))
        indices = np.concatenate([balanced.indices(step, positions) for step in steps])[:count]
    else:
        indices = np.sort(shuffled(len(source), draw.seed, count))
    for index in indices.tolist():
        caption = class_of(source, index)
        try:
            pixels, flaws = fullest(source, index)
            if is_deep(pixels) or NEEDS_RANGE in flaws:
                pixels = shown(np.where(is_valid(pixels), pixels, np.nan))
            yield Tile(Image.fromarray(pixels), caption, source.name_of(index))
        except UnreadableImageError as error:
            yield Tile(Image.new("RGB", (1, 1), "red"), "unreadable", str(error))


def sheet_of(tiles: list[Tile]) -> Image.Image:
    """An image's views stand in one row, and keep their sizes relative to each other."""
    strips = [_strip(number, tile) for number, tile in enumerate(tiles, 1)]
    width, height = strips[0].width + _GAP * (3 if tiles[0].others else 1), strips[0].height + _GAP
    columns = min(len(tiles), math.ceil(math.sqrt(2 * len(tiles) * _TILE / strips[0].width)))
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), _PAPER)
    for number, strip in enumerate(strips):
        sheet.paste(strip, (_GAP + number % columns * width, _GAP + number // columns * height))
    return sheet


def _strip(number: int, tile: Tile) -> Image.Image:
    # The built-in font has Latin letters only. The number leads to the line that the command prints.
    views = [(f"{number}. {tile.caption[:80]}", tile.image), *tile.others.items()]
    scale = _TILE / max(side for _, image in views for side in image.size)
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC
    widths = [max(_LEAST_WIDTH, round(max(image.size) * scale)) + _GAP for _, image in views]
    strip = Image.new("RGB", (sum(widths) - _GAP, _TILE + _CAPTION), _PAPER)
    for (text, image), left, room in zip(views, accumulate(widths, initial=0), widths, strict=False):
        width, height = (max(1, round(side * scale)) for side in image.size)
        cell = Image.new("RGB", (room - _GAP, strip.height), _PAPER)
        cell.paste(image.resize((width, height), resampling), ((cell.width - width) // 2, (_TILE - height) // 2))
        ImageDraw.Draw(cell).text(
            (0, _TILE + 2), text.encode("ascii", "replace").decode(), "black", ImageFont.load_default(12)
        )
        strip.paste(cell, (left, 0))
    return strip
