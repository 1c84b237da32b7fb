"""A frozen network that sees the student's images, in its own size and normalisation."""

import re
import zlib
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pretrain.errors import InputError, some_of
from pretrain.models.cost import measure_cost
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.network import features, network_for
from pretrain.models.tokens import feature_map
from pretrain.models.weights.inherited import settings_from
from pretrain.models.weights.loading import load_weights
from pretrain.models.weights.opening import weights_of
from pretrain.settings.data import AUTO, DataSettings
from pretrain.settings.keys import setting_of
from pretrain.settings.layers import layer_of
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import FOR_TRAINING, Settings

_SETTINGS = "objective.teacher_settings"
_OF_A_TEACHER = (*FOR_TRAINING, "model.init_from_step", "model.init_from_ema", "model.init_from_part")


class Features(NamedTuple):
    pooled: Tensor
    """(images, width): the class token, or what stands for it."""
    map: Tensor | None
    """(images, rows, columns, width), if the network has one."""

    @classmethod
    def of(cls, network: Any, images: Tensor) -> "Features":
        if not (hasattr(network, "forward_features") and hasattr(network, "forward_head")):
            return cls(features(network, images), None)
        output = network.forward_features(images)
        return cls(network.forward_head(output, pre_logits=True).flatten(1), feature_map(network, output, images))


class Teacher(nn.Module):
    """Checkpoints leave it out. A run stores its `fingerprint`, and does not resume with another."""

    gain: Tensor
    shift: Tensor

    def __init__(self, network: nn.Module, own: DataSettings, student: DataSettings, weights: StoredWeights) -> None:
        super().__init__()
        self.network, self.size, self.channels = network.requires_grad_(False), own.sides, own.channels
        self.origin, self.notes = weights.origin, list[str]()
        mean, std, own_mean, own_std = (
            torch.tensor(each).view(-1, 1, 1) for each in (*student.normalisation, *own.normalisation)
        )
        self.register_buffer("gain", std / own_std, persistent=False)
        self.register_buffer("shift", (mean - own_mean) / own_std, persistent=False)
        crc = zlib.crc32(ascii((own.image_size, own.mean, own.std)).encode())
        for name in sorted(weights.tensors):  # as stored, since resizing may round otherwise on another machine
            crc = zlib.crc32(weights.tensors[name].detach().flatten().view(torch.uint8).numpy(), crc)  # type: ignore[arg-type]
        self.fingerprint = f"{crc:08x}"
        self.register_state_dict_post_hook(_leave_out)
        self.register_load_state_dict_pre_hook(_keep_own)
        self.eval()

    @torch.no_grad()
    def forward(self, images: Tensor) -> Features:
        images = torch.addcmul(self.shift, images, self.gain)
        if images.shape[1] > self.channels:
            images = images.mean(1, keepdim=True)
        if images.shape[2:] != self.size:
            shrinks = self.size[0] < images.shape[2] or self.size[1] < images.shape[3]
            images = F.interpolate(images, self.size, mode="bicubic", antialias=shrinks)
        return Features.of(self.network, images.contiguous(memory_format=torch.channels_last))

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def teacher_of(objective: nn.Module) -> Teacher | None:
    return next((each for each in objective.modules() if isinstance(each, Teacher)), None)


def open_teacher(settings: Settings) -> Teacher:
    """As `predict --predict.features` would open it, with objective.teacher_settings for its flags."""
    chosen, data = settings.objective, settings.data
    if not chosen.teacher:
        raise InputError(
            f"{chosen.title} needs objective.teacher: a run folder, a file, or a model on the hub such as "
            "hf-hub:facebook/dinov2-small."
        )
    layer = layer_of(chosen.teacher_settings, _SETTINGS)
    if others := [each.key for each in layer if setting_of(each.key) not in _OF_A_TEACHER]:
        raise InputError(f"{_SETTINGS} cannot have {some_of(others)}. It takes {', '.join(_OF_A_TEACHER)}.")
    if any(each.value == AUTO for each in layer):
        raise InputError(f"{_SETTINGS} cannot have auto, since it says how the teacher was trained. Give numbers.")
    given = resolve([layer, layer_of({"model.init_from": chosen.teacher}, "objective.teacher")])
    try:
        weights = weights_of(given.settings.model)
        own, notes = settings_from(weights, FOR_TRAINING, given)
        if (own.data.value_range, own.data.channels) != (data.value_range, data.channels) and (
            own.data.value_range or data.value_range
        ):
            own = replace(own, data=replace(own.data, mean=data.mean, std=data.std))
            notes.append("it was trained on another range of pixel values, so it gets the student's normalisation")
        notes += load_weights(network := network_for(own, 0), weights, None)
        measure_cost(network, own.data.channels, own.data.image_size)
    except InputError as error:
        raise InputError(f"objective.teacher: {_in_its_keys(str(error)).removeprefix('objective.teacher: ')}") from None
    teacher = Teacher(network, own.data, settings.data, weights)
    teacher.notes = [re.sub(r"^(warning: )?", r"\1the teacher: ", note) for note in notes]
    return teacher


def _in_its_keys(message: str) -> str:
    message = re.sub(r"model\.init_from\b", "objective.teacher", message)
    return re.sub(r"(?<![\w/.])(model\.(arch|qk_norm|init_from_)|data\.image_size)", rf"{_SETTINGS}.\1", message)


def _leave_out(teacher: Teacher, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in [name for name in state if name.startswith(prefix)]:
        del state[name]


def _keep_own(teacher: Teacher, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state.update(teacher.network.state_dict(prefix=f"{prefix}network."))
