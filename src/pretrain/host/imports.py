"""Imports what a rank needs, and puts off what those libraries would load without using it."""

import gc
import importlib
import importlib.metadata
import importlib.util
import logging
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any


def import_quickly(name: str) -> None:
    """What torch makes on import lives for ever. Searching it for garbage takes a fifth of the import's time."""
    gc.disable()
    try:
        _defer("wandb")  # timm imports it, for its own train.py
        _defer_all_but_the_base_metrics()
        importlib.import_module(name)
        gc.freeze()
    finally:
        gc.enable()


def _defer_all_but_the_base_metrics() -> None:
    """With all its metrics, torchmetrics loads transformers and much of SciPy. Lightning and we need two classes."""
    if package := _defer("torchmetrics", keep_path=True):
        with suppress(ImportError, AttributeError):  # a later release may be laid out otherwise
            vars(package)["_logger"] = logging.getLogger("torchmetrics")
            importlib.import_module("torchmetrics.utilities")  # first, since these import each other
            vars(package).update(
                __version__=importlib.metadata.version("torchmetrics"),
                Metric=importlib.import_module("torchmetrics.metric").Metric,
                MetricCollection=importlib.import_module("torchmetrics.collections").MetricCollection,
            )
        if "__getattr__" in vars(package):  # it is still put off
            del package.__path__


def _defer(name: str, keep_path: bool = False) -> ModuleType | None:
    """The package's own code runs when it is first asked for something that it lacks.

    Without its `__path__`, that includes the import of a submodule. importlib's LazyLoader would not do: it runs the
    code at the next `import` statement. None if the package is absent, or has been imported.
    """
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    if not (spec and (loader := spec.loader) and spec.submodule_search_locations):
        return None
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    names = vars(package)

    def finish() -> ModuleType:
        del names["__getattr__"], names["__dir__"]
        names["__path__"] = spec.submodule_search_locations
        try:
            loader.exec_module(package)
        except BaseException:
            sys.modules.pop(name, None)
            raise
        return package

    def attribute(asked: str) -> Any:
        if asked.startswith("_") and asked not in ("__all__", "__path__", "__version__"):
            raise AttributeError(asked)  # `warnings`, `inspect` and torch probe each module for such names
        return getattr(finish(), asked)

    names.update(__getattr__=attribute, __dir__=lambda: dir(finish()))
    if not keep_path:
        del names["__path__"]
    return package
