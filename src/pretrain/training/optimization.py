"""Honours what a module's `configure_optimizers` returns, or refuses it before training, and says what is in effect."""

import inspect
import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from lightning.pytorch.core import optimizer as lightning_optimizers
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch.optim import Optimizer

from pretrain.draws import seed_for
from pretrain.errors import InputError, counted, gist_of, some_of
from pretrain.host.accelerator import seed_generators
from pretrain.optim.cuts import length_at, rate_at
from pretrain.optim.optimizers import (
    SHARED_OPTIONS,
    follows_settings,
    is_plain_choice,
    require_plain_steps,
    set_rate,
    skips_on_device,
    try_optimizer,
    unwrapped,
)
from pretrain.optim.schedule import unused_by_schedule
from pretrain.optim.steps import Steps
from pretrain.recovery.history import Recipe
from pretrain.settings.model import ModelSettings, choice_name
from pretrain.training.device.precision import SkippingPrecision

_OWN = "configure_optimizers"
_MARK = "follows_scheduler"
"""In a parameter group, and so in checkpoints. A run that began without it stays under model.schedule."""


class Rates:
    """Gives each step its rate: that of model.schedule or of the module's own scheduler, times the guard's factor."""

    def __init__(self, module: Any) -> None:
        trainer = module.trainer
        _require_honoured(module, trainer.optimizers, trainer.lr_scheduler_configs)
        self.module, self.optimizer = module, trainer.optimizers[0]
        if module.is_optimizer_unchecked and trainer.is_global_zero:
            for warning in _left_out(module, self.optimizer):
                print(f"warning: {warning}", file=sys.stderr)
        if trainer.lr_scheduler_configs and not trainer.global_step:
            self.optimizer.param_groups[0][_MARK] = True
        self.follows_scheduler = bool(trainer.lr_scheduler_configs) and _MARK in self.optimizer.param_groups[0]
        self.used = 0.0
        """By the last step. This is what is logged, since a scheduler has moved on by then."""
        self.prepare()
        if isinstance(trainer.precision_plugin, SkippingPrecision):
            trainer.precision_plugin.around_step = self.applied

    def prepare(self) -> None:
        """For the next step."""
        module = self.module
        model, step, cuts = module.settings.model, module.global_step, module.deadline_cuts
        total = length_at(step, module.learning_rate.total_steps, cuts)
        if not self.follows_scheduler and step < total:
            set_rate(self.optimizer, rate_at(step, module.learning_rate, cuts) * module.lr_factor)
        if model.final_weight_decay is not None and step < total:
            left = (1 + math.cos(math.pi * step / total)) / 2
            for group in (group for group in self.optimizer.param_groups if group.get("weight_decay")):
                group["weight_decay"] = model.weight_decay * left + model.final_weight_decay * (1 - left)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Around the optimizer's step. A scheduler computes each rate from its last, so it must find that again."""
        module, groups = self.module, self.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        if self.follows_scheduler:
            is_scaled = len(set(rates)) > 1  # torch's schedulers ignore lr_scale, and timm's apply it
            for group in groups:
                group["lr"] = group["lr"] * module.lr_factor * (1.0 if is_scaled else group.get("lr_scale", 1.0))
        self.used = float(groups[0]["lr"]) / (groups[0].get("lr_scale") or 1.0)
        if not skips_on_device(self.optimizer):
            # One that draws, such as Kron, must draw the same on all ranks.
            seed_generators(module.device, seed_for("optimizer", module.settings.seed_everything, module.global_step))
        yield
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate


class Optimization(NamedTuple):
    in_effect: dict[str, Any]
    """The settings whose place the optimizer or the module has taken, with the values that hold instead."""
    warnings: list[str]


