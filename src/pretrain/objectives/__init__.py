"""What a run learns: the interface, and one file for each objective."""

from pretrain.data.batch import Batch
from pretrain.models.network import feature_count, features
from pretrain.objectives.classify import Classify
from pretrain.objectives.objective import Objective

__all__ = ["Batch", "Classify", "Objective", "feature_count", "features"]
