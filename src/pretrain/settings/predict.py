"""The settings under `predict`."""

from dataclasses import dataclass

from pretrain.settings.data import SourceSetting
from pretrain.settings.ranges import Count


@dataclass(frozen=True)
class PredictSettings:
    images: SourceSetting | None = None
    """What `predict` reads: a source, a folder of unlabelled images or one image; by default data.test or data.val."""
    output: str = "predictions.csv"
    """The file that `predict` writes."""
    overwrite: bool = False
    """Replace that file if it exists."""
    top_k: Count = 5
    """How many classes to list for each image."""
    features: bool = False
    """Write what the model's head takes in, instead of classes."""
