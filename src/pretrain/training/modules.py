"""The LightningModule: a network, its objective, and the moving average of its weights."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import reduce
from typing import Any, Self

import lightning.pytorch as pl
import torch
from torch import Tensor, nn

from pretrain.augment.views import Views
from pretrain.data.batch import Batch
from pretrain.data.batches import blank_images_of
from pretrain.errors import InputError
from pretrain.host.accelerator import seed_generators
from pretrain.metrics.per_class import ClassResults, OneLabel, SeveralLabels, Tally
from pretrain.metrics.scorer import check_metrics, chosen_metrics, directions_of, monitored_among
from pretrain.models.cost import evaluating
from pretrain.models.formats.stored import OwnCode
from pretrain.models.fp32 import attention_modules, matching_modules, path_of, promote
from pretrain.models.network import network_for
from pretrain.models.own_network import complete
from pretrain.models.sizes import take_any_size
from pretrain.models.weights.opening import FirstWeights
from pretrain.objectives.choice import build_objective, objective_class, views_of
from pretrain.objectives.classify import Classify
from pretrain.objectives.objective import Tallied, terms_of
from pretrain.optim.cuts import Cut
from pretrain.optim.freezing import Frozen
from pretrain.optim.muon import hidden_matrices
from pretrain.optim.optimizers import build_optimizer, groups_beside, parameter_groups
from pretrain.optim.recomputation import recompute_activations, require_recomputation, statistics_kept
from pretrain.optim.schedule import Schedule
from pretrain.recovery.remedies import Remedies
from pretrain.runs.scores import KNN, MAP, RANK, Monitored, is_knn
from pretrain.settings.data import Sides
from pretrain.settings.schema import Settings
from pretrain.training.datamodule import ImageData
from pretrain.training.device.compilation import CUDA_GRAPHS, compile_parts
from pretrain.training.module_hooks import ModuleHooks

_SET_IN_EACH_STEP = frozenset({"_current_fx_name", "dropout_seed", "loss_terms", "tallies"})


class Pretraining(pl.LightningModule):
    """Trains from random weights. A subclass may add modules, and fill Lightning's hooks without calling ours."""

    def __init__(self, settings: Settings, classes: int, learning_rate: Schedule | None = None) -> None:
        super().__init__()
        self.settings, self.learning_rate, model = settings, learning_rate, settings.model
        self.head_size = classes if objective_class(settings).classifies else 0
        self.network = network_for(settings, self.head_size)
        self.objective = build_objective(settings, self.network, classes)
        self.views = views_of(self.objective, settings)
        if self.overrides("summed_loss"):
            self.objective.summed_loss = self.summed_loss  # type: ignore[assignment]
        self.ema: nn.Module | None = None
        self.deadline_cuts: list[Cut] = []
        self.frozen = Frozen((), ())
        self._built_type = type(self.network)
        self._forward_gives_logits: bool | None = None
        if not model.class_path:  # a subclass may yet add modules, or replace the network
            self.finish_building()
        self.metrics_by_name = self.objective.metrics() | chosen_metrics(settings, classes)
        check_metrics(self.metrics_by_name)
        self.scores: dict[str, float] = {}
        self.by_class: ClassResults | None = None
        self.probe_scores: dict[str, float] = {}
        """Measured just before a validation, which adds them to its own."""
        self.tallies: dict[str, Tensor] = {}
        """The last micro-batch's share of the means that the objective asks for."""
        self.loss_terms: dict[str, Tensor] = {}
        """Of the last micro-batch, if there are several."""
        self.lr_factor, self.is_optimizer_unchecked = 1.0, False
        self.compile_mode: bool | str = False
        self.compiles_blocks = True

    def __setattr__(self, name: str, value: Any) -> None:
        """torch asks of each value whether it is a weight or a module. These are set sixty times in a step."""
        if name in _SET_IN_EACH_STEP:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def finish_building(self) -> None:
        """Applies the settings that name parts of the network, and copies it for the moving average."""
        model, kind = self.settings.model, type(self.network)
        if kind is not self._built_type or not hasattr(self.network, "get_classifier"):
            complete(self.network, self.settings, self.head_size)
            self.network.built_from = {"class_path": f"{kind.__module__}.{kind.__name__}"}  # type: ignore[assignment]
        self._promote(matching_modules(self, model.fp32_modules))
        self._promote(attention_modules(self.network) if model.fp32_attention else [])
        self.frozen = Frozen.of(self.network, model)
        if model.activation_checkpointing:
            require_recomputation(self.network, str(model.arch))
        if model.ema_decay:
            self.ema = copy.deepcopy(self.network).requires_grad_(False).eval()
        if self.settings.data.start_image_size and self.views.is_single:
            take_any_size(self.network)

    def take_several_labels(self) -> None:
        self.objective.is_multi_label = True
        self.metrics_by_name = self.objective.metrics() | chosen_metrics(self.settings, self.head_size)

    @property
    def label_columns(self) -> int:
        """0, unless an image's labels are a row with a column for each class."""
        return self.head_size * self.objective.is_multi_label

    def tally(self) -> Tally | None:
        kind = SeveralLabels if self.label_columns else OneLabel
        return kind(self.head_size, self.device) if self.head_size else None

    @property
    def own_code(self) -> OwnCode:
        has_central = type(self.views).central is not Views.central
        return OwnCode(getattr(self.network, "built_from", None), self.scored_model() is self, has_central)

    def monitored(self, has_validation_set: bool) -> Monitored:
        settings, by_class = self.settings, tally.SCORES if (tally := self.tally()) else ()
        own = [*self.objective.metrics(), *[MAP] * (MAP in by_class)]
        probed = [KNN] * bool(settings.probe.train)
        name = settings.checkpoint.monitor or [*(own if has_validation_set else ()), *probed, *own, "val_loss"][0]
        if is_knn(name) and not probed and name not in self.metrics_by_name:
            raise InputError(f"checkpoint.monitor: {name} needs labelled images. Give them as probe.train.")
        return monitored_among(self.score_directions(), name)

    def score_directions(self) -> dict[str, bool | None]:
        by_class = tally.SCORES if (tally := self.tally()) else ()
        of_features = [KNN] * bool(self.settings.probe.train) + [RANK] * (not self.objective.classifies)
        return directions_of(self.metrics_by_name, bool(self.ema), [*by_class, *of_features])

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Pretraining, method)

    def initialise(self, first: FirstWeights, classes: Sequence[str], fingerprint: str, are_folders: bool) -> str:
        """Set the weights of a run that starts on this training data. Returns where they come from."""
        return "random"

    def apply_remedies(self, remedies: Remedies) -> None:
        self.lr_factor = remedies.lr_factor
        self._promote(remedies.fp32_modules)

    def _promote(self, names: Sequence[str]) -> None:
        """What overflows in the network overflows in its moving averages too."""
        promote(self, paths := [path_of(name) for name in names])
        for average in {self.ema or self.network, self.objective.backbone_for(self.network)}:
            promote(average, [path.removeprefix("network.") for path in paths if path.startswith("network.")])

    def prepare(self) -> None:
        """Only after the memory estimate, which counts what a pass keeps: the first two would hide most of that."""
        self.frozen.stop_gradients(self.network)
        if self.settings.model.activation_checkpointing:
            recompute_activations(self.network)
        if self.compile_mode:
            is_optional = self.settings.model.compile == "auto"
            compile_parts(self.network, self.objective, self.compile_mode, is_optional, self.compiles_blocks)

    def seed_dropout(self, seed: int) -> None:
        self.dropout_seed = seed
        seed_generators(self.device, seed)

    def views_at(self, size: Sides) -> Views:
        if size == self.settings.data.sides:
            return self.views
        data = replace(self.settings.data, image_size=size[0] if size[0] == size[1] else size)
        return views_of(self.objective, replace(self.settings, data=data))

    def blank_batch(self, count: int, size: Sides | None = None) -> Batch:
        data = ImageData(self.settings.data, self.head_size, None, None)
        views = self.views_at(size) if size else self.views
        return data.transfer_batch_to_device(blank_images_of(views, count, self.label_columns), self.device, 0)

    def blank_images(self, count: int) -> Tensor:
        data = self.settings.data
        return torch.zeros(count, data.channels, *data.sides, device=self.device)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Override it for another classification loss."""
        assert isinstance(self.objective, Classify)
        return type(self.objective).summed_loss(self.objective, logits, targets)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        loss = self.objective(self if self.overrides("forward") else self.network, batch)
        terms = {name: term.sum() for name, term in terms_of(loss).items()}
        self.loss_terms = {name: term.detach() * batch.loss_weight for name, term in terms.items() if len(terms) > 1}
        sums = loss.sums if isinstance(loss, Tallied) else {}
        self.tallies = {name: each.detach().float() * batch.loss_weight for name, each in sums.items()}
        return reduce(torch.add, terms.values()) * batch.loss_weight

    def loss_of(self, batch: Batch) -> Tensor:
        """For calling `training_step` outside the loop, in whichever of Lightning's forms a subclass wrote it."""
        takes_index = len(inspect.signature(self.training_step).parameters) > 1
        loss: Any = self.training_step(batch, 0) if takes_index else self.training_step(batch)
        return loss["loss"] if isinstance(loss, dict) else loss

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> dict[str, Tensor]:
        return self.evaluate(batch)

    test_step = validation_step

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        # A run's validations are too short to win back two more compilations, for the full batches and the last.
        is_fitting = self._trainer is not None and self.trainer.state.fn == "fit"
        with torch.compiler.set_stance("force_eager" if is_fitting else "default"):
            outputs, loss = self.objective.evaluate(self.scored_model(), batch)
        total = reduce(torch.add, (term.sum(dtype=torch.float64) for term in terms_of(loss).values()))
        return {"outputs": outputs, "labels": batch.labels, "loss": total / len(batch.labels), "summed_loss": total}

    def scored_model(self) -> nn.Module:
        """What validation and prediction run: the network, or a subclass's `forward` if that gives the logits."""
        if self._forward_gives_logits is None and self.overrides("forward"):
            # It stays open while `forward` lacks a Trainer, or what `setup` or `configure_model` will make.
            unready = (TypeError, AttributeError, *([] if self._trainer else [RuntimeError]))
            with suppress(*unready), torch.no_grad(), evaluating(self):
                self._forward_gives_logits = self(self.blank_images(1)).shape == (1, self.head_size)
        return self if self._forward_gives_logits else self.network

    def configure_callbacks(self) -> list[pl.Callback]:
        """For a Trainer that is not ours. Lightning would put it last, and ours has it first."""
        callbacks = getattr(self._trainer, "callbacks", [])
        return [] if any(isinstance(each, ModuleHooks) for each in callbacks) else [ModuleHooks()]

    def configure_optimizers(self) -> Any:
        """A subclass that overrides this gives its own modules to the optimizer itself."""
        model, whole = self.settings.model, self.objective if self.overrides("configure_optimizers") else self
        groups = parameter_groups(self.network, model.weight_decay, model.layer_decay)
        groups += groups_beside(self.network, whole, model.weight_decay)
        return build_optimizer(groups, model, hidden_matrices(self.network, self.objective))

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

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        # A graph's next replay overwrites the gradients that it gave, so those that are to be added to need a copy.
        accumulates_replays = self.compile_mode == CUDA_GRAPHS and self.trainer.accumulate_grad_batches > 1
        fresh = [each for each in self.parameters() if each.grad is None] if accumulates_replays else []
        with statistics_kept(self.network) if self.settings.model.activation_checkpointing else nullcontext():
            super().backward(loss, *args, **kwargs)
        for weight in fresh:
            weight.grad = None if weight.grad is None else weight.grad.clone()
