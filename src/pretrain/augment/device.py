"""Takes a batch of pixels to the device that trains, and makes the model's input and targets there."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numba import float32, int64, uint8
from torch import Tensor

from pretrain.augment.boxes import NOISE_STARTS, Erasure, Mix
from pretrain.augment.deep import levels_of
from pretrain.host.accelerator import Uploader, send
from pretrain.host.jit import array, inlined, late_kernel
from pretrain.settings.data import DataSettings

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


class DeviceAugment:
    def __init__(self, settings: DataSettings, device: torch.device, channels_last: bool = False) -> None:
        self.device = device
        self.memory_format = torch.channels_last if channels_last else torch.contiguous_format
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in settings.normalisation)
        self.is_deep = settings.value_range is not None
        self.gain, self.shift = (1 / (std if self.is_deep else 255 * std)).to(device), (-mean / std).to(device)
        # Stretches of one table make the noise the same on every device and layout.
        noise = torch.zeros(NOISE_STARTS + settings.channels * math.prod(settings.sides))
        if settings.augment.erase_mode == "noise" and settings.augment.in_effect().erase_prob:
            noise.normal_(generator=torch.Generator().manual_seed(0))
        self.noise = noise.to(device)
        self._upload = Uploader(device)
        self._unused: deque[np.ndarray] = deque(maxlen=1)

    def finish(
        self, pixels: Tensor, erasures: Sequence[Erasure | None], partners: Sequence[int], mixes: Sequence[Mix]
    ) -> Tensor:
        """Normalise, erase and mix: one image for each mix. Rows past those are only there as partners."""
        edits = Edits.of(erasures, partners, mixes)
        if self.device.type == "cpu" and not self.is_deep:
            images = self._finish_in_one_pass(pixels, edits)
        else:
            images = edit_all_at_once(self.normalise(pixels), edits, self.noise)
        return images.contiguous(memory_format=self.memory_format)

    def _finish_in_one_pass(self, pixels: Tensor, edits: Edits) -> Tensor:
        """On a CPU, torch's operations take nine times as long, and longer than decoding the images does."""
        finished = self._room_for((len(edits.mixed), self.gain.numel(), *pixels.shape[2:]))
        gain, shift, noise = (each.numpy().ravel() for each in (self.gain, self.shift, self.noise))
        _finish(pixels.contiguous().numpy(), *edits, gain, shift, noise, finished)
        return torch.from_numpy(finished)

    def _room_for(self, shape: tuple[int, ...]) -> np.ndarray:
        """That of a batch which nobody has any more. Touching new memory takes longer than filling it."""
        room = self._unused.pop() if self._unused else None
        room = np.empty(shape, np.float32) if room is None or room.shape != shape else room
        lent = room.view()  # which a tensor keeps alive, and so does each view of that tensor
        weakref.finalize(lent, self._unused.append, room)
        return lent

    def normalise(self, pixels: Tensor) -> Tensor:
        """From (batch, channels, height, width). Grey images get the model's channels only here."""
        shape = (len(pixels), self.gain.shape[1], *pixels.shape[2:])
        images = torch.empty(shape, device=self.device, memory_format=self.memory_format)
        return torch.addcmul(self.shift, self._upload(pixels), self.gain, out=images)

    def view(self, stack: Tensor | np.ndarray) -> Tensor:
        """One of the other views."""
        if isinstance(stack, Tensor):
            return self.normalise(stack)
        return send(stack, torch.float32 if stack.dtype == np.float64 else None, self.device)

    def targets(self, pairs: Tensor, mixes: Sequence[Mix], classes: int) -> Tensor:
        """From the labels of each image and its partner to class probabilities, (batch, classes)."""
        shares = send(np.array([(1 - mix.taken, mix.taken) for mix in mixes]), torch.float32, self.device)
        if pairs.ndim == 3:  # several labels an image
            return (pairs * shares[..., None]).sum(1)
        return torch.zeros(len(mixes), classes, device=self.device).scatter_add_(1, pairs, shares)

    def to_pixels(self, images: Tensor) -> Tensor:
        """Undo the normalisation, to show a batch: uint8, with one channel or three."""
        if self.is_deep:
            levels = levels_of(images[:, :3].permute(0, 2, 3, 1).float().cpu().numpy())
            return torch.from_numpy(levels.reshape(*levels.shape[:3], -1)).permute(0, 3, 1, 2)
        return ((images - self.shift) / self.gain).round().clamp(0, 255).to(torch.uint8)


def edit_all_at_once(images: Tensor, edits: Edits, noise: Tensor) -> Tensor:
    """Takes normalised images, and spoils them. The number of kernels does not grow with the batch."""
    to_device = partial(send, dtype=None, device=images.device)
    if len(rows := np.flatnonzero(edits.erased[:, 2])):
        table = to_device(np.column_stack([edits.erased[rows], rows]))
        top, left, height, width, start, _ = table.T[..., None, None, None]
        inside, down, across = _within(images, top, left, height, width)
        channels = torch.arange(images.shape[1], device=images.device).view(-1, 1, 1)
        places = (start + (channels * height + down) * width + across).clamp_(0, len(noise) - 1)
        images.index_copy_(0, table[:, -1], torch.where(inside, noise[places], images[table[:, -1]]))
    own = images[: len(edits.mixed)]
    if not (edits.blended.any() or edits.mixed[:, 2].any()):
        return own
    table = to_device(edits.mixed)
    inside, *_ = _within(images, *table.T[:4, :, None, None, None])
    return own.lerp_(images[table[:, -1]], torch.where(inside, 1.0, to_device(edits.blended).view(-1, 1, 1, 1)))


def _within(images: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which pixels lie in each box, and their places in it."""
    down = torch.arange(images.shape[2], device=images.device).view(-1, 1) - top
    across = torch.arange(images.shape[3], device=images.device) - left
    return ((down >= 0) & (down < height)) & ((across >= 0) & (across < width)), down, across


@inlined
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Assigning to a slice does not vectorise."""
    for at in range(len(source)):
        target[at] = source[at]


@inlined
def _plane(
    pixels: np.ndarray, erased: np.ndarray, channel: int, gain: float, shift: float, noise: np.ndarray, out: np.ndarray
) -> None:
    """One channel of an image, normalised and erased, as one long line."""
    levels = pixels[channel % len(pixels)].reshape(-1)
    for at in range(len(out)):
        out[at] = np.float32(levels[at]) * gain + shift
    top, left, height, width, start = erased[0], erased[1], erased[2], erased[3], erased[4]
    for y in range(height):
        _copy(noise[start + (channel * height + y) * width :][:width], out[(top + y) * pixels.shape[2] + left :])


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
    pitch = finished.shape[3]
    theirs = np.empty(finished.shape[2] * pitch, np.float32)
    for row in range(len(finished)):
        top, left, height, width, partner = mixed[row, 0], mixed[row, 1], mixed[row, 2], mixed[row, 3], mixed[row, 4]
        share = blended[row]
        for channel in range(finished.shape[1]):
            out = finished[row, channel].reshape(-1)
            _plane(pixels[row], erased[row], channel, gain[channel], shift[channel], noise, out)
            if share or height:
                _plane(pixels[partner], erased[partner], channel, gain[channel], shift[channel], noise, theirs)
            if share:
                for at in range(len(out)):
                    out[at] += share * (theirs[at] - out[at])
            for at in range(top * pitch + left, (top + height) * pitch, pitch):
                _copy(theirs[at : at + width], out[at:])
