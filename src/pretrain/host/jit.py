"""Compiles kernels with numba, and holds the hash that they draw random numbers from."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numba
import numpy as np
from numba import types

Kernel = Callable[..., Any]
_USUAL: list[Callable[[], Kernel]] = []


def array(dtype: Any, dimensions: int, writable: bool = False) -> Any:
    """The type of a C-contiguous array, for a kernel's signature."""
    return types.Array(dtype, dimensions, "C", readonly=not writable)


def kernel(*argument_types: Any, is_usual: bool = True) -> Callable[[Kernel], Kernel]:
    """Compiled at its first call, since even loading it from numba's cache takes time that a quick command lacks."""

    def compile_later(function: Kernel) -> Kernel:
        compiled = cache(lambda: _compile(function, argument_types))
        _USUAL.extend([compiled] * is_usual)
        return wraps(function)(lambda *arguments: compiled()(*arguments))

    return compile_later


def late_kernel(*argument_types: Any) -> Callable[[Kernel], Kernel]:
    """For code that most runs never use, which `compile_kernels` leaves out. Call it once before the workers fork."""
    return kernel(*argument_types, is_usual=False)


def compile_kernels() -> None:
    """Before workers fork, so that they inherit the code instead of each compiling it."""
    for compiled in _USUAL:
        compiled()


def _compile(function: Kernel, argument_types: tuple) -> Kernel:
    try:
        return numba.njit(argument_types, cache=True, error_model="numpy")(function)
    except (RuntimeError, OSError):  # numba has nowhere to keep its cache
        return numba.njit(argument_types, error_model="numpy")(function)


def inlined(function: Kernel) -> Kernel:
    """A part of a kernel, compiled into each one that calls it."""
    return numba.njit(error_model="numpy")(function)


@inlined
def random_bits(key: int, counter: int) -> np.uint64:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    bits = np.uint64(key) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
