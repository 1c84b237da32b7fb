"""What the workers make: one rank's batches, each a pure function of its number."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from pretrain.augment.boxes import Erasure, Mix, draw_erasure, draw_mix
from pretrain.augment.views import MAIN, Picture, Views
from pretrain.data.balance import BalancedOrder
from pretrain.data.cache import as_if_just_decoded
from pretrain.data.depth import picture_for
from pretrain.data.order import SampleOrder, Shares, partner_of
from pretrain.data.source import Source
from pretrain.data.sources.image_files import when_present
from pretrain.draws import draws_for, seed_for
from pretrain.errors import InputError, UnreadableImageError

_MOST_SUBSTITUTES = 50

Skipped = Sequence[tuple[int, int]]
"""Stretches of data that a run leaves out: from which step on, and how many steps' worth."""


@dataclass(frozen=True)
class Images:
    pixels: Tensor
    """uint8, (images, channels, height, width), with one channel if all are grey. With a range, float32."""
    labels: np.ndarray
    views: dict[str, Tensor | np.ndarray] = field(default_factory=dict, kw_only=True)
    """The other views: images as in `pixels`, and the rest as arrays."""
    unreadable: dict[int, str] = field(default_factory=dict, kw_only=True)
    """By index in the source: the name, and the cause."""

    def pin_memory(self) -> Self:
        views = {name: view.pin_memory() if isinstance(view, Tensor) else view for name, view in self.views.items()}
        return replace(self, pixels=self.pixels.pin_memory(), views=views)


@dataclass(frozen=True)
class EvaluationImages(Images):
    places: np.ndarray
    """In the source. Empty if the one image is only there so that every rank has a batch."""


@dataclass(frozen=True)
class TrainingImages(Images):
    """The rows of the micro-batch, then any mix partners that belong to another micro-batch."""

    indices: np.ndarray
    erasures: list[Erasure | None]
    partners: list[int]
    mixes: list[Mix]
    loss_weight: float


class SmallerImages(NamedTuple):
    """A stage of progressive resizing. More of its images fit into a micro-batch."""

    steps: int
    views: Views
    shares: Shares


