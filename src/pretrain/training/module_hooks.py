"""What `Pretraining` does around its steps. As a callback, so that a subclass's own hooks cannot displace it."""

import sys
from typing import Any

import lightning.pytorch as pl
import torch

from pretrain.data.batch import Batch
from pretrain.draws import seed_for
from pretrain.errors import some_of
from pretrain.host.accelerator import seed_generators
from pretrain.host.collectives import summed
from pretrain.metrics.scorer import Scorer
from pretrain.models.formats.checkpoint import BACKBONE, OWN_CODE
from pretrain.objectives.objective import Objective, Progress
from pretrain.optim.cuts import length_at
from pretrain.optim.ema import Average
from pretrain.training.device.compilation import CUDA_GRAPHS
from pretrain.training.device.precision import precision_of
from pretrain.training.optimization import Rates


class ModuleHooks(pl.Callback):
    def setup(self, trainer: pl.Trainer, pl_module: Any, stage: str) -> None:
        pl_module.prepare()

    def on_load_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Release 0.1.0 trained only the network, and a run that it began must end on the same weights."""
        if trainer.state.fn != "fit" or pl_module.overrides("configure_optimizers"):
            return
        held = sum(len(group["params"]) for group in checkpoint["optimizer_states"][0]["param_groups"])
        added = _added_weights(pl_module)
        if added and held == sum(each.requires_grad for each in pl_module.network.parameters()):
            for weight in added.values():
                weight.requires_grad_(False)
            if trainer.is_global_zero:
                why = f"release 0.1.0 began this run, and did not train {some_of(added)}"
                print(f"warning: {why}. They stay frozen. Only a new run trains them.", file=sys.stderr)

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        model = pl_module.settings.model
        pl_module.frozen.hold_still(pl_module.network)
        pl_module.rates = Rates(pl_module)
        if model.normalise_layer_gradients:
            precision_of(trainer).normalises_layers = True
        if model.tensor_clip_val:
            precision_of(trainer).tensor_clip = model.tensor_clip_val
        self._averages = [Average.of_model(pl_module.ema, pl_module.network, model.ema_decay)] if pl_module.ema else []
        self._tallies: dict[str, torch.Tensor] = {}
        self._first_step = self._step = trainer.global_step

    def on_train_batch_start(self, trainer: pl.Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        # Dropout is drawn from the place in the run, so no generator has a state to save.
        place = (trainer.global_step, trainer.global_rank, batch_idx % trainer.accumulate_grad_batches)
        if pl_module.compile_mode == CUDA_GRAPHS:
            torch.compiler.cudagraph_mark_step_begin()
        pl_module.seed_dropout(seed_for("dropout", pl_module.settings.seed_everything, *place))
        pl_module.rates.prepare()

    def on_before_optimizer_step(self, trainer: pl.Trainer, pl_module: Any, optimizer: Any) -> None:
        looks = trainer.global_step == self._first_step and trainer.is_global_zero
        if looks and (idle := [name for name, weight in _added_weights(pl_module).items() if weight.grad is None]):
            print(f"warning: the loss does not use {some_of(idle)}, so they are not trained.", file=sys.stderr)
        pl_module.objective.before_step(_progress(trainer, trainer.global_step))

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, *_: Any) -> None:
        self._tallies = {name: self._tallies.get(name, 0.0) + each for name, each in pl_module.tallies.items()}
        if trainer.global_step == self._step:
            return
        pl_module.rates.prepare()  # for LearningRateMonitor, which may look at an epoch's start
        self._step, objective = trainer.global_step, pl_module.objective
        update = getattr(trainer.precision_plugin, "last_update", None)
        skipped = update.skipped if update else torch.zeros((), device=pl_module.device)
        with torch.no_grad():
            own = objective.moving_averages(pl_module.network, _progress(trainer, self._step - 1), self._means(trainer))
            for average in (*self._averages, *own):
                average.update(skipped)
            # Asking whether it was skipped waits for the device, so only an objective that needs to know does.
            if type(objective).after_step is not Objective.after_step and not skipped:
                objective.after_step(pl_module.network, self._step)

    def _means(self, trainer: pl.Trainer) -> dict[str, torch.Tensor]:
        """Over the step's global batch, in one collective."""
        own, self._tallies = self._tallies, {}
        if not own:
            return {}
        joined = summed(torch.cat([each.flatten() for each in own.values()]))
        parts = (joined / (trainer.world_size * trainer.accumulate_grad_batches)).split(
            [*map(torch.numel, own.values())]
        )
        return {name: part.view_as(own[name]) for name, part in zip(own, parts, strict=True)}

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if any(own_code := pl_module.own_code):
            checkpoint[OWN_CODE] = own_code._asdict()
        if backbone := pl_module.objective.backbone:
            checkpoint[BACKBONE] = f"objective.{backbone}"

    def on_validation_epoch_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self._live, self._averaged = (
            Scorer(pl_module.metrics_by_name, pl_module.device, pl_module.tally()) for _ in range(2)
        )

    def on_validation_batch_start(
        self, trainer: pl.Trainer, pl_module: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        # What an objective draws here is the same at each validation, and on any number of ranks.
        number = batch_idx * trainer.world_size + trainer.global_rank
        seed_generators(pl_module.device, seed_for("validation", number))

    def on_validation_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any) -> None:
        is_ours = isinstance(outputs, dict) and "summed_loss" in outputs  # a subclass may have its own step
        _add(self._live, batch, outputs if is_ours else _evaluated(pl_module, pl_module.network, batch))
        if pl_module.ema:
            _add(self._averaged, batch, _evaluated(pl_module, pl_module.ema, batch))

    def on_validation_epoch_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        averaged = self._averaged.scores("ema_") if pl_module.ema else {}
        publish(trainer, pl_module.probe_scores | self._live.scores() | averaged)
        pl_module.by_class = self._live.by_class
        del self._live, self._averaged  # with several labels an image, they hold all logits

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start  # type: ignore[assignment]
    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]
    on_test_epoch_end = on_validation_epoch_end


def publish(trainer: Any, scores: dict[str, float]) -> None:
    """Also for callbacks that monitor a score. All ranks hold the same values."""
    trainer.lightning_module.scores = scores
    trainer.callback_metrics.update({name: torch.tensor(value) for name, value in scores.items()})


def _progress(trainer: Any, step: int) -> Progress:
    per_epoch = trainer.num_training_batches // trainer.accumulate_grad_batches
    module = trainer.lightning_module
    return Progress(step, length_at(step, module.learning_rate.total_steps, module.deadline_cuts), per_epoch)


def _added_weights(module: Any) -> dict[str, torch.nn.Parameter]:
    named = module.named_parameters()
    return {name: weight for name, weight in named if weight.requires_grad and not name.startswith("network.")}


def _add(scorer: Scorer, batch: Batch, outputs: dict[str, torch.Tensor]) -> None:
    scorer.add(batch, outputs["outputs"], outputs["summed_loss"])


def _evaluated(module: Any, network: torch.nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
    """With that network in the live one's place, where a subclass's `forward` finds it."""
    live, module.network = module.network, network
    try:
        with module.trainer.precision_plugin.val_step_context():
            return module.evaluate(batch)
    finally:
        module.network = live
