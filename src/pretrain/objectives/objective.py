"""The interface of an objective."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn
from torchmetrics import Metric

from pretrain.augment.views import Views
from pretrain.data.batch import Batch
from pretrain.models.network import features
from pretrain.settings.schema import Settings

Loss = Tensor | dict[str, Tensor]
"""One value for each image, or their sum. Named terms are added up, and each is logged."""


class Objective(nn.Module, ABC):
    """Its own modules, such as a head or a teacher, are trained and saved with the network. Only that is exported."""

    classifies: ClassVar[bool] = False
    """Whether the network ends in a head over the data's classes. Only then are images mixed."""
    views: ClassVar[type[Views]] = Views
    """Unless data.views names others."""

    def __init__(self, network: nn.Module, settings: Settings) -> None:
        """The network is for sizing heads. Do not keep it: each call brings the one to use."""
        super().__init__()
        self.settings = settings

    @abstractmethod
    def forward(self, network: nn.Module, batch: Batch) -> Loss:
        """The guard may replay this on one rank, so it changes no state and uses no collective."""

    def after_loading(self, network: nn.Module) -> None:
        """The network has got the weights of model.init_from. A copy of it, such as a teacher, takes them here."""

    def after_step(self, network: nn.Module, step: int) -> None:
        """The place to change state, as by moving a teacher. It follows each step that was not skipped."""

    def evaluate(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Loss]:
        """For validation: the outputs that the metrics get, one row an image, and the loss."""
        return network(batch.images) if self.classifies else features(network, batch.images), self(network, batch)

    def metrics(self) -> dict[str, Metric]:
        """By name. The first picks the best checkpoint, or else the validation loss does."""
        return {}


def terms_of(loss: Loss) -> dict[str, Tensor]:
    return loss if isinstance(loss, dict) else {"loss": loss}