def rehearse(module: Any, steps: Steps, begun: Callable[[], Recipe | None]) -> Optimization:
    """Before there is a Trainer, so in a dry run too. `begun` gives the recipe of the run that is continued."""
    settings = module.settings.model
    _require_honoured(module, [], [])
    with torch.random.fork_rng(devices=[]):
        try:
            optimizers, schedulers = _configured(module, steps)
        except AttributeError as error:  # it asks for more of the Trainer, or for what `setup` makes
            module.is_optimizer_unchecked = True
            unknown = {
                "model.optimizer": f"as {_OWN} decides",
                "model.schedule": f"a scheduler from {_OWN}, or else model.lr and model.schedule",
            }
            return Optimization(unknown, [f"{_OWN} can be checked only when training starts: {gist_of(error)}"])
        _require_honoured(module, optimizers, schedulers)
        (optimizer,) = optimizers
        if follows_settings(optimizer) and not is_plain_choice(settings):
            try_optimizer(settings)
    warnings = list(_left_out(module, optimizer))
    if schedulers and (recipe := begun()) and "model.schedule" not in (recipe.in_effect or {}):
        warnings.append(f"the run began under model.schedule and keeps to it. Only a new run follows the one in {_OWN}")
        schedulers = []
    elif not schedulers and any(group["lr"] != settings.lr for group in optimizer.param_groups):
        warnings.append(
            f"model.lr and model.schedule replace the rates in {_OWN}. Return a scheduler too, or use lr_scale"
        )
    in_effect = _in_effect(settings, optimizer, schedulers)
    is_timed = bool(module.settings.finish_by)
    return Optimization(in_effect, warnings + list(_without_effect(settings, optimizer, bool(schedulers), is_timed)))


def describe_optimization(settings: ModelSettings, steps: Steps, in_effect: dict[str, Any]) -> str:
    """For the plan."""
    optimizer, rate = in_effect.get("model.optimizer", choice_name(settings.optimizer)), steps.learning_rate
    options = [(name, in_effect.get(f"model.{name}")) for name in SHARED_OPTIONS]
    if own := ", ".join(f"{name} {json.dumps(value)}" for name, value in options if value):
        optimizer += f" ({own})"
    if scheduler := in_effect.get("model.schedule"):
        return f"{optimizer}; learning rate: {scheduler}"
    schedule = ("model.schedule " if "model.optimizer" in in_effect else "") + choice_name(settings.schedule)
    warmup = counted(rate.warmup_steps, "step")
    return f"{optimizer}, learning rate {rate.peak:g} after {warmup} of warm-up, then {schedule}"


def _configured(module: Any, steps: Steps) -> tuple[list[Optimizer], list[LRSchedulerConfig]]:
    """As Lightning reads what the module returns, with a stand-in that knows the run's length."""
    module.trainer = SimpleNamespace(
        max_steps=steps.total, estimated_stepping_batches=steps.total, max_epochs=steps.epochs
    )
    try:
        module.configure_model()
        module.frozen.stop_gradients(module.network)
        returned = module.configure_optimizers()
    finally:
        module.trainer = None
    try:
        optimizers, schedulers, monitor = lightning_optimizers._configure_optimizers(returned)
        configs = lightning_optimizers._configure_schedulers_automatic_opt(schedulers, monitor)
        lightning_optimizers._validate_optimizers_attached(optimizers, configs)
        lightning_optimizers._validate_scheduler_api(configs, module)
    except (MisconfigurationException, TypeError) as error:
        raise InputError(f"{type(module).__name__}.{_OWN}: {' '.join(str(error).split())}") from None
    if not optimizers:
        raise InputError(f"{type(module).__name__}.{_OWN} returns no optimizer. Return one.")
    return optimizers, configs


