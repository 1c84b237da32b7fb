"""The settings under `predict`."""

from dataclasses import dataclass

from pretrain.settings.data import SourceSetting
from pretrain.settings.ranges import Count


@dataclass(frozen=True)
class PredictSettings:
    images: SourceSetting | None = None
    """What `predict` reads: a source, a folder of unlabelled images or one image; by default data.test or data.val."""
    output: str = "predictions.csv"
    """The file that `predict` writes: a .csv table, or a .npy array with the names of its rows beside it."""
    overwrite: bool = False
    """Replace that file if it exists."""
    top_k: Count = 5
    """How many classes a .csv lists for each image. A .npy has them all."""
    features: bool = False
    """Write what the model's head takes in, instead of classes."""
