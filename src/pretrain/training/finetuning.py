"""The LightningModule that starts from stored weights."""

from collections.abc import Sequence

from pretrain.models.weights.heads import choose_head
from pretrain.models.weights.loading import load_extras, load_weights
from pretrain.models.weights.opening import FirstWeights
from pretrain.training.modules import Pretraining

_SLOW_FIRST_LAYER = (
    "warning: the first layer has new channels to learn, but model.layer_decay gives it the lowest learning rate. "
    "Set that to null"
)


class Finetuning(Pretraining):
    """Starts from the weights in `model.init_from`, under a new head unless their classes are the same."""

    def initialise(self, first: FirstWeights, classes: Sequence[str], fingerprint: str, are_folders: bool) -> str:
        weights = first.take()
        if self.head_size:
            head = choose_head(weights, classes, fingerprint, self.settings.model.keep_head, are_folders)
            rows, origin, notes = head.rows, f"{weights.origin}, with {head.reason}", list(head.notes)
        else:
            rows, origin, notes = None, f"{weights.origin}, without a head", []
        adaptations = load_weights(self.network, weights, rows)
        adaptations += load_extras(self, weights)[0]
        model, known = self.settings.model, len(weights.settings.get("data.mean", "RGB"))
        if self.settings.data.channels not in (1, 3, known) and model.layer_decay:
            notes.append(_SLOW_FIRST_LAYER)
        if self.ema:
            self.ema.load_state_dict(self.network.state_dict())
        return "; ".join([origin, *adaptations, *notes])
