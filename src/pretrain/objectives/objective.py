"""The interface of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

from torch import Tensor, nn
from torchmetrics import Metric

from pretrain.augment.masks import Masking
from pretrain.augment.views import Views
from pretrain.data.batch import Batch
from pretrain.errors import InputError
from pretrain.models.network import features
from pretrain.optim.ema import Average
from pretrain.settings.data import DataSettings
from pretrain.settings.schema import Settings

Loss = Tensor | dict[str, Tensor]
"""One value for each image, or their sum. Named terms are added up, and each is logged."""


class Tallied(NamedTuple):
    """A loss, with more sums over the images. `moving_averages` gets their means over the global batch."""

    loss: Loss
    sums: dict[str, Tensor]


class Progress(NamedTuple):
    step: int
    """The one that is being taken, counted from 0."""
    total_steps: int
    """In a cooldown that finish_by started, it shrinks to the step at which the run ends."""
    steps_per_epoch: int


class Objective(nn.Module, ABC):
    """Its own modules, such as a head or a teacher, are trained and saved with the network."""

    classifies: ClassVar[bool] = False
    """Whether the network ends in a head over the data's classes. Only then are labels needed, and images mixed."""
    backbone: ClassVar[str | None] = None
    """The name of its copy of the network, if that is what is probed, exported and fine-tuned."""
    chance_loss: float | None = None
    """What learning nothing scores, for a loss that starts lower and rises. The guard minds only a rise above it."""
    views: Callable[[DataSettings], Views] = Views
    """Unless data.views names others."""
    masking: Masking | None = None
    """Adds the view "mask"."""
    is_multi_label = False
    """Whether an image has any number of classes. The data decides, once the objective is built."""

    def __init__(self, network: nn.Module, settings: Settings) -> None:
        """The network is for sizing heads. Do not keep it: each call brings the one to use."""
        super().__init__()
        self.settings = settings

    @abstractmethod
    def forward(self, network: nn.Module, batch: Batch) -> Loss | Tallied:
        """The guard may replay this on one rank, so it changes no state and uses no collective."""

    def after_loading(self, network: nn.Module) -> None:
        """The network has got the weights of model.init_from. A copy of it, such as a teacher, takes them here."""

    def before_step(self, progress: Progress) -> None:
        """The gradients are complete. A weight whose gradient is set to None here stays as it is."""

    def moving_averages(self, network: nn.Module, progress: Progress, means: dict[str, Tensor]) -> Iterable[Average]:
        """State that follows each step, such as a teacher. A skipped step moves none, and no step waits for that."""
        return ()

    def after_step(self, network: nn.Module, step: int) -> None:
        """The place for any other change of state. It follows each step that was not skipped."""

    def evaluate(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Loss | Tallied]:
        """For validation: the outputs that the metrics get, one row an image, and the loss."""
        outputs = network(batch.images) if self.classifies else features(self.backbone_for(network), batch.images)
        return outputs, self(network, batch)

    def metrics(self) -> dict[str, Metric]:
        """By name. The first picks the best checkpoint, or else the k-NN probe or the validation loss does."""
        return {}

    def reconstructions(self, network: nn.Module, batch: Batch) -> Tensor | None:
        """For TensorBoard: the images as it predicts them from what the mask leaves."""
        return None

    def collapse(self) -> str | None:
        """How training has collapsed, if its own state shows that. Each validation asks."""
        return None

    def describe(self) -> str:
        """For the plan."""
        return ""

    def backbone_for(self, network: nn.Module) -> nn.Module:
        return self.get_submodule(self.backbone) if self.backbone else network


def terms_of(loss: Loss | Tallied) -> dict[str, Tensor]:
    loss = loss.loss if isinstance(loss, Tallied) else loss
    return loss if isinstance(loss, dict) else {"loss": loss}


def require(holds: object, argument: str, rule: str) -> None:
    if not holds:
        raise InputError(f"objective.init_args.{argument} must be {rule}.")
