"""Measures the value range, mean and std that are `auto`. They follow from the data alone, so all ranks agree."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pretrain.data.depth import at_depth, fits_channels, valid_values
from pretrain.data.parallel import Advance, in_parallel
from pretrain.data.source import Source
from pretrain.data.survey import spread
from pretrain.draws import seed_for
from pretrain.errors import InputError, UnreadableImageError, counted
from pretrain.settings.data import AUTO, MEASURABLE, DataSettings

_MOST_IMAGES = 256
_MOST_VALUES = 200_000_000  # some seconds
_DIGITS = 6
_FAINTEST = 1 / 256
"""A channel of floats that spans less of the common range would lose bits in it, so each then gets its own."""


class _Moments(NamedTuple):
    """Of one image. Each array has a value for each channel, and NaN where that has no data."""

    place: int
    is_wide: bool
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def measured(data: DataSettings, source: Source, key: str) -> tuple[DataSettings, list[str]]:
    """The settings without `auto`, and notes for the plan."""
    if not (names := [name for name in MEASURABLE if getattr(data, name) == AUTO]):
        return data, []
    given = next((len(each) for each in (data.mean, data.std) if each != AUTO), None)
    # One from each stretch, at random: a fixed stride could meet the same kind of image each time.
    stride = max(1, len(source) // _MOST_IMAGES)
    indices = [at + seed_for("measure", at) % stride for at in spread(len(source), _MOST_IMAGES)]
    read = partial(_read, source, key, data.value_range is not None, given)
    # In a fork, or the loader's workers would share what a user's source opens.
    images = in_parallel(read, [indices], f"measuring {key}", len(indices), workers=1)[0]
    channels = _channels(source, key, images, given)
    lows, highs, means, variances = (
        np.ma.masked_invalid([np.broadcast_to(each[part], channels) for each in images]) for part in range(2, 6)
    )
    if len(empty := np.flatnonzero(means.count(0) == 0)):
        raise InputError(f"channel {empty[0] + 1} of {key} is NaN in all sampled images. Save them without it.")
    value_range = data.value_range
    if value_range == AUTO:
        value_range = _range_of(lows.min(0), highs.max(0), any(each.is_wide for each in images))
    low, high = np.array(value_range or (0, 255), float).T
    if np.ndim(low) and len(low) != channels:
        raise InputError(
            f"data.value_range has {len(low)} ranges, but {key} has {counted(channels, 'channel')}. "
            "Give one range, or one for each channel."
        )
    mean, std = (means.mean(0) - low) / (high - low), np.sqrt(variances.mean(0) + means.var(0)) / (high - low)
    if data.mean == AUTO and not all(0 <= each <= 1 for each in _rounded(mean)):
        raise InputError(
            f"{key} has values from {lows.min():g} to {highs.max():g}, and their mean lies outside data.value_range. "
            "Widen it, or set it to auto."
        )
    is_flat = lows.min(0) == highs.max(0)
    values: dict[str, Any] = {"value_range": value_range, "mean": _rounded(mean)}
    values["std"] = _rounded(np.where(is_flat, 1, std))
    notes = [f"measured on {counted(len(images), 'image')} of {key}: {', '.join(f'data.{name}' for name in names)}"]
    notes += [f"warning: channel {at + 1} has one value in all measured images" for at in np.flatnonzero(is_flat)[:3]]
    return replace(data, **{name: values[name] for name in names}), notes


def _read(
    source: Source, key: str, is_deep: bool, channels: int | None, indices: list[int], advance: Advance
) -> list[_Moments]:
    images, values, cause = list[_Moments](), 0, ""
    for index in indices:
        advance(1)
        try:
            pixels = np.atleast_3d((at_depth(source, index, channels) if is_deep else source.picture(index)).whole())
        except UnreadableImageError as error:
            cause = str(error)
            continue
        parts = np.array([_moments(pixels[..., channel]) for channel in range(pixels.shape[2])]).T
        images.append(_Moments(index, pixels.dtype.kind == "f" or pixels.itemsize > 2, *parts))
        if (values := values + pixels.size) > _MOST_VALUES:
            break
    if not images:
        raise InputError(
            f"no sampled image of {key} can be read, such as {cause}. `pretrain data check` lists them all."
        )
    return images


def _moments(plane: np.ndarray) -> list[float]:
    values = valid_values(plane).astype(np.float64)
    return [values.min(), values.max(), values.mean(), values.var()] if values.size else [np.nan] * 4


def _channels(source: Source, key: str, images: list[_Moments], given: int | None) -> int:
    examples = {len(each.mean): each.place for each in images}
    channels = given or max(examples)
    if all(fits_channels(each, channels) for each in examples):
        return channels
    found = ", ".join(f"{count} in {source.name_of(index)}" for count, index in sorted(examples.items())[:3])
    if len(examples) == 1:
        raise InputError(
            f"data.mean or data.std has {given} values, one per channel, but the number of channels is {found}. "
            "Set both to auto."
        )
    raise InputError(f"the images of {key} differ in their number of channels: {found}. Save them all alike.")


def _range_of(lows: np.ndarray, highs: np.ndarray, is_wide: bool) -> tuple:
    def pair(low: float, high: float) -> tuple[float, float]:
        return float(low), float(high if high > low else low + max(1, abs(low)))

    spans = (highs - lows)[highs > lows]
    if is_wide and (spans < _FAINTEST * (highs.max() - lows.min())).any():
        return tuple(map(pair, lows, highs))
    return pair(lows.min(), highs.max())


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{each:.{_DIGITS}g}") for each in values)
