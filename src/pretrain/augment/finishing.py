"""Normalises, erases and mixes a batch: in one pass on a CPU, and in a few large kernels on a GPU."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import float32, int64, uint8
from torch import Tensor

from pretrain.augment.edits import Erasure, Mix
from pretrain.compiled import array, inlined, late_kernel

_NO_BOX = (0, 0, 0, 0)


class Edits(NamedTuple):
    erased: np.ndarray
    """For each row of the pixels: a box, and where its noise starts."""
    mixed: np.ndarray
    """For each finished image: the box that shows its partner, and the partner's row."""
    blended: np.ndarray
    """For each finished image: the partner's share outside that box."""

    @classmethod
    def of(cls, erasures: Sequence[Erasure | None], partners: Sequence[int], mixes: Sequence[Mix]) -> "Edits":
        erased = [(*each.box, each.noise_start) if each else (*_NO_BOX, 0) for each in erasures]
        mixed = [(*(mix.box or _NO_BOX), partner) for mix, partner in zip(mixes, partners, strict=True)]
        blended = [0.0 if mix.box else mix.taken for mix in mixes]
        return cls(np.array(erased, np.int64), np.array(mixed, np.int64), np.array(blended, np.float32))


def finish_in_one_pass(pixels: Tensor, edits: Edits, gain: Tensor, shift: Tensor, noise: Tensor) -> Tensor:
    # NumPy asks the kernel for huge pages, which are much quicker to touch for the first time.
    finished = np.empty((len(edits.mixed), gain.numel(), *pixels.shape[2:]), np.float32)
    _finish(pixels.contiguous().numpy(), *edits, *(each.numpy().ravel() for each in (gain, shift, noise)), finished)
    return torch.from_numpy(finished)


def edit_all_at_once(images: Tensor, edits: Edits, noise: Tensor, send: Callable[[np.ndarray], Tensor]) -> Tensor:
    """Takes normalised images, and spoils them. The number of kernels does not grow with the batch."""
    if len(rows := np.flatnonzero(edits.erased[:, 2])):
        table = send(np.column_stack([edits.erased[rows], rows]))
        top, left, height, width, start, _ = table.T[..., None, None, None]
        inside, down, across = _within(images, top, left, height, width)
        channels = torch.arange(images.shape[1], device=images.device).view(-1, 1, 1)
        places = (start + (channels * height + down) * width + across).clamp_(0, len(noise) - 1)
        images.index_copy_(0, table[:, -1], torch.where(inside, noise[places], images[table[:, -1]]))
    own = images[: len(edits.mixed)]
    if not (edits.blended.any() or edits.mixed[:, 2].any()):
        return own
    table = send(edits.mixed)
    inside, *_ = _within(images, *table.T[:4, :, None, None, None])
    return own.lerp_(images[table[:, -1]], torch.where(inside, 1.0, send(edits.blended).view(-1, 1, 1, 1)))


def _within(images: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which pixels lie in each box, and their places in it."""
    down = torch.arange(images.shape[2], device=images.device).view(-1, 1) - top
    across = torch.arange(images.shape[3], device=images.device) - left
    return ((down >= 0) & (down < height)) & ((across >= 0) & (across < width)), down, across


@inlined
def _line(
    pixels: np.ndarray,
    erased: np.ndarray,
    channel: int,
    y: int,
    gain: float,
    shift: float,
    noise: np.ndarray,
    out: np.ndarray,
) -> None:
    """One line of one channel of an image, normalised and erased."""
    levels = pixels[channel % len(pixels), y]
    for x in range(len(out)):
        out[x] = np.float32(levels[x]) * gain + shift
    top, left, height, width, start = erased[0], erased[1], erased[2], erased[3], erased[4]
    if top <= y < top + height:
        fill, box = noise[start + (channel * height + y - top) * width :], out[left : left + width]
        for x in range(len(box)):
            box[x] = fill[x]


@late_kernel(array(uint8, 4), *[array(int64, 2)] * 2, *[array(float32, 1)] * 4, array(float32, 4, writable=True))
def _finish(
    pixels: np.ndarray,
    erased: np.ndarray,
    mixed: np.ndarray,
    blended: np.ndarray,
    gain: np.ndarray,
    shift: np.ndarray,
    noise: np.ndarray,
    finished: np.ndarray,
) -> None:
    theirs = np.empty(finished.shape[3], np.float32)
    for row in range(len(finished)):
        top, left, height, width, partner = mixed[row, 0], mixed[row, 1], mixed[row, 2], mixed[row, 3], mixed[row, 4]
        share = blended[row]
        for channel in range(finished.shape[1]):
            for y in range(finished.shape[2]):
                out = finished[row, channel, y]
                _line(pixels[row], erased[row], channel, y, gain[channel], shift[channel], noise, out)
                if share or top <= y < top + height:
                    _line(pixels[partner], erased[partner], channel, y, gain[channel], shift[channel], noise, theirs)
                    if share:
                        for x in range(len(out)):
                            out[x] += share * (theirs[x] - out[x])
                    else:
                        box, shown = out[left : left + width], theirs[left:]
                        for x in range(len(box)):
                            box[x] = shown[x]