@dataclass(frozen=True)
class TrainingBatches:
    source: Source
    views: Views
    order: SampleOrder
    shares: Shares
    rank: int
    skipped: Skipped = ()
    balanced: BalancedOrder | None = None
    label_columns: int = 0
    """With several labels an image, the number of classes."""
    smaller: Sequence[SmallerImages] = ()
    """They come first."""

    def first_of(self, step: int) -> int:
        """The number of that step's first micro-batch."""
        number = 0
        for stage in self.smaller:
            number, step = number + min(step, stage.steps) * stage.shares.accumulation, max(0, step - stage.steps)
        return number + step * self.shares.accumulation

    def __getitem__(self, number: int) -> TrainingImages:
        since = 0
        for steps, views, shares in self.smaller:
            if number < steps * shares.accumulation:
                return self._made(since * shares.accumulation + number, views, shares)
            since, number = since + steps, number - steps * shares.accumulation
        return self._made(since * self.shares.accumulation + number, self.views, self.shares)

    def _made(self, number: int, views: Views, shares: Shares) -> TrainingImages:
        """`number` counts as if the whole run had these shares."""
        step, micro_batch = divmod(number, shares.accumulation)
        step += sum(length for since, length in self.skipped if step >= since)
        augment, size, seed = views.augment, views.settings.image_size, self.order.seed
        share = shares.positions(self.rank, micro_batch)
        own = list(share) or [0]
        partners = [partner_of(position, self.order.batch_size) for position in own] if augment.mixes else own
        rows = {position: row for row, position in enumerate(dict.fromkeys(own + partners))}
        indices = (self.balanced or self.order).indices(step, np.array(list(rows)))
        if len(to_read := self.source.node_cache.lacking(indices) if self.source.node_cache else indices):
            self.source.read_ahead(to_read)
        unreadable: dict[int, str] = {}
        # Repeats alternate between two images.
        read = functools.lru_cache(maxsize=2)(functools.partial(self._readable, step, unreadable))
        images, erasures = [], []
        for row, position in enumerate(rows):
            indices[row], picture = read(int(indices[row]))
            draws = draws_for("image", seed, step, position)
            images.append(views.named(picture, draws))
            erasures.append(draw_erasure(augment, size, draws))
        pairs = {position // 2 for position in own} if augment.mixes else ()
        mixes = {pair: draw_mix(augment, size, draws_for("mix", seed, step, pair)) for pair in pairs}
        return TrainingImages(
            pixels=_stacked([each[MAIN] for each in images]),
            views=_other_views(views, images[: len(own)]),
            labels=_labels_of(self.source, indices.tolist(), self.label_columns, int),
            indices=indices,
            erasures=erasures,
            partners=[rows[partner] for partner in partners],
            mixes=[mixes.get(position // 2, Mix()) for position in own],
            loss_weight=shares.loss_weight if share else 0.0,
            unreadable=unreadable,
        )

    def _readable(self, step: int, unreadable: dict[int, str], wanted: int) -> tuple[int, Picture]:
        """That image or its substitute, which is the same on every layout and after a resume."""
        index = wanted
        for turn in range(_MOST_SUBSTITUTES):
            try:
                return index, _picture(self.source, self.views, index)
            except UnreadableImageError as error:
                unreadable[index] = str(error)
            index = seed_for("substitute", self.order.seed, step, wanted, turn) % len(self.source)
        raise InputError(
            f"{_MOST_SUBSTITUTES} random images of data.train in a row were unreadable, such as {unreadable[wanted]}. "
            "`pretrain data check` lists them all."
        )


@dataclass(frozen=True)
class _BatchesInOrder:
    """Batches are cut first and dealt to the ranks in turn, so they are the same on any number of ranks."""

    source: Source
    views: Views
    batch_size: int
    samples: int
    """How many of the source's samples count."""
    rank: int
    ranks: int

    def __len__(self) -> int:
        return -(-self.samples // (self.batch_size * self.ranks))

    def indices(self, number: int) -> range:
        first = (number * self.ranks + self.rank) * self.batch_size
        return range(first, min(first + self.batch_size, self.samples))


@dataclass(frozen=True)
class EvaluationBatches(_BatchesInOrder):
    to_model_label: np.ndarray
    label_columns: int = 0

    def __getitem__(self, number: int) -> EvaluationImages:
        images, places, unreadable = [], [], {}
        for index in self.indices(number):
            draws = draws_for("validation", index) if self.views.validates_randomly else None
            try:
                images.append(self.views.named(_picture(self.source, self.views, index), draws))
                places.append(index)
            except UnreadableImageError as error:
                unreadable[index] = str(error)
        images = images or [self.views.blank]
        pixels = _stacked([each[MAIN] for each in images])
        labels = _labels_of(self.source, places, self.label_columns, self.to_model_label.item)
        return EvaluationImages(
            pixels, labels, np.array(places), views=_other_views(self.views, images), unreadable=unreadable
        )


class PredictionBatches(_BatchesInOrder):
    def __getitem__(self, number: int) -> Images:
        """Its `labels` are the images' places in their source. An unreadable image is black."""
        indices, settings, unreadable = self.indices(number), self.views.settings, {}
        dtype = np.float32 if self.views.is_deep else np.uint8
        pixels = np.zeros((len(indices), settings.channels, *settings.sides), dtype)
        for planes, index in zip(pixels, indices, strict=True):
            try:
                view = self.views.central(picture_for(settings, self.source, index))
                planes[:] = np.atleast_3d(view).transpose(2, 0, 1)
            except UnreadableImageError as error:
                unreadable[index] = str(error)
        return Images(torch.from_numpy(pixels), np.array(indices, np.int64), unreadable=unreadable)


def blank_images_of(views: Views, count: int, label_columns: int = 0) -> TrainingImages:
    """For trying a model out."""
    images, rows = [views.blank] * count, np.zeros(count, np.int64)
    return TrainingImages(
        pixels=_stacked([views.blank[MAIN]] * count),
        views=_other_views(views, images),
        labels=np.zeros((count, label_columns), np.uint8) if label_columns else rows,
        indices=rows,
        erasures=[None] * count,
        partners=list(range(count)),
        mixes=[Mix()] * count,
        loss_weight=1.0,
    )


def _labels_of(source: Source, indices: list[int], columns: int, to_model: Callable[[int], int]) -> np.ndarray:
    if not columns:
        return np.array([to_model(source.label(index)) for index in indices] or [0])
    labels = np.zeros((len(indices) or 1, columns), np.uint8)
    for row, index in enumerate(indices):
        labels[row, [*map(to_model, source.label_set(index))]] = 1
    return labels


def _picture(source: Source, views: Views, index: int) -> Picture:
    picture = when_present(source, functools.partial(picture_for, views.settings, source), index)
    if source.node_cache and not type(views).__module__.startswith("pretrain."):
        return as_if_just_decoded(picture, source, index, views.settings.value_range is not None)
    return picture


def _other_views(maker: Views, images: list[dict[str, np.ndarray]]) -> dict[str, Tensor | np.ndarray]:
    stacks: dict[str, Tensor | np.ndarray] = {}
    for name in dict.fromkeys(name for each in images for name in each if name != MAIN):
        views = [np.asarray(each[name]) for each in images if name in each]
        are_images = all(map(maker.is_image, views))
        if len(views) < len(images) or len({view.shape[: 2 if are_images else None] for view in views}) > 1:
            raise InputError(f"data.views must return the view {name} for every image, and always in the same shape.")
        stacks[name] = _stacked(views) if are_images else np.stack(views)
    return stacks


def _stacked(images: list[np.ndarray]) -> Tensor:
    channels = max(image.shape[2] if image.ndim == 3 else 1 for image in images)
    shape, is_deep = (len(images), channels, *images[0].shape[:2]), images[0].dtype != np.uint8
    dtype = torch.float32 if is_deep else torch.uint8
    if get_worker_info():  # straight into shared memory, which spares the loader a copy
        storage = torch.UntypedStorage._new_shared(int(np.prod(shape)) * dtype.itemsize)
        stack = torch.empty(0, dtype=dtype).set_(storage).view(shape)
    else:
        stack = torch.empty(shape, dtype=dtype)
    for planes, image in zip(stack.numpy(), images, strict=True):
        if is_deep:
            planes[:] = image.transpose(2, 0, 1)
        elif image.ndim == 3:
            cv2.split(image, list(planes))
        else:
            planes[:] = image
    return stack
