"""The LightningModule that starts from stored weights."""

from collections.abc import Sequence

from pretrain.models.heads import choose_head
from pretrain.models.opening import FirstWeights
from pretrain.models.weights import load_weights
from pretrain.training.modules import Pretraining


class Finetuning(Pretraining):
    """Starts from the weights in `model.init_from`, under a new head unless their classes are the same."""

    def initialise(self, first: FirstWeights, classes: Sequence[str], fingerprint: str, are_folders: bool) -> str:
        weights = first.take()
        head = choose_head(weights, classes, fingerprint, self.settings.model.keep_head, are_folders)
        adaptations = load_weights(self.network, weights, head.rows)
        if self.ema:
            self.ema.load_state_dict(self.network.state_dict())
        return "; ".join([f"{weights.origin}, with {head.reason}", *adaptations, *head.notes])
