"""Builds the model that weights say they are without its values, so that a small file cannot ask for all the memory."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_buffer_registration_hook as on_buffer
from torch.nn.modules.module import register_module_parameter_registration_hook as on_parameter

from pretrain.errors import InputError
from pretrain.models.build import FROM_ELSEWHERE, build_network
from pretrain.models.formats.stored import MISREADINGS, StoredWeights

# timm makes lists as long as some of its arguments before it makes any tensor.
_MOST_ARGUMENTS, _LARGEST_ARGUMENT = 256, 32_768
_LARGEST_IMAGE = 2048
# Beyond twice what is stored: room for tables that are resized or derived.
_SPARE_NUMBERS, _SPARE_TENSORS = 1 << 27, 1000


class _TooLarge(BaseException):
    """Not an Exception, which would be taken for timm's refusal of its arguments."""


def outline_of(weights: StoredWeights, settings: dict[str, Any]) -> nn.Module | None:
    """Refuses a model that is far larger than the weights. None if it cannot be built so, as a few cannot."""
    size, arguments = settings.get("data.image_size"), settings.get("model.arch_kwargs", {})
    if max(_numbers_in(size), default=0) > _LARGEST_IMAGE and size == weights.settings.get("data.image_size"):
        raise InputError(f"{weights.origin} asks for images of over {_LARGEST_IMAGE:,} px. Lower data.image_size.")
    if not isinstance(settings.get("model.arch"), str):  # only the user names a class
        return None
    numbers = 2 * sum(each.numel() for each in weights.tensors.values() if isinstance(each, Tensor)) + _SPARE_NUMBERS
    tensors = 2 * len(weights.tensors) + _SPARE_TENSORS

    def count(module: nn.Module, name: str, tensor: Tensor | None) -> None:
        nonlocal numbers, tensors
        if tensor is not None and name != "attn_mask":  # Swin's grows with the image, and is less than one activation
            numbers, tensors = numbers - tensor.numel(), tensors - 1
        if min(numbers, tensors) < 0:
            raise _TooLarge

    try:
        for place, number in enumerate(_numbers_in(arguments)):
            if place >= _MOST_ARGUMENTS or abs(number) > _LARGEST_ARGUMENT:
                raise _TooLarge
        with suppress(InputError, *MISREADINGS), on_parameter(count), on_buffer(count), torch.device("meta"):
            arguments = {name: value for name, value in arguments.items() if name not in FROM_ELSEWHERE}
            return build_network(settings["model.arch"], arguments, weights.head_size or 1, size or 224, 3)
    except _TooLarge:
        raise InputError(
            f"{weights.origin} does not fit this model: {settings['model.arch']} with these arguments is far larger. "
            "Set model.arch and model.arch_kwargs to those of the weights."
        ) from None
    return None


def _numbers_in(arguments: Any) -> Iterator[float]:
    waiting = [arguments]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, int | float):
            yield value
