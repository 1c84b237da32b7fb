"""Imports what a rank needs, and puts off what those libraries would load without using it."""

import gc
import importlib
import importlib.metadata
import importlib.util
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


def import_quickly(name: str) -> None:
    """What torch makes on import lives for ever. Searching it for garbage takes a fifth of the import's time."""
    gc.disable()
    try:
        with _put_off("wandb"):  # timm imports it, for its own train.py
            _import_only_base_metrics()
            importlib.import_module(name)
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def _put_off(name: str) -> Iterator[None]:
    """An import in here gives a stand-in, which loads the package at its first use. A later import is as ever."""
    stand_in = ModuleType(name)

    def withdraw() -> None:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]

    def attribute(asked: str) -> Any:
        if asked.startswith("__") and asked not in ("__path__", "__version__"):
            raise AttributeError(asked)  # `inspect` and torch ask every module for such names
        withdraw()
        return getattr(importlib.import_module(name), asked)

    if name not in sys.modules and (spec := importlib.util.find_spec(name)):
        vars(stand_in).update(__getattr__=attribute, __spec__=spec)
        sys.modules[name] = stand_in
    try:
        yield
    finally:
        withdraw()


def _import_only_base_metrics() -> None:
    """With all its metrics, torchmetrics loads transformers and much of SciPy. Lightning and we need two classes.

    The package's own code runs when it is first asked for any other name.
    """
    spec = None if "torchmetrics" in sys.modules else importlib.util.find_spec("torchmetrics")
    if not (spec and (loader := spec.loader)):
        return
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    names = vars(package)

    def completed() -> ModuleType:
        del names["__getattr__"], names["__dir__"]
        loader.exec_module(package)
        return package

    def attribute(asked: str) -> Any:
        if asked.startswith("_") and asked != "__all__":
            raise AttributeError(asked)
        return getattr(completed(), asked)

    names |= {"__version__": importlib.metadata.version(spec.name), "_logger": logging.getLogger(spec.name)}
    try:
        importlib.import_module("torchmetrics.utilities")  # first, since these import each other
        names["Metric"] = importlib.import_module("torchmetrics.metric").Metric
        names["MetricCollection"] = importlib.import_module("torchmetrics.collections").MetricCollection
    except (ImportError, AttributeError):  # a release that is laid out otherwise
        loader.exec_module(package)
    else:
        names.update(__getattr__=attribute, __dir__=lambda: dir(completed()))
