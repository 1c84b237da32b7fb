"""The LightningModule that pre-trains from random weights."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import lightning.pytorch as pl
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pretrain.accelerator import generator_of
from pretrain.draws import seed_for
from pretrain.models.build import build_network
from pretrain.models.fp32 import attention_modules, matching_modules, promote
from pretrain.models.opening import FirstWeights
from pretrain.optim.ema import MovingAverage
from pretrain.optim.freezing import Frozen
from pretrain.optim.optimizers import build_optimizer, set_rate
from pretrain.optim.recomputation import recompute_activations, require_recomputation, statistics_kept
from pretrain.optim.schedule import WarmupCosine
from pretrain.recovery.remedies import Remedies
from pretrain.settings.schema import Settings
from pretrain.training.compilation import CUDA_GRAPHS, compile_options
from pretrain.training.precision import SkippingPrecision, precision_of
from pretrain.training.scores import Tally


class TrainingBatch(NamedTuple):
    images: Tensor
    targets: Tensor
    """Class probabilities, mixed but not yet smoothed."""
    loss_weight: float
    samples: np.ndarray
    """For each image, its index in the source and that of its mix partner."""

    def rows(self, rows: slice) -> "TrainingBatch":
        return self._replace(images=self.images[rows], targets=self.targets[rows], samples=self.samples[rows])

    def to(self, device: torch.device) -> "TrainingBatch":
        return self._replace(images=self.images.to(device), targets=self.targets.to(device))


class Pretraining(pl.LightningModule):
    """Classifies with any timm model. For another objective, subclass it and override `summed_loss`."""

    def __init__(self, settings: Settings, classes: int, learning_rate: WarmupCosine | None = None) -> None:
        super().__init__()
        self.settings = settings
        self.learning_rate = learning_rate
        model, data = settings.model, settings.data
        self.network = build_network(
            str(model.arch), model.arch_kwargs, classes, data.image_size, data.channels, model.drop_path, model.qk_norm
        )
        promote(self.network, matching_modules(self.network, model.fp32_modules))
        promote(self.network, attention_modules(self.network) if model.fp32_attention else ())
        self.frozen = Frozen.of(self.network, model)
        if model.activation_checkpointing:
            require_recomputation(self.network, str(model.arch))
        self.ema: nn.Module | None = None
        if model.ema_decay:
            self.ema = copy.deepcopy(self.network).requires_grad_(False).eval()
        self.scores: dict[str, float] = {}
        self.lr_factor = 1.0
        self.compile_mode: bool | str = False

    def initialise(self, first: FirstWeights, classes: Sequence[str], fingerprint: str, are_folders: bool) -> str:
        """Set the weights of a run that starts on this training data. Returns where they come from."""
        return "random"

    def apply_remedies(self, remedies: Remedies) -> None:
        self.lr_factor = remedies.lr_factor
        for network in filter(None, (self.network, self.ema)):
            promote(network, remedies.fp32_modules)

    def seed_dropout(self, seed: int) -> None:
        self.dropout_seed = seed
        generator_of(self.device).manual_seed(seed)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        smoothing, classes = self.settings.model.label_smoothing, logits.shape[-1]
        if self.settings.model.loss == "bce":
            smoothed = targets * (1 - smoothing) + smoothing / classes
            return F.binary_cross_entropy_with_logits(logits, smoothed, reduction="sum") / classes
        return F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="sum")

    def blank_images(self, count: int) -> Tensor:
        data = self.settings.data
        return torch.zeros(count, data.channels, data.image_size, data.image_size, device=self.device)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimizer(self.network, self.settings.model)

    def configure_model(self) -> None:
        # Only now, since the memory estimate counts what a pass keeps, and these two would hide most of what it needs.
        self.frozen.stop_gradients(self.network)
        if self.settings.model.activation_checkpointing:
            recompute_activations(self.network)
        if self.compile_mode:
            options = compile_options(self.compile_mode, is_optional=self.settings.model.compile == "auto")
            self.network.compile(**options)  # in place, so that the weights keep their names
            self._whole_loss = torch.compile(self._whole_loss, **options)  # type: ignore[method-assign]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The moving average can be turned on or off between attempts."""
        stored = checkpoint["state_dict"]
        if self.ema is None:
            checkpoint["state_dict"] = {name: value for name, value in stored.items() if not name.startswith("ema.")}
        else:
            for name in self.ema.state_dict():
                stored.setdefault(f"ema.{name}", stored[f"network.{name}"])

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.frozen.hold_still(self.network)
        return self

    def on_train_start(self) -> None:
        self.frozen.hold_still(self.network)
        if self.settings.model.normalise_layer_gradients:
            precision_of(self.trainer).normalises_layers = True
        decay = self.settings.model.ema_decay
        self._average = MovingAverage(self.ema, self.network, decay) if self.ema and decay else None

    def on_train_batch_start(self, batch: TrainingBatch, batch_idx: int) -> None:
        # Dropout is drawn from the place in the run, so no generator has a state to save.
        place = (self.global_step, self.global_rank, batch_idx % self.trainer.accumulate_grad_batches)
        if self.compile_mode == CUDA_GRAPHS:
            torch.compiler.cudagraph_mark_step_begin()
        self.seed_dropout(seed_for("dropout", self.settings.seed_everything, *place))
        assert self.learning_rate is not None
        set_rate(self.trainer.optimizers[0], self.learning_rate(self.global_step) * self.lr_factor)

    def training_step(self, batch: TrainingBatch) -> Tensor:
        return self._whole_loss(self(batch.images), batch.targets) * batch.loss_weight

    def _whole_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = logits.float()
        loss = self.summed_loss(logits, targets)
        if weight := self.settings.model.z_loss:
            loss = loss + weight * logits.logsumexp(-1).square().sum()
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        # A graph's next replay overwrites the gradients that it gave, so those that are to be added to need a copy.
        accumulates_replays = self.compile_mode == CUDA_GRAPHS and self.trainer.accumulate_grad_batches > 1
        fresh = [each for each in self.parameters() if each.grad is None] if accumulates_replays else []
        with statistics_kept(self.network) if self.settings.model.activation_checkpointing else nullcontext():
            super().backward(loss, *args, **kwargs)
        for weight in fresh:
            weight.grad = None if weight.grad is None else weight.grad.clone()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        precision = self.trainer.precision_plugin
        if self._average:
            update = precision.last_update if isinstance(precision, SkippingPrecision) else None
            self._average.update(update.skipped if update else torch.zeros((), device=self.device))

    def on_validation_epoch_start(self) -> None:
        networks = {"": self.network, "ema_": self.ema}
        self._tallies = {prefix: (net, Tally(self.device)) for prefix, net in networks.items() if net is not None}

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        images, labels = batch
        # A run's validations are too short to win back two more compilations, for the full batches and the last.
        with torch.compiler.set_stance("force_eager" if self.trainer.state.fn == "fit" else "default"):
            for network, tally in self._tallies.values():
                tally.add(network(images), labels)

    def on_validation_epoch_end(self) -> None:
        self.scores = {}
        for prefix, (_, tally) in self._tallies.items():
            self.scores |= tally.scores(prefix)
        # For callbacks that monitor a metric. All ranks hold the same values.
        self.trainer.callback_metrics.update({name: torch.tensor(value) for name, value in self.scores.items()})

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end