def _require_honoured(module: Any, optimizers: list[Optimizer], schedulers: list[LRSchedulerConfig]) -> None:
    name = type(module).__name__
    if not module.automatic_optimization:
        raise InputError(
            f"{name} turns automatic_optimization off, but the guard, accumulation and resume need to take the step. "
            "Leave it on, and return the loss from training_step."
        )
    if len(optimizers) > 1:
        raise InputError(
            f"{name}.{_OWN} returns {len(optimizers)} optimizers, but a step is taken or skipped as a whole. "
            "Return one, with a parameter group for each part."
        )
    for optimizer in optimizers:
        require_plain_steps(optimizer, "model.optimizer" if follows_settings(optimizer) else f"{name}.{_OWN}")
    for config in schedulers:
        if config.reduce_on_plateau:
            raise InputError(
                f"{name}.{_OWN}: {type(config.scheduler).__name__} follows a metric, so a resumed run would not repeat "
                "its rates. Use a scheduler that counts steps or epochs, or model.schedule."
            )
        if config.interval == "step" and config.frequency != 1:
            raise InputError(
                f"{name}.{_OWN}: Lightning counts a frequency of {config.frequency} in micro-batches, which differ "
                "from machine to machine. Leave it at 1, and let the scheduler count the steps."
            )


def _left_out(module: Any, optimizer: Optimizer) -> Iterator[str]:
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if names := [name for name, each in module.named_parameters() if each.requires_grad and each not in held]:
        yield f"{_OWN} leaves out {some_of(names)}, so they are never trained. Add them, or call requires_grad_(False)"


def _in_effect(settings: ModelSettings, optimizer: Optimizer, schedulers: list[LRSchedulerConfig]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    options = {name: optimizer.defaults.get(name) for name in SHARED_OPTIONS}
    if schedulers or not follows_settings(optimizer):
        values = options | {"weight_decay": max(group.get("weight_decay", 0) for group in optimizer.param_groups)}
    elif not is_plain_choice(settings):
        values = options
    if not follows_settings(optimizer):
        values["optimizer"] = f"{type(unwrapped(optimizer)).__name__} from {_OWN}"
    if schedulers:
        kinds = " and ".join(f"{_described(each.scheduler)} each {each.interval}" for each in schedulers)
        first = optimizer.param_groups[0]
        values |= {"schedule": f"{kinds} from {_OWN}", "lr": first.get("max_lr", first.get("initial_lr", first["lr"]))}
    return json.loads(json.dumps({f"model.{name}": value for name, value in values.items()}, default=str))


def _described(scheduler: Any) -> str:
    """With its lengths. A checkpoint brings those back, so a run that is made longer must be seen to change them."""
    names = inspect.signature(type(scheduler)).parameters.keys() - {"last_epoch"}
    lengths = [f"{name} {value}" for name in sorted(names) if type(value := getattr(scheduler, name, None)) is int]
    parts = [*lengths, *map(_described, getattr(scheduler, "_schedulers", ()))]
    return type(scheduler).__name__ + (f" ({', '.join(parts)})" if parts else "")


def _without_effect(
    settings: ModelSettings, optimizer: Optimizer, has_scheduler: bool, is_timed: bool
) -> Iterator[str]:
    """Only a warning, since a recipe may inherit them from one for another optimizer."""
    taken = {*optimizer.defaults, *(["betas"] if "beta1" in optimizer.defaults else [])}
    unused = settings.changed([name for name in SHARED_OPTIONS if name not in taken])
    if follows_settings(optimizer):
        unused += ["weight_decay"] * (settings.weight_decay > 0 and "weight_decay" not in taken)
    elif not any("lr_scale" in group for group in optimizer.param_groups):
        unused += settings.changed(["layer_decay"])
    for name in unused:
        yield f"model.{name} has no effect, since {type(unwrapped(optimizer)).__name__} does not take it"
    if has_scheduler:
        names = ["schedule", "warmup_epochs", "warmup_steps", "warmup_lr", "min_lr"]
        if unused := settings.changed(dict.fromkeys(names + unused_by_schedule(settings))):
            yield f"the scheduler in {_OWN} takes the place of {', '.join(f'model.{name}' for name in unused)}"
    else:
        for name in settings.changed(unused_by_schedule(settings)):
            if not (is_timed and name in ("min_lr", "cooldown_share")):
                yield f"model.{name} has no effect with model.schedule {choice_name(settings.schedule)}"
