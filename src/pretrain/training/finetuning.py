"""The LightningModule that starts from stored weights."""

from collections.abc import Sequence

from pretrain.models.checkpoint import Checkpoint
from pretrain.models.weights import load_weights
from pretrain.training.modules import Pretraining


class Finetuning(Pretraining):
    """Starts from the weights in `model.init_from`, under a new head."""

    def initialise(self, classes: Sequence[str], fingerprint: str) -> str:
        model = self.settings.model
        checkpoint = Checkpoint.find(str(model.init_from), "model.init_from")
        load_weights(self.network, checkpoint.weights(model.init_from_ema), str(checkpoint.path), keep_head=False)
        if self.ema:
            self.ema.load_state_dict(self.network.state_dict())
        return f"{'EMA of ' * model.init_from_ema}{checkpoint.path} (step {checkpoint.step:,}), with a new head"
