"""Progressive resizing: the smaller sizes at which a run begins."""

from pretrain.errors import InputError
from pretrain.models.sizes import stride_of
from pretrain.settings.data import Sides, in_pixels, sides_of
from pretrain.training.modules import Pretraining

_AUTO_SHARE = 0.5


def smaller_sizes(module: Pretraining) -> list[Sides]:
    """The first, and one half way from there, where the network's stride has room for it."""
    data, strides = module.settings.data, stride_of(module.network)
    if data.start_image_size is None:
        return []
    if not module.views.is_single:
        raise InputError(f"the views of {module.settings.objective.title} are made for one size. Set it to null.")
    if isinstance(data.start_image_size, str):  # auto
        first = _rounded_up([side * _AUTO_SHARE for side in data.sides], strides)
    elif (first := sides_of(data.start_image_size)) != (fitting := _rounded_up(list(first), strides)):
        raise InputError(f"it must be a multiple of the model's {in_pixels(strides)}. Try {in_pixels(fitting)}.")
    middle = _rounded_up([(side + full) / 2 for side, full in zip(first, data.sides, strict=True)], strides)
    return [size for size in dict.fromkeys([first, middle]) if size != data.sides and _fits(size, data.sides)]


def _rounded_up(sides: list[float], strides: Sides) -> Sides:
    height, width = (int(-(-side // stride)) * stride for side, stride in zip(sides, strides, strict=True))
    return height, width


def _fits(size: Sides, within: Sides) -> bool:
    return size[0] <= within[0] and size[1] <= within[1]
