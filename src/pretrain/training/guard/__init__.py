"""Notices a NaN or a divergence, replays it to find the cause, and cures it."""

from pretrain.errors import DivergedError
from pretrain.training.device.precision import SkippingPrecision
from pretrain.training.guard.standalone import NanGuard

__all__ = ["DivergedError", "NanGuard", "SkippingPrecision"]
