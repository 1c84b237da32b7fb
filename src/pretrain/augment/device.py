"""Takes a uint8 batch to the device that trains, and makes the model's input and targets there."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pretrain.accelerator import Uploader, send
from pretrain.augment.edits import NOISE_STARTS, Erasure, Mix
from pretrain.augment.finishing import Edits, edit_all_at_once, finish_in_one_pass
from pretrain.settings.data import DataSettings


class DeviceAugment:
    def __init__(self, settings: DataSettings, device: torch.device, channels_last: bool = False) -> None:
        self.device = device
        self.memory_format = torch.channels_last if channels_last else torch.contiguous_format
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (settings.mean, settings.std))
        self.gain, self.shift = (1 / (255 * std)).to(device), (-mean / std).to(device)
        # Stretches of one table make the noise the same on every device and layout.
        noise = torch.zeros(NOISE_STARTS + settings.channels * settings.image_size**2)
        if settings.augment.erase_mode == "noise" and settings.augment.in_effect().erase_prob:
            noise.normal_(generator=torch.Generator().manual_seed(0))
        self.noise = noise.to(device)
        self._upload = Uploader(device)

    def finish(
        self, pixels: Tensor, erasures: Sequence[Erasure | None], partners: Sequence[int], mixes: Sequence[Mix]
    ) -> Tensor:
        """Normalise, erase and mix: one image for each mix. Rows past those are only there as partners."""
        edits = Edits.of(erasures, partners, mixes)
        if self.device.type == "cpu":
            images = finish_in_one_pass(pixels, edits, self.gain, self.shift, self.noise)
        else:
            to_device = partial(send, dtype=None, device=self.device)
            images = edit_all_at_once(self.normalise(pixels), edits, self.noise, to_device)
        return images.contiguous(memory_format=self.memory_format)

    def normalise(self, pixels: Tensor) -> Tensor:
        """From uint8 (batch, channels, height, width). Grey images get the model's channels only here."""
        shape = (len(pixels), self.gain.shape[1], *pixels.shape[2:])
        images = torch.empty(shape, device=self.device, memory_format=self.memory_format)
        return torch.addcmul(self.shift, self._upload(pixels), self.gain, out=images)

    def targets(self, labels: np.ndarray, partners: Sequence[int], mixes: Sequence[Mix], classes: int) -> Tensor:
        """Class probabilities, (batch, classes)."""
        pairs = send(np.stack([labels[: len(mixes)], labels[list(partners)]], axis=1), torch.int64, self.device)
        shares = send(np.array([(1 - mix.taken, mix.taken) for mix in mixes]), torch.float32, self.device)
        return torch.zeros(len(mixes), classes, device=self.device).scatter_add_(1, pairs, shares)

    def to_pixels(self, images: Tensor) -> Tensor:
        """Undo the normalisation, to show a batch."""
        return ((images - self.shift) / self.gain).round().clamp(0, 255).to(torch.uint8)
