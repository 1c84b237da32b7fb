"""Normalises, erases and mixes a uint8 batch on the device that trains."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pretrain.augment.edits import NOISE_STARTS, Erasure, Mix
from pretrain.settings.data import DataSettings

_CACHE_BYTES = 1 << 20


def send(values: Sequence[float] | np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copy host values to the device without waiting for the work that it has queued."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _empty(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """NumPy asks the kernel for huge pages, which are much quicker to touch for the first time."""
    return torch.from_numpy(np.empty(shape, np.float32)) if device.type == "cpu" else torch.empty(shape, device=device)


class DeviceAugment:
    def __init__(self, settings: DataSettings, device: torch.device) -> None:
        self.device = device
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (settings.mean, settings.std))
        self.gain, self.shift = (1 / (255 * std)).to(device), (-mean / std).to(device)
        self.noise = None
        if settings.augment.erase_mode == "noise" and settings.augment.in_effect().erase_prob:
            # Stretches of one table make the noise the same on every device and layout.
            length = NOISE_STARTS + settings.channels * settings.image_size**2
            self.noise = torch.randn(length, generator=torch.Generator().manual_seed(0)).to(device)

    def finish(
        self, pixels: Tensor, erasures: Sequence[Erasure | None], partners: Sequence[int], mixes: Sequence[Mix]
    ) -> Tensor:
        """Normalise, erase and mix. A GPU takes all rows at once; a CPU, the few that stay in its cache."""
        pixels = pixels.to(self.device, non_blocking=True)
        finished = _empty((len(mixes), self.gain.shape[1], *pixels.shape[2:]), self.device)
        at_once = 2 * max(1, _CACHE_BYTES // finished[0].nbytes) if self.device.type == "cpu" else len(mixes)
        for first in range(0, len(mixes), at_once):
            part = slice(first, first + at_once)
            rows = {row: at for at, row in enumerate(dict.fromkeys([*range(len(mixes))[part], *partners[part]]))}
            images = self.normalise(pixels.index_select(0, send(list(rows), torch.int64, self.device)))
            self.erase(images, [erasures[row] for row in rows])
            self._mix(images, [rows[partner] for partner in partners[part]], mixes[part], finished[part])
        return finished

    def normalise(self, pixels: Tensor) -> Tensor:
        """From uint8 (batch, channels, height, width). Grey images get the model's channels only here."""
        shape = (len(pixels), self.gain.shape[1], *pixels.shape[2:])
        images = torch.empty(shape, device=self.device)
        images.copy_(pixels.to(self.device, non_blocking=True))
        return images.mul_(self.gain).add_(self.shift)

    def erase(self, images: Tensor, erasures: Sequence[Erasure | None]) -> None:
        for row, erasure in enumerate(erasures):
            if erasure is None:
                continue
            erased = images[row, :, *erasure.box.slices]
            if self.noise is None:
                erased.zero_()
            else:
                erased.copy_(self.noise.narrow(0, erasure.noise_start, erased.numel()).view(erased.shape))

    def targets(self, labels: np.ndarray, partners: Sequence[int], mixes: Sequence[Mix], classes: int) -> Tensor:
        """Class probabilities, (batch, classes)."""
        pairs = send(np.stack([labels[: len(mixes)], labels[list(partners)]], axis=1), torch.int64, self.device)
        shares = send(np.array([(1 - mix.taken, mix.taken) for mix in mixes]), torch.float32, self.device)
        return torch.zeros(len(mixes), classes, device=self.device).scatter_add_(1, pairs, shares)

    def to_pixels(self, images: Tensor) -> Tensor:
        """Undo the normalisation, to show a batch."""
        return ((images - self.shift) / self.gain).round().clamp(0, 255).to(torch.uint8)

    def _mix(self, images: Tensor, partners: Sequence[int], mixes: Sequence[Mix], mixed: Tensor) -> None:
        """One image for each mix. Rows past those are only there as partners."""
        own = images[: len(mixes)]
        blended = [0.0 if mix.box else mix.taken for mix in mixes]
        if any(blended):
            torch.index_select(images, 0, send(partners, torch.int64, self.device), out=mixed)
            torch.lerp(own, mixed, send(blended, torch.float32, self.device).view(-1, 1, 1, 1), out=mixed)
        else:
            mixed.copy_(own)
        for row, (partner, mix) in enumerate(zip(partners, mixes, strict=True)):
            if mix.box:
                mixed[row, :, *mix.box.slices] = images[partner, :, *mix.box.slices]
