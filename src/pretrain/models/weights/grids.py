"""Resamples position embeddings and bias tables to or from images that are not square.

timm takes a stored grid for a square, and one with as many places as the model's for the model's own.
"""

import warnings
from math import isqrt
from typing import Any

from timm.layers import resample_abs_pos_embed, resize_rel_pos_bias_table

from pretrain.models.formats.stored import StoredWeights, Tensors
from pretrain.models.weights.outline import outline_of
from pretrain.settings.data import sides_of

_TABLE = ".relative_position_bias_table"


def regridded(network: Any, weights: StoredWeights, stored: Tensors) -> tuple[Tensors, list[str]]:
    """Those of the tensors that timm cannot be left to fit, and what was done."""
    height, width = sides_of(weights.settings.get("data.image_size") or 1)
    before = outline_of(weights, weights.settings) if height != width else None
    with warnings.catch_warnings(action="ignore"):  # of timm's own indexing
        fitted, done = _tables(network, before, stored) if before else {}, []
    new, positions = _grid_of(network), stored.get("pos_embed")
    if new and positions is not None and positions.ndim == 3 and getattr(network, "pos_embed", None) is not None:
        old = _grid_of(before) or (isqrt(positions.shape[1]),) * 2
        prefix = positions.shape[1] - old[0] * old[1]
        # Weights that do not state their size may be of this very grid.
        is_plausible = prefix >= 0 and (before or prefix <= getattr(network, "num_prefix_tokens", 0))
        is_own = (
            not before and positions.shape == network.pos_embed.shape and isqrt(new[0] * new[1]) ** 2 != new[0] * new[1]
        )
        if (old[0] != old[1] or new[0] != new[1]) and is_plausible and not is_own:
            fitted["pos_embed"] = resample_abs_pos_embed(
                positions.float(), list(new), list(old), prefix, antialias=weights.antialias
            )
            done += ["took pos_embed from {} x {} patches to {} x {}".format(*old, *new)] * (old != new)
    return fitted, done


def _grid_of(network: Any) -> tuple[int, ...]:
    return tuple(getattr(getattr(network, "patch_embed", None), "grid_size", None) or ())


def _tables(network: Any, before: Any, stored: Tensors) -> Tensors:
    """A Swin's windows shrink to fit each stage, so they need not be square either."""
    fitted, olds = {}, dict(before.named_modules())
    for name, new in network.named_modules():
        table, old = stored.get(name + _TABLE), olds.get(name)
        if table is None or old is None or not hasattr(new, "window_size"):
            continue
        if table.shape == old.relative_position_bias_table.shape:
            shape = new.relative_position_bias_table.shape
            fitted[name + _TABLE] = resize_rel_pos_bias_table(table.float(), new.window_size, shape, old.window_size)
    return fitted
