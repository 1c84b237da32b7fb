"""Pre-train ViT and Swin models on formulas or photos, with or without labels, and fine-tune them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pretrain.api.functions import (
        convert,
        export,
        fit,
        predict,
        probe,
        read_predictions,
        results,
        status,
        stop,
        test,
        tune,
        validate,
    )

__version__ = "0.2.0"
# None may be a subpackage's name, as `report` is: importing that would replace the function.
__all__ = [
    "convert",
    "export",
    "fit",
    "predict",
    "probe",
    "read_predictions",
    "results",
    "status",
    "stop",
    "test",
    "tune",
    "validate",
]


def __getattr__(name: str) -> Any:
    """The functions are imported at their first use, since every command passes through this file."""
    if name not in __all__:
        raise AttributeError(f"module 'pretrain' has no attribute {name!r}. Its functions: {', '.join(__all__)}")
    return getattr(importlib.import_module("pretrain.api.functions"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
